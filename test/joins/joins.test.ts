import { defineService, fromInput, intervalJoin, latestJoin, lookup } from 'contraflow';
import { testService } from 'contraflow/testing';
import fc from 'fast-check';
import { map, merge } from 'rxjs';
import { expect, test } from 'vitest';

const sides = { left: 'a', right: 'b' };
const drive = (operator, options = {}) =>
  testService(defineService({ key: ({ key }) => key, pipeline: (records$) => records$.pipe(operator) }), options);
const describe = ({ time, left, right }) => `${time}:${left?.id}+${right?.id}`;

const event = fc.record({
  input: fc.constantFrom('a', 'b'),
  key: fc.constantFrom('x', 'y'),
  time: fc.nat(60),
  next: fc.constantFrom('nothing', 'tick', 'tick', 'restart'),
});
const events = fc.array(event, { maxLength: 40, size: 'max' }).map((all) => all.map((each, id) => ({ ...each, id })));
const arrivals = fc
  .tuple(events, fc.constantFrom('shuffled', 'in order', 'left ahead', 'right ahead'))
  .map(([all, order]) => {
    const lead = { 'left ahead': 'a', 'right ahead': 'b' }[order];
    const arrival = ({ input, time }) => time - (input === lead ? 30 : 0);
    return order === 'shuffled' ? all : all.toSorted((p, q) => arrival(p) - arrival(q));
  });

/** Moves the clock as far as it can go with no record late, and at last so far that all state must be gone. */
async function play(operator, all) {
  const driver = drive(operator);
  for (const [index, each] of all.entries()) {
    await driver.send(each, { input: each.input });
    if (each.next === 'restart') driver.restart();
    if (each.next === 'tick') await driver.advanceTo(Math.min(61, ...all.slice(index + 1).map(({ time }) => time)) - 1);
  }
  await (all.length % 2 ? driver.end() : driver.advanceTo(100));
  expect(driver.deadLetters).toEqual([]);
  if (all.length % 2 === 0) expect(driver.keys).toBe(0);
  return driver;
}

test('latestJoin equals a search of all records, whichever input runs ahead', async () => {
  const property = fc.asyncProperty(arrivals, fc.nat(30), async (all, maxAge) => {
    const expected = all
      .filter(({ input }) => input === 'a')
      .map((left) => {
        const fits = ({ input, key, time }) =>
          input === 'b' && key === left.key && time <= left.time && left.time - time <= maxAge;
        return {
          time: left.time,
          left,
          right: all
            .filter(fits)
            .sort((p, q) => p.time - q.time)
            .at(-1),
        };
      });
    const { output } = await play(latestJoin('join', { ...sides, maxAge }), all);
    expect(output.map(describe).sort()).toEqual(expected.map(describe).sort());
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test('intervalJoin equals a nested loop, inner and outer', async () => {
  const outers = fc.constantFrom(undefined, 'left', 'right', 'full');
  const property = fc.asyncProperty(arrivals, fc.nat(10), fc.nat(10), outers, async (all, before, after, outer) => {
    const [lefts, rights] = ['a', 'b'].map((name) => all.filter(({ input }) => input === name));
    const pairs = lefts.flatMap((left) =>
      rights
        .filter(({ key, time }) => key === left.key && time >= left.time - before && time <= left.time + after)
        .map((right) => ({ time: Math.max(left.time, right.time), left, right })),
    );
    const alone = (side, records, reach) =>
      records
        .filter((each) => !pairs.some((pair) => pair[side] === each))
        .map((each) => ({ time: each.time + reach, [side]: each }));
    const unmatched = [...alone('left', lefts, after), ...alone('right', rights, before)];
    const kept = unmatched.filter((each) => outer === 'full' || each[outer]);
    const { output, skipped } = await play(intervalJoin('join', { ...sides, before, after, outer }), all);
    expect(output.map(describe).sort()).toEqual([...pairs, ...kept].map(describe).sort());
    expect(skipped.unmatched ?? 0).toBe(unmatched.length - kept.length);
  });
  await fc.assert(property, { seed: 2, numRuns: 300 });
});

test.each([
  ['latestJoin', latestJoin('join', { ...sides, maxAge: 10, limit: 2 })],
  ['intervalJoin', intervalJoin('join', { ...sides, after: 10, limit: 2 })],
])('%s diverts what is late or over its limit, and names an unknown input', async (_name, join) => {
  const driver = drive(join, { sideOutputs: ['late', 'overflow'] });
  await driver.advanceTo(100);
  await driver.send(
    [100, 101, 102, 103].map((time) => ({ key: 'x', time })),
    { input: 'a' },
  );
  await driver.send({ key: 'x', time: 104 }, { input: 'c' });
  expect(driver.sideOutputs).toMatchObject({ late: [{ time: 100 }], overflow: [{ time: 103 }] });
  expect(driver.deadLetters).toMatchObject([{ error: expect.stringContaining('the input "c" fits neither side') }]);
});

test('latestJoin uses a report that is behind the clock, and holds only the newest', async () => {
  const driver = drive(latestJoin('join', { left: (each) => !each.rain, right: (each) => each.rain, maxAge: '1s' }));
  await driver.advanceTo(100);
  await driver.send([
    { key: 'x', time: 50, rain: 2 },
    { key: 'x', time: 40, rain: 1 },
    { key: 'x', time: 120 },
  ]);
  await driver.advanceTo(120);
  expect(driver.output).toMatchObject([{ key: 'x', time: 120, right: { rain: 2 } }]);
  expect(driver.state('join', 'x')).toMatchObject({ left: [], right: [{ time: 50 }] });
});

test('fromInput tells inputs apart in a service with no key', async () => {
  const branch = (records$, name) =>
    records$.pipe(
      fromInput(name),
      map((value) => name + value),
    );
  const driver = testService(defineService({ pipeline: (all$) => merge(branch(all$, 'a'), branch(all$, 'b')) }));
  for (const [value, input] of ['b', 'c', 'a'].entries()) await driver.send(value, { input });
  expect(driver.output).toEqual(['b0', 'a2']);
});

test('lookup finds rows by text, and spells columns as the code does', async () => {
  const rows = [
    { 'Route ID': 550, SEATS: 49 },
    { 'Route ID': '007', SEATS: 9 },
  ];
  const driver = drive(lookup(rows, { key: ({ key }) => key, column: 'routeId', needs: ['seats'] }));
  await driver.send(['550', 7, '007', 'constructor'].map((key) => ({ key })));
  expect(driver.output.map(([, row]) => row?.seats)).toEqual([49, undefined, 9, undefined]);
  const byMap = drive(lookup({ 550: 'trunk' }, { key: ({ key }) => key }));
  await byMap.send({ key: 550 });
  expect(byMap.output).toEqual([[{ key: 550 }, 'trunk']]);
});

test.each([
  [[{ route: 1 }], 'no column "id". Choose from: route.'],
  [
    [
      { id: 1, a: 1 },
      { id: '1', a: 2 },
    ],
    'row 2 of the lookup table repeats the id "1"',
  ],
  [[{ id: 1 }, { a: 2 }], 'row 2 of the lookup table has no "id"'],
  ['./routes.csv', '$file'],
])('lookup refuses %j', (table, message) => {
  expect(() => lookup(table, { key: String, column: 'id' })).toThrow(message);
});
