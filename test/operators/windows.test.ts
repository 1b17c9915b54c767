import { aggregates, countWindow, hoppingWindow, reorder, sessionWindow, tumblingWindow } from 'contraflow';
import fc from 'fast-check';
import { map, pipe } from 'rxjs';
import { describe, expect, test } from 'vitest';
import { clockAt, drive, type Fix, fix, play, RUNS, recordsOf, scripts, VEHICLES } from './drive.js';

const { count, sum, mean, min, max, first, last, collect, combine } = aggregates;
const reading = (record: Fix) => (record.level === 0 ? undefined : record.level);
const all = collect<Fix>();
const aggregate = combine({
  ids: { ...all, result: (records: readonly Fix[]) => records.map(({ id }) => id).sort((a, b) => a - b) },
  count: count<Fix>(),
  sum: sum(reading),
  mean: mean(reading),
  min: min(reading),
  max: max(reading),
  first: first<Fix>(),
  last: last<Fix>(),
});

function result(key: string, start: number, end: number, records: Fix[]) {
  const levels = records.map(({ level }) => level).filter(Boolean);
  const total = levels.reduce((a, b) => a + b, 0);
  const sorted = records.toSorted((a, b) => a.time - b.time || a.id - b.id);
  const figures = levels.length > 0 && {
    mean: total / levels.length,
    min: Math.min(...levels),
    max: Math.max(...levels),
  };
  const ids = records.map(({ id }) => id).sort((a, b) => a - b);
  return {
    key,
    start,
    end,
    value: { ids, count: ids.length, sum: total, ...figures, first: sorted[0], last: sorted.at(-1) },
  };
}

const byKey = <T extends { key: string }>(results: T[]) => results.toSorted((a, b) => a.key.localeCompare(b.key));
const small = fc.integer({ min: 1, max: 12 });

describe.each(['fleet', 'key'] as const)('on the %s clock', (clock) => {
  test('tumbling and hopping windows hold exactly the records that came before they closed', () =>
    fc.assert(
      fc.asyncProperty(scripts(24), small, fc.nat(2), fc.nat(6), async (steps, hop, extra, allowedLateness) => {
        const size = hop + extra * 7;
        const options = { size, aggregate, allowedLateness, clock };
        const expected: ReturnType<typeof result>[] = [];
        for (const key of VEHICLES) {
          for (let start = -100 * hop; start < 320; start += hop) {
            const end = start + size;
            const inside = steps
              .filter(({ record }) => record.vehicle === key && record.time >= start && record.time < end)
              .filter((step) => clockAt(clock, steps, step) < end - 1 + allowedLateness)
              .map((step) => step.record);
            if (inside.length > 0) expected.push(result(key, start, end, inside));
          }
        }
        const window = extra === 0 ? tumblingWindow('w', options) : hoppingWindow('w', { ...options, hop });
        const driver = await play(window, steps, (sofar, watermark) => {
          if (clock === 'key') return;
          expect(sofar.length).toBe(expected.filter(({ end }) => end - 1 + allowedLateness <= watermark).length);
        });
        expect(byKey(driver.output)).toEqual(expected);
        const counted = new Set(expected.flatMap(({ value }) => value.ids));
        expect(driver.sideOutputs.late).toEqual(steps.map((step) => step.record).filter(({ id }) => !counted.has(id)));
        expect(driver.keys).toBe(0);
      }),
      RUNS,
    ));

  test('sessions are the runs of the records that were not late, however they arrived', () =>
    fc.assert(
      fc.asyncProperty(scripts(24), small, fc.nat(25), async (steps, gap, allowedLateness) => {
        const sessionsOf = (records: Fix[]) => {
          const runs: Fix[][] = [];
          for (const [at, record] of records.sort((a, b) => a.time - b.time).entries()) {
            if (at === 0 || record.time - records[at - 1].time >= gap) runs.push([]);
            runs[runs.length - 1].push(record);
          }
          return runs.map((run) => result(run[0].vehicle, run[0].time, run[run.length - 1].time + gap, run));
        };
        const kept: Record<string, Fix[]> = { a: [], b: [] };
        const late: Fix[] = [];
        for (const step of steps) {
          const { vehicle, time } = step.record;
          const closed = clockAt(clock, steps, step) - allowedLateness;
          const inOpen = sessionsOf(kept[vehicle]).some(
            ({ start, end }) => start <= time && time < end && end - 1 > closed,
          );
          (time > closed || inOpen ? kept[vehicle] : late).push(step.record);
        }
        const driver = await play(sessionWindow('w', { gap, aggregate, allowedLateness, clock }), steps);
        expect(byKey(driver.output)).toEqual(VEHICLES.flatMap((key) => sessionsOf(kept[key])));
        expect(driver.sideOutputs.late).toEqual(late);
        expect(driver.keys).toBe(0);
      }),
      RUNS,
    ));

  test('a window after reorder gives each result once, even at the end of the input', () =>
    fc.assert(
      fc.asyncProperty(scripts(9), async (steps) => {
        const options = { size: 20, hop: 5, aggregate, allowedLateness: 10, clock };
        const plain = await play(hoppingWindow('w', options), steps);
        const chained = await play(pipe(reorder<Fix>('r', { delay: 10, clock }), hoppingWindow('w', options)), steps);
        expect(byKey(chained.output)).toEqual(byKey(plain.output));
      }),
      RUNS,
    ));
});

