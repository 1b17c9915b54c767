/** A day's drive with known trips, and the ways in which real trackers get one witness wrong. */
import { at } from './fleet-scenarios.js';

export interface Fix {
  vehicle: string;
  time: number;
  lat?: number;
  lon?: number;
  speed?: number;
  accuracy?: number;
  ignition?: boolean;
}

type Random = () => number;

export function seeded(seed: number): Random {
  let state = seed;
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), 1 | state);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

const within = (random: Random, low: number, high: number) => low + random() * (high - low);
const placeAt = (east: number, north: number) => ({ lat: 60 + north / 111_195, lon: 25 + east / 55_597 });

/** `noisy`: positions scatter by a few metres and speeds waver. Otherwise both repeat exactly, as filtered ones do. */
export function simulate(random: Random, interval: number, noisy: boolean) {
  const fixes: Fix[] = [];
  const trips: number[] = [];
  let [second, east, north, speed, heading, driven] = [0, 0, 0, 0, random() * 6, 0];
  const scatter = (size: number) => (noisy ? size * (random() + random() - 1) : 0);
  function pass(seconds: number, target: number, ignition: boolean) {
    const bend = within(random, -0.004, 0.004);
    for (const end = second + Math.round(seconds); second < end; second++) {
      if (second % interval === 0) {
        const reported = speed > 0 ? Math.max(0, Math.round((speed + scatter(0.4)) * 10) / 10) : 0;
        const place = placeAt(east + scatter(5), north + scatter(5));
        fixes.push({ vehicle: 'van', time: at(second), ...place, speed: reported, ignition });
      }
      const before = speed;
      speed += Math.max(-1.5, Math.min(1.2, target - speed));
      const metres = (before + speed) / 2;
      if (metres > 0) heading += bend;
      [east, north, driven] = [east + metres * Math.sin(heading), north + metres * Math.cos(heading), driven + metres];
    }
  }
  pass(120, 0, false);
  for (let count = 2; count > 0; count--) {
    driven = 0;
    pass(10, 0, true);
    for (let stretch = 3; stretch > 0; stretch--) {
      pass(within(random, 100, 200), Math.round(within(random, 9, 22)), true);
      pass(stretch > 1 ? within(random, 30, 100) : 25, 0, true);
    }
    trips.push(driven);
    pass(within(random, 480, 600), 0, false);
  }
  return { fixes, trips };
}

const withoutPlace = ({ lat, lon, speed, ...rest }: Fix): Fix => rest;
const displaced = (fix: Fix, metres: number, angle: number): Fix => ({
  ...fix,
  lat: fix.lat + (metres * Math.cos(angle)) / 111_195,
  lon: fix.lon + (metres * Math.sin(angle)) / 55_597,
});

/** Changes the fixes of a spell that begins while the vehicle drives. `first` is the fix before it. */
function spell(fixes: Fix[], random: Random, seconds: number, change: (fix: Fix, first: Fix) => Fix): Fix[] {
  const driving = fixes.filter(({ speed }) => speed > 5);
  const first = driving[Math.floor(random() * driving.length)];
  return fixes.map((fix) =>
    fix.time > first.time && fix.time <= first.time + seconds * 1000 ? change(fix, first) : fix,
  );
}

/** Changes a few fixes, none next to another. */
function some(fixes: Fix[], random: Random, change: (fix: Fix) => Fix): Fix[] {
  const step = Math.floor(fixes.length / 5);
  const offset = 2 + Math.floor(random() * (step - 3));
  return fixes.map((fix, index) => (index % step === offset && index < fixes.length - 2 ? change(fix) : fix));
}

