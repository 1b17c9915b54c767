import { aggregates, defineService, hoppingWindow, intervalJoin, latestJoin, tumblingWindow } from 'contraflow';
import { testService } from 'contraflow/testing';
import { expect, test } from 'vitest';

const HOUR = 3_600_000;

/** One record each half hour, for three days from the given one. */
async function windowsOf(operator, day: string) {
  const driver = testService(defineService({ key: () => 'k', pipeline: (in$) => in$.pipe(operator) }));
  await driver.send(Array.from({ length: 144 }, (_, at) => ({ time: Date.parse(day) + (at * HOUR) / 2 })));
  await driver.end();
  return driver.output.map(({ start, end, value }) => [
    new Date(start).toISOString().slice(5, 16),
    (end - start) / HOUR,
    value,
  ]);
}

const aggregate = aggregates.count();

test.each([
  ['Europe/Helsinki', '2026-03-28', ['03-28T22:00', 23, 46]],
  ['Europe/Helsinki', '2026-10-24', ['10-24T21:00', 25, 50]],
  ['Asia/Kathmandu', '2026-10-24', ['10-24T18:15', 24, 48]],
  // Its clocks skip midnight.
  ['America/Santiago', '2026-09-05', ['09-06T04:00', 23, 46]],
])('a day in %s after %s is the day of its clocks', async (timezone, day, expected) => {
  const windows = await windowsOf(tumblingWindow('day', { size: '1d', timezone, aggregate }), day);
  expect(windows).toContainEqual(expected);
  expect(windows.reduce((sum, [, , count]) => sum + count, 0)).toBe(144);
});

test('an hour that is repeated has two windows, and a hop counts its hours on the wall', async () => {
  const timezone = 'Europe/Helsinki';
  const hours = await windowsOf(tumblingWindow('hour', { size: '1h', timezone, aggregate }), '2026-10-24');
  expect(hours.map(([, length, count]) => [length, count])).toEqual(Array(72).fill([1, 2]));
  const days = await windowsOf(hoppingWindow('day', { size: '1d', hop: '12h', timezone, aggregate }), '2026-10-24');
  expect(days.slice(2, 5)).toEqual([
    ['10-24T09:00', 25, 50],
    ['10-24T21:00', 25, 50],
    ['10-25T10:00', 24, 48],
  ]);
});

test('a zone that does not exist is refused, and so is a size that a change of the clocks would cut', () => {
  expect(() => tumblingWindow('w', { size: '1d', timezone: 'Helsinki', aggregate })).toThrow(/not a time zone/);
  expect(() => tumblingWindow('w', { size: '45m', timezone: 'UTC', aggregate })).toThrow(/divide an hour/);
});

test('a pair that fails the test of an interval join leaves its records unmatched', async () => {
  const join = intervalJoin('j', { left: 'a', right: 'b', after: '1s', outer: 'left', on: (a, b) => b.n > a.n });
  const driver = testService(defineService({ key: () => 'k', pipeline: (in$) => in$.pipe(join) }));
  await driver.send(
    [1, 5].map((n) => ({ n, time: 10 })),
    { input: 'a' },
  );
  await driver.send({ n: 3, time: 20 }, { input: 'b' });
  await driver.end();
  expect(driver.output.map(({ left, right }) => [left.n, right?.n])).toEqual([
    [1, 3],
    [5, undefined],
  ]);
});

test.each([
  ['intervalJoin', () => intervalJoin('j', { left: isSecond(true), right: isSecond(false), before: '1s' })],
  ['latestJoin', () => latestJoin('j', { left: isSecond(true), right: isSecond(false), maxAge: '1s' })],
])('%s after a window finds every pair, however far the clock moves at once', async (_name, join) => {
  for (const leap of [(driver) => driver.advanceTo(60_000), (driver) => driver.end()]) {
    const pipeline = (in$) => in$.pipe(tumblingWindow('w', { size: '1s', aggregate }), join());
    const driver = testService(defineService({ key: () => 'k', pipeline }));
    await driver.send([0, 1, 2, 3, 4, 5].map((second) => ({ time: second * 1000 })));
    await leap(driver);
    expect(driver.output.map(({ left, right }) => [right?.start, left.start])).toEqual([
      [0, 1000],
      [2000, 3000],
      [4000, 5000],
    ]);
  }
});

function isSecond(odd: boolean) {
  return ({ start }) => (start % 2000 !== 0) === odd;
}