test('count windows are slices of the arrivals of each key', () =>
  fc.assert(
    fc.asyncProperty(scripts(9), fc.integer({ min: 1, max: 4 }), fc.nat(4), async (steps, slide, extra) => {
      const size = slide + extra;
      const expected = VEHICLES.flatMap((key) =>
        recordsOf(steps, key).flatMap((_, at, records) => {
          const slice = records.slice(at, at + size);
          const times = slice.map(({ time }) => time);
          if (at % slide > 0 || slice.length < size) return [];
          return result(key, Math.min(...times), Math.max(...times) + 1, slice);
        }),
      );
      expect(byKey((await play(countWindow('w', { size, slide, aggregate }), steps)).output)).toEqual(expected);
    }),
    RUNS,
  ));

test('a vehicle in mid-upload outlasts a leap of the fleet clock, and is flushed once silent and forgotten a day later', async () => {
  const driver = drive(tumblingWindow('w', { size: '1m', aggregate: count(), clock: 'key' }));
  const day = 86_400_000;
  await driver.send(fix(1000));
  await driver.advanceTo(day);
  await driver.send([fix(2000), fix(61_000)]);
  expect(driver.take()).toEqual([{ key: 'a', start: 0, end: 60_000, value: 2 }]);
  for (const seconds of [60, 118, 119]) await driver.advanceTo(day + seconds * 1000);
  expect(driver.take()).toEqual([]);
  driver.restart();
  await driver.advanceTo(day + 120_000);
  expect(driver.take()).toEqual([{ key: 'a', start: 60_000, end: 120_000, value: 1 }]);
  await driver.advanceTo(2 * day + 120_000);
  expect(driver.take()).toEqual([]);
  expect(driver.keys).toBe(0);
});

test('windows feed a longer window in the same pipeline', async () => {
  const driver = drive(
    pipe(
      tumblingWindow('short', { size: 10, aggregate: count<Fix>() }),
      tumblingWindow('long', { size: 30, aggregate: sum((short) => short.value) }),
      map(({ start, value }) => [start, value]),
    ),
  );
  await driver.send([1, 12, 29, 30, 59].map((time) => fix(time)));
  await driver.advanceTo(29);
  expect(driver.take()).toEqual([[0, 3]]);
  await driver.end();
  expect(driver.take()).toEqual([[30, 2]]);
});

test('a swap that changes the size, lateness or clock loses and repeats no record', () => {
  const settings = fc.record({ size: small, allowedLateness: fc.nat(20), clock: fc.constantFrom('fleet', 'key') });
  return fc.assert(
    fc.asyncProperty(scripts(9), settings, settings, async (steps, before, after) => {
      const driver = drive(tumblingWindow('w', { ...before, aggregate }));
      for (const { record, watermark } of steps) {
        if (record.id === steps.length >> 1) driver.swapTo(tumblingWindow('w', { ...after, aggregate }));
        await driver.advanceTo(watermark);
        await driver.send(record);
      }
      await driver.end();
      const late = (driver.sideOutputs.late as Fix[]).map(({ id }) => id);
      const ids = [...driver.output.flatMap(({ value }) => value.ids), ...late];
      expect(ids.sort((a, b) => a - b)).toEqual([...steps.keys()]);
      expect(driver.keys).toBe(0);
    }),
    RUNS,
  );
});

test('a reading that is no number fails its record and spares the window', async () => {
  const driver = drive(tumblingWindow('w', { size: 10, aggregate: mean((record) => record.level) }));
  await driver.send([fix(1, 2), fix(2, Number.NaN), fix(3, 4)]);
  await driver.end();
  expect(driver.output).toMatchObject([{ value: 3 }]);
  expect(driver.deadLetters).toMatchObject([{ error: expect.stringContaining('needs a finite number') }]);
});

test('a wrong option names the operator, the state and the option', () => {
  expect(() => tumblingWindow('w', { size: '0s', aggregate })).toThrow("tumblingWindow('w'): size must be");
  expect(() => sessionWindow('w', { gap: 'soon', aggregate })).toThrow('gap: "soon" is not a duration');
  expect(() => hoppingWindow('w', { size: '1m', hop: '2m', aggregate })).toThrow('hop is longer than size');
  expect(() => hoppingWindow('w', { size: '1h', hop: 10, aggregate })).toThrow('over 1000 windows');
  expect(() => countWindow('w', { size: 2.5, aggregate })).toThrow('size must be a whole number');
  expect(() => tumblingWindow('w', { size: 1, aggregate: count as never })).toThrow('aggregates.count()');
});
