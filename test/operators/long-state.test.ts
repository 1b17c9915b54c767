import { aggregates, dedupe, intervalJoin, latestJoin, reorder, sessionWindow, tumblingWindow } from 'contraflow';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { countWhile, isArray, itemAt, type List, replaced, toArray } from '../../src/operators/list.js';
import { drive, type Fix, fix } from './drive.js';

const range = (count: number, from = 0) => Array.from({ length: count }, (_, at) => from + at);
const nodesOf = (list: List<unknown>): unknown[] => (isArray(list) ? [list] : [list, ...list.parts.flatMap(nodesOf)]);

test('a list is edited as an array is, and leaves the old one as it was', () => {
  const amount = fc.oneof(fc.nat(2), fc.nat(200), fc.nat(6000));
  const edits = fc.array(fc.tuple(fc.double({ min: 0, max: 1, noNaN: true }), amount, amount), { maxLength: 25 });
  fc.assert(
    fc.property(amount, edits, (length, drawn) => {
      let model = range(length);
      let list: List<number> = model;
      for (const [index, [where, removed, added]] of drawn.entries()) {
        const start = Math.round(where * model.length);
        const end = Math.min(model.length, start + removed);
        const [old, before] = [list, model.join()];
        const items = range(added, 10_000 * (index + 1));
        list = replaced(list, start, end, items);
        model = model.toSpliced(start, end - start, ...items);
        expect([toArray(list).join(), list.length, toArray(old).join()]).toEqual([model.join(), model.length, before]);
        expect(toArray(list, start, start + 70)).toEqual(model.slice(start, start + 70));
        for (const at of [-1, 0, start, model.length - 1, model.length]) expect(itemAt(list, at)).toBe(model[at]);
        const first = new Set(model.slice(0, start));
        expect(countWhile(list, (item) => first.has(item))).toBe(start);
      }
    }),
    { seed: 5, numRuns: 40 },
  );
});

test('an edit of a long list shares all but a few nodes with the old one', () => {
  let list: List<number> = [];
  for (let at = 0; at < 100_000; at++) list = replaced(list, at, at, [at]);
  const old = new Set(nodesOf(list));
  expect(nodesOf(replaced(list, 50_000, 50_001, [0])).filter((node) => !old.has(node)).length).toBeLessThan(5);
});

const COUNT = 5000;
/** Every time below COUNT, far out of order. */
const shuffled = range(COUNT).map((at) => (at * 1237) % COUNT);

async function playLong(operator, records: Fix[]) {
  const driver = drive<never>(operator);
  await driver.send(records.slice(0, records.length / 2));
  driver.restart();
  await driver.send(records.slice(records.length / 2));
  await driver.advanceTo(COUNT / 3);
  driver.swapTo();
  await driver.end();
  expect(driver.deadLetters).toEqual([]);
  return driver.output;
}

test('windows, reorder and collect give the same with thousands held, through a restart', async () => {
  const fixes = shuffled.map((time) => fix(time));
  expect(await playLong(reorder('held', { delay: 5 }), fixes)).toEqual(range(COUNT).map((time) => fix(time)));
  expect(await playLong(tumblingWindow('held', { size: 2, aggregate: aggregates.count() }), fixes)).toEqual(
    range(COUNT / 2).map((at) => ({ key: 'a', start: 2 * at, end: 2 * at + 2, value: 2 })),
  );
  const [session, ...others] = await playLong(
    sessionWindow('held', { gap: 2, aggregate: aggregates.collect() }),
    fixes,
  );
  expect([session.value.map(({ time }) => time).sort((a, b) => a - b), others]).toEqual([range(COUNT), []]);
});

test('so do the joins', async () => {
  const fixes = shuffled.map((time) => fix(time, time % 2));
  const sides = { left: ({ level }) => level === 1, right: ({ level }) => level === 0 };
  const expected = range(COUNT / 2).map((at) => [2 * at + 1, 2 * at]);
  for (const join of [intervalJoin('held', { ...sides, before: 1 }), latestJoin('held', { ...sides, maxAge: 9 })]) {
    const pairs = (await playLong(join, fixes)).map(({ left, right }) => [left.time, right.time]);
    expect(pairs.sort((a, b) => a[0] - b[0])).toEqual(expected);
  }
});

test('dedupe finds an identity anywhere among thousands, and not once it has expired', async () => {
  const driver = drive(dedupe<Fix>('held', { by: ({ level }) => level, within: COUNT }));
  await driver.send(range(2 * COUNT).map((time) => fix(time, time)));
  driver.take();
  const again = range(2 * COUNT).map((level) => fix(2 * COUNT - 1, level));
  await driver.send(again);
  expect(driver.take()).toEqual(again.slice(0, COUNT - 1));
  driver.restart();
  await driver.send(again);
  expect(driver.take()).toEqual([]);
});

test('long state is shown, and given to an aggregate’s own result, as arrays', async () => {
  const aggregate = { ...aggregates.collect(), result: (all) => all.at(-1) };
  const driver = drive(tumblingWindow('held', { size: COUNT, aggregate }));
  const fixes = range(200).map((time) => fix(time));
  await driver.send(fixes);
  expect(driver.state('held', 'a')).toEqual([{ start: 0, end: COUNT, accumulator: fixes }]);
  await driver.end();
  expect(driver.output).toMatchObject([{ value: fixes[199] }]);
});
