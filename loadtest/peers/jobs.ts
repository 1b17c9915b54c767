/**
 * The input and the four jobs that Contraflow and its peers all run. Each job emits one or two results for 100 fixes,
 * so that a figure is the cost of the engine and not of a sink. All arithmetic is on integers, to be equal anywhere.
 */
export interface Fix {
  vehicle: string;
  seq: number;
  time: number;
  lat: number;
  lon: number;
  speed: number;
  heading: number;
  route: string;
  status: string;
}

export const VEHICLES = 1000;
/** The time of fix 0, at the start of a window. Each fix is 1 ms later than the one before. */
export const START = 1_700_000_000_000;
export const WINDOW_MS = 10_000;
export const HEAVY_ROUNDS = 100_000;

function scramble(value: number): number {
  const first = Math.imul(value ^ (value >>> 16), 0x45d9f3b);
  const second = Math.imul(first ^ (first >>> 16), 0x45d9f3b);
  return (second ^ (second >>> 16)) >>> 0;
}

/** The same fix for the same arguments; about 143 bytes as JSON. Positions cover 100 cells and avoid their edges. */
export function fixAt(seq: number, vehicles = VEHICLES): Fix {
  const draw = (field: number, range: number): number => scramble(seq * 8 + field + 1) % range;
  return {
    vehicle: `bus-${draw(0, vehicles)}`,
    seq,
    time: START + seq,
    lat: (6_010_005 + 10 * draw(1, 1000)) / 1e5,
    lon: (2_490_005 + 10 * draw(2, 1000)) / 1e5,
    speed: draw(3, 100),
    heading: draw(4, 360),
    route: `${500 + draw(5, 50)}`,
    status: 'moving',
  };
}

export function* fixes(count: number, vehicles = VEHICLES): Generator<Fix> {
  for (let seq = 0; seq < count; seq++) yield fixAt(seq, vehicles);
}

export type JobName = 'filter' | 'count' | 'window' | 'heavy';

export interface Job {
  /** The text of Contraflow's service module. Its source needs `time: 'time'`. */
  service: string;
  /** The results, in no promised order, of an input that then ends. It shares no code with any engine's job. */
  expected(input: Iterable<Fix>): object[];
}

const service = (body: string): string => `
  import { aggregates, defineService, keyedScan, tumblingWindow } from 'contraflow';
  import { filter, map } from 'rxjs';
  export default defineService({ ${body} });`;

export const jobs: Record<JobName, Job> = {
  /** `{ vehicle, seq, speed }` for each fix faster than 98. */
  filter: {
    service: service(`
      pipeline: (fixes$) => fixes$.pipe(
        filter((fix) => fix.speed > 98),
        map(({ vehicle, seq, speed }) => ({ vehicle, seq, speed })),
      )`),
    expected(input) {
      const results: object[] = [];
      for (const { vehicle, seq, speed } of input) if (speed === 99) results.push({ vehicle, seq, speed });
      return results;
    },
  },

  /** Counts each vehicle's fixes, and emits `{ vehicle, seq, n }` at every 50th fix. */
  count: {
    service: service(`
      key: (fix) => fix.vehicle,
      pipeline: (fixes$) => fixes$.pipe(
        keyedScan('count', ({ n }, { vehicle, seq }) => ({ vehicle, seq, n: n + 1 }), () => ({ n: 0 })),
        filter(({ seq }) => seq % 50 === 49),
      )`),
    expected(input) {
      const counts: Record<string, number> = {};
      const results: object[] = [];
      for (const { vehicle, seq } of input) {
        counts[vehicle] = (counts[vehicle] ?? 0) + 1;
        if ((seq + 1) % 50 === 0) results.push({ vehicle, seq, n: counts[vehicle] });
      }
      return results;
    },
  },

  /** `{ cell, start, n, speed }`: the count and mean speed in each cell of 0.01 degrees, for each 10 s of event time. */
  window: {
    service: service(`
      key: (fix) => Math.floor(fix.lat * 100) + ':' + Math.floor(fix.lon * 100),
      pipeline: (fixes$) => fixes$.pipe(
        tumblingWindow('speed', {
          size: ${WINDOW_MS},
          aggregate: aggregates.combine({ n: aggregates.count(), sum: aggregates.sum((fix) => fix.speed) }),
        }),
        map(({ key, start, value }) => ({ cell: key, start, n: value.n, speed: value.sum / value.n })),
      )`),
    expected(input) {
      const windows: Record<string, { cell: string; start: number; n: number; sum: number }> = {};
      for (const { lat, lon, time, speed } of input) {
        const cell = [lat, lon].map((degrees) => `${degrees}`.replace('.', '').slice(0, 4)).join(':');
        const start = time - (time % WINDOW_MS);
        const { n = 0, sum = 0 } = windows[`${cell} ${start}`] ?? {};
        windows[`${cell} ${start}`] = { cell, start, n: n + 1, sum: sum + speed };
      }
      return Object.values(windows).map(({ cell, start, n, sum }) => ({ cell, start, n, speed: sum / n }));
    },
  },

  /** Runs HEAVY_ROUNDS of a 32-bit xorshift from `seq + 1`, and emits `{ seq, digest }` if 100 divides the unsigned result. */
  heavy: {
    service: service(`
      pipeline: (fixes$) => fixes$.pipe(
        map(({ seq }) => {
          let x = seq + 1;
          for (let round = 0; round < ${HEAVY_ROUNDS}; round++) { x ^= x << 13; x ^= x >>> 17; x ^= x << 5; }
          return { seq, digest: x >>> 0 };
        }),
        filter(({ digest }) => digest % 100 === 0),
      )`),
    expected(input) {
      // A xorshift is linear over the bits of its seed, so 32 runs give the digest of every seed.
      const ofBit = Array.from({ length: 32 }, (_, bit) => xorshift(1 << bit));
      const results: object[] = [];
      for (const { seq } of input) {
        const digest = ofBit.reduce((sum, part, bit) => (((seq + 1) >>> bit) & 1 ? sum ^ part : sum), 0) >>> 0;
        if (digest % 100 === 0) results.push({ seq, digest });
      }
      return results;
    },
  },
};

function xorshift(seed: number): number {
  let bits = seed;
  for (let round = 0; round < HEAVY_ROUNDS; round++) {
    bits ^= bits << 13;
    bits ^= bits >>> 17;
    bits ^= bits << 5;
  }
  return bits;
}

/** Results as sorted lines with sorted fields, to compare engines that order either differently. */
export const canonical = (results: object[]): string[] =>
  results.map((result) => JSON.stringify(result, Object.keys(result).sort())).sort();