/** Each gives the fixes in their order of arrival. */
export const FAULTS: Record<string, (fixes: Fix[], random: Random) => Fix[]> = {
  'no fault': (fixes) => fixes,
  'no speed': (fixes) => fixes.map(({ speed, ...rest }) => rest),
  'a speed that is always 0': (fixes) => fixes.map((fix) => ({ ...fix, speed: 0 })),
  'a speed that falls to 0 for a while': (fixes, random) =>
    spell(fixes, random, within(random, 20, 900), (fix) => ({ ...fix, speed: 0 })),
  'a speed that sticks': (fixes, random) =>
    spell(fixes, random, within(random, 20, 2000), (fix, { speed }) => ({ ...fix, speed })),
  'a speed that keeps its last value at rest': (fixes) => {
    let last = 0;
    return fixes.map((fix) => {
      last = fix.speed || last;
      return { ...fix, speed: last };
    });
  },
  'a speed that spikes': (fixes, random) => some(fixes, random, (fix) => ({ ...fix, speed: within(random, 45, 69) })),
  'a speed that jumps and sticks': (fixes, random) => spell(fixes, random, 90, (fix) => ({ ...fix, speed: 45 })),
  'a speed that flickers to 0': (fixes, random) =>
    fixes.map((fix, index) => (index % 2 === 0 && random() < 0.2 ? { ...fix, speed: 0 } : fix)),
  'an ignition that flickers on while parked': (fixes, random) =>
    fixes.map((fix, index) => (index % 3 === 0 && random() < 0.4 ? { ...fix, ignition: true } : fix)),
  'positions that scatter within their accuracy while parked': (fixes, random) =>
    fixes.map((fix, index) =>
      fix.ignition || index === 0 || fixes[index - 1].speed > 0
        ? fix
        : { ...displaced(fix, within(random, 0, 130), random() * 7), accuracy: 80 },
    ),
  'an ignition that is never on': (fixes) => fixes.map((fix) => ({ ...fix, ignition: false })),
  'an ignition that is never off': (fixes) => fixes.map((fix) => ({ ...fix, ignition: true })),
  'an ignition that fails on the road': (fixes, random) => {
    const cruising = fixes.filter((_, index) => fixes.slice(index, index + 3).every(({ speed }) => speed > 8));
    const { time } = cruising[Math.floor(random() * cruising.length)];
    return fixes.map((fix) => (fix.time < time ? fix : { ...fix, ignition: false }));
  },
  'an ignition that bounces': (fixes, random) => some(fixes, random, (fix) => ({ ...fix, ignition: !fix.ignition })),
  'no position while it stands with the ignition off': (fixes) =>
    fixes.map((fix, index) => (fix.ignition || index < 2 || fixes[index - 1].speed > 0 ? fix : withoutPlace(fix))),
  'an ignition that comes as an event in the second of a fix': (fixes) =>
    fixes.flatMap(({ ignition, ...fix }, index) =>
      ignition === fixes[index - 1]?.ignition ? [fix] : [fix, { ...withoutPlace(fix), ignition }],
    ),
  'coarse positions': (fixes, random) =>
    some(fixes, random, (fix) => ({ ...displaced(fix, within(random, 300, 2000), random() * 7), accuracy: 2500 })),
  'a spell of coarse positions': (fixes, random) =>
    spell(fixes, random, 60, (fix) => ({ ...displaced(fix, within(random, 100, 600), random() * 7), accuracy: 800 })),
  // At the fix of an arrival, nothing tells a stray from the end of the way.
  'a stray position': (fixes, random) =>
    some(fixes, random, (fix) =>
      fix.speed === 0 && fixes[fixes.indexOf(fix) - 1].speed > 0
        ? fix
        : displaced(fix, fix.ignition ? 1500 : within(random, 80, 900), random() * 7),
    ),
  'a position that freezes and catches up': (fixes, random) =>
    spell(fixes, random, within(random, 10, 400), (fix, { lat, lon }) => ({ ...fix, lat, lon })),
  'a backlog after the current fix': (fixes, random) => {
    const from = Math.floor(within(random, 0.1, 0.7) * fixes.length);
    const to = fixes.findIndex(({ time }) => time >= fixes[from].time + 300_000);
    return [...fixes.slice(0, from), fixes[to], ...fixes.slice(from, to), ...fixes.slice(to + 1)];
  },
};
