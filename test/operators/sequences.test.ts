import { dedupe, onChange, reorder, silence, sustained, withPrevious } from 'contraflow';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { clockAt, drive, type Fix, fix, play, RUNS, recordsOf, scripts, VEHICLES } from './drive.js';

const of = (vehicle: string, records: Fix[]) => records.filter((record) => record.vehicle === vehicle);

test('reorder sorts all that is within the delay, and diverts the rest', () =>
  fc.assert(
    fc.asyncProperty(scripts(24), fc.nat(24), async (steps, delay) => {
      const isLate = (step: (typeof steps)[0]) => step.record.time + delay <= step.watermark;
      const driver = await play(reorder('r', { delay }), steps);
      const kept = steps.filter((step) => !isLate(step));
      for (const key of VEHICLES) {
        expect(of(key, driver.output)).toEqual(recordsOf(kept, key).sort((a, b) => a.time - b.time));
      }
      expect(driver.sideOutputs.late).toEqual(steps.filter(isLate).map((step) => step.record));
      expect(driver.keys).toBe(0);
    }),
    RUNS,
  ));

test('on its own clock, a key far behind the fleet is sorted, and only its own stragglers are late', () =>
  fc.assert(
    fc.asyncProperty(scripts(24), fc.nat(24), async (drawn, delay) => {
      const steps = drawn.map((step) => ({ ...step, watermark: 1e9 }));
      const kept = steps.filter((step) => step.record.time + delay > clockAt('key', steps, step));
      const driver = await play(reorder('r', { delay, clock: 'key' }), steps);
      for (const key of VEHICLES) {
        expect(of(key, driver.output)).toEqual(recordsOf(kept, key).sort((a, b) => a.time - b.time));
      }
      expect(driver.sideOutputs.late).toHaveLength(steps.length - kept.length);
    }),
    RUNS,
  ));

test('reorder lets go of a silent key, keeps its order for a while, and then forgets it', async () => {
  const driver = drive(reorder('r', { delay: '5s', clock: 'key' }));
  await driver.send([fix(2000), fix(1000)]);
  for (const time of [7000, 7001]) await driver.advanceTo(time);
  expect(driver.take()).toEqual([fix(1000), fix(2000)]);
  await driver.send(fix(1999));
  expect(driver.sideOutputs.late).toEqual([fix(1999)]);
  await driver.advanceTo(67_001);
  expect(driver.keys).toBe(0);
});

test('dedupe passes an identity again only once its key has moved on by more than `within`', () =>
  fc.assert(
    fc.asyncProperty(scripts(12), fc.nat(30), async (steps, within) => {
      const passedAt = new Map<string, number>();
      const expected = steps.filter((step) => {
        const id = step.record.vehicle + step.record.level;
        const now = clockAt('key', steps, step);
        return now - (passedAt.get(id) ?? -Infinity) > within && passedAt.set(id, now);
      });
      const driver = await play(dedupe('d', { by: (record) => [record.level], within }), steps);
      expect(driver.output).toEqual(expected.map((step) => step.record));
      expect(driver.skipped.duplicate ?? 0).toBe(steps.length - expected.length);
    }),
    RUNS,
  ));

test('withPrevious and onChange compare each record with the one before it of its key', () =>
  fc.assert(
    fc.asyncProperty(scripts(5), async (steps) => {
      const pairs = (await play(withPrevious('p'), steps)).output;
      const changes = await play(
        onChange('c', (record) => ({ high: record.level > 2 })),
        steps,
      );
      for (const key of VEHICLES) {
        const records = recordsOf(steps, key);
        expect(pairs.filter(([{ vehicle }]) => vehicle === key)).toEqual(
          records.slice(1).map((r, at) => [records[at], r]),
        );
        expect(of(key, changes.output)).toEqual(
          records.filter((r, at) => at === 0 || r.level > 2 !== records[at - 1].level > 2),
        );
      }
    }),
    RUNS,
  ));

test('an unchanged record renews the time to live of onChange', async () => {
  const driver = drive(onChange('c', (record) => record.level, { ttl: 100 }));
  for (const time of [0, 90, 180, 300]) {
    await driver.advanceTo(time - 1);
    await driver.send(fix(time));
  }
  expect(driver.output).toEqual([fix(0), fix(300)]);
});

test('sustained finds the episodes that a search of the whole series finds', () =>
  fc.assert(
    fc.asyncProperty(scripts(0), fc.nat(8), fc.nat(8), fc.nat(20), async (steps, holdFor, clearAfter, more) => {
      const maxGap = 5 + more;
      const enter = (record: Fix) => record.level >= 2;
      const exit = (record: Fix) => record.level === 0;
      /** The first pair of indexes, from `from` on, between which `holds` is true throughout for `ms`. */
      const search = (run: Fix[], from: number, holds: typeof enter, ms: number) => {
        for (let i = from; i < run.length; i++) {
          for (let j = i; j < run.length && holds(run[j]); j++) if (run[j].time - run[i].time >= ms) return [i, j];
        }
      };
      const driver = await play(sustained('s', { enter, exit, for: holdFor, clearAfter, maxGap }), steps);
      for (const key of VEHICLES) {
        const runs: Fix[][] = [];
        recordsOf(steps, key).forEach((record, at, records) => {
          if (at === 0 || record.time - records[at - 1].time > maxGap) runs.push([]);
          runs[runs.length - 1].push(record);
        });
        const expected = [];
        for (const run of runs) {
          for (let start = search(run, 0, enter, holdFor); start; ) {
            const since = run[start[0]].time;
            const end = search(run, start[1] + 1, exit, clearAfter);
            const record = run[end?.[0] ?? Math.min(run.findLastIndex((r) => !exit(r)) + 1, run.length - 1)];
            const cause = end ? 'exit' : run === runs.at(-1) ? 'endOfInput' : 'gap';
            expected.push({ key, phase: 'start', since, time: run[start[1]].time, record: run[start[1]] });
            expected.push({ key, phase: 'end', since, time: record.time, record, cause });
            start = end && search(run, end[1] + 1, enter, holdFor);
          }
        }
        expect(driver.output.filter((event) => event.key === key)).toEqual(expected);
      }
    }),
    RUNS,
  ));

test('an episode ends when its key goes silent, and a record out of order is late', async () => {
  const driver = drive(sustained('s', { enter: (record) => record.level > 0, for: '2s', maxGap: '1m' }));
  await driver.send([fix(0, 1), fix(2000, 1), fix(1000, 0), fix(3000, 1)]);
  for (const time of [123_000, 124_000]) await driver.advanceTo(time);
  expect(driver.output).toMatchObject([{ time: 2000 }, { phase: 'end', since: 0, time: 3000, cause: 'gap' }]);
  expect(driver.sideOutputs.late).toEqual([fix(1000, 0)]);
  expect(driver.keys).toBe(0);
});

test('silence reports each long pause once, however the clock moves, and never the end of the input', () =>
  fc.assert(
    fc.asyncProperty(scripts(0), fc.integer({ min: 1, max: 20 }), async (steps, after) => {
      const driver = await play(silence('s', { after }), steps);
      for (const key of VEHICLES) {
        const expected = recordsOf(steps, key).flatMap((last, at, records) => {
          const next = records[at + 1];
          const silent = { key, phase: 'silent', lastSeen: last.time, time: last.time + after, last };
          if (!next) return silent.time <= steps[steps.length - 1].watermark ? [silent] : [];
          return next.time > silent.time ? [silent, { ...silent, phase: 'back', time: next.time, last: next }] : [];
        });
        expect(driver.output.filter((event) => event.key === key)).toEqual(expected);
      }
    }),
    RUNS,
  ));

test('a key that uploads old records is not silent, and a silent one is forgotten', async () => {
  const driver = drive(silence('s', { after: 100, ttl: 1000 }));
  for (const time of [0, 90, 180]) {
    await driver.advanceTo(5000 + time);
    await driver.send(fix(time));
  }
  await driver.advanceTo(5279);
  expect(driver.output).toEqual([]);
  await driver.advanceTo(6280);
  expect(driver.output).toMatchObject([{ phase: 'silent', lastSeen: 180, time: 5280 }]);
  expect(driver.keys).toBe(0);
});
