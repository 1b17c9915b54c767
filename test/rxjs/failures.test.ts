import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { defineService, mapAsync } from '../../src/index.js';
import { testService } from '../../src/testing/index.js';
import { rx } from './oracle.js';

interface Reading {
  van: string;
  time: number;
  n: number;
}

const keyed = (pipeline) => testService(defineService({ key: ({ van }: Reading) => van, pipeline }));
const keyless = (pipeline) => testService(defineService({ pipeline }));
const readings = (van: string, ...ns: number[]) => ns.map((n) => ({ van, time: n * 1000, n }));
const numbers = rx.map(({ n }: Reading) => n);
const failsOn = (bad: (value) => boolean) =>
  rx.map((value) => {
    if (bad(value)) throw new Error('bad');
    return value;
  });
const lettersOf = (driver) => driver.deadLetters.map(({ record, error }) => [record, error]);

test('a record that throws leaves no trace in its group, and the group lives on', async () => {
  const driver = keyless((in$) =>
    in$.pipe(
      rx.groupBy(({ van }) => van),
      rx.mergeMap((van$) =>
        van$.pipe(
          numbers,
          rx.scan((sum, n) => sum + n, 0),
          failsOn((sum) => sum === 3),
        ),
      ),
    ),
  );
  await driver.send([...readings('a', 1, 2, 4), ...readings('b', 5)]);
  expect(driver.output).toEqual([1, 5, 5]);
  expect(lettersOf(driver)).toEqual([[readings('a', 2)[0], 'bad']]);
});

test('a held value that fails is a dead letter alone, and does not block its key', async () => {
  const buffers = keyed((in$) =>
    in$.pipe(
      numbers,
      rx.bufferCount(2),
      failsOn((pair) => pair.includes(1)),
    ),
  );
  await buffers.send(readings('a', 1, 2, 3, 4));
  expect([buffers.output, lettersOf(buffers)]).toEqual([[[3, 4]], [[[1, 2], 'bad']]]);

  const delayed = keyed((in$) =>
    in$.pipe(
      numbers,
      rx.concatMap((n) =>
        rx.timer(5000).pipe(
          rx.map(() => n),
          failsOn((n) => n === 1),
        ),
      ),
    ),
  );
  await delayed.send(readings('a', 1, 2, 20));
  expect([delayed.output, lettersOf(delayed)]).toEqual([[2], [[1, "in a timer of 'concatMap#1/timer#1': bad"]]]);
});

test('a timeout that nothing catches is one dead letter for each silence, and costs no state', async () => {
  const driver = keyed((in$) =>
    in$.pipe(
      numbers,
      rx.scan((sum, n) => sum + n, 0),
      rx.timeout(3000),
    ),
  );
  await driver.send(readings('a', 1, 2, 10, 11));
  await driver.advanceTo(60_000);
  expect(driver.output).toEqual([1, 3, 13, 24]);
  expect(driver.deadLetters.map(({ reason, time }) => [reason, time])).toEqual([
    ['timeout', 5000],
    ['timeout', 14_000],
  ]);
});

test('a key whose subscription has completed skips its later records, and says why if catchError did it', async () => {
  const driver = keyed((in$) =>
    in$.pipe(
      numbers,
      failsOn((n) => n === 2),
      rx.catchError(() => rx.EMPTY),
    ),
  );
  await driver.send([...readings('a', 1, 2, 3), ...readings('b', 4)]);
  driver.restart();
  await driver.send(readings('a', 5));
  expect([driver.output, driver.skipped]).toEqual([[1, 4], { completed: 2 }]);
  expect(driver.warnings).toEqual([expect.stringContaining('move that inside')]);
});

test('catchError that returns its second argument goes on for any number of errors', async () => {
  const driver = keyed((in$) =>
    in$.pipe(
      numbers,
      failsOn((n) => n % 2 === 0),
      rx.catchError((_, caught$) => caught$),
    ),
  );
  await driver.send(readings('a', ...Array(600).keys()));
  expect([driver.output.length, driver.deadLetters]).toEqual([300, []]);
});

test.each(['mergeMap', 'concatMap', 'switchMap', 'exhaustMap'])(
  'promises in %s keep the order of the input',
  async (name) => {
    for (const start of [keyed, keyless]) {
      let [running, most, calls] = [0, 0, 0];
      const slowly = async (n: number) => {
        calls++;
        most = Math.max(most, ++running);
        await sleep(12 - 2 * n);
        running--;
        if (n === 3) throw new Error('down');
        return n;
      };
      const driver = start((in$) =>
        in$.pipe(
          numbers,
          rx[name](slowly),
          rx.scan((sum, n) => sum + n, 0),
        ),
      );
      await driver.send(readings('a', 1, 2, 3, 4, 5));
      expect([driver.output, lettersOf(driver)]).toEqual([[1, 3, 7, 12], [[readings('a', 3)[0], 'down']]]);
      // The first record runs alone.
      expect([most, calls]).toEqual([name === 'mergeMap' ? 4 : 1, 5]);
    }
  },
);

test('the promises of one record settle in the order in which they were made', async () => {
  const driver = keyed((in$) =>
    in$.pipe(
      rx.mergeMap(() => [9, 1, 5]),
      rx.mergeMap((ms) => rx.forkJoin([sleep(ms, ms), rx.of(0).pipe(mapAsync(() => sleep(10 - ms, 'x')))])),
      rx.bufferCount(3),
    ),
  );
  await driver.send(readings('a', 1, 2));
  const each = [
    [9, 'x'],
    [1, 'x'],
    [5, 'x'],
  ];
  expect([driver.output, driver.deadLetters]).toEqual([[each, each], []]);
});

test('a call is tried again after its delay, across a restart, and is a dead letter once it has had its tries', async () => {
  const calls: number[] = [];
  const call = async (n: number) => {
    calls.push(n);
    if (n === 1 || calls.filter((other) => other === n).length < 2) throw new Error('down');
    return n;
  };
  const driver = keyed((in$) =>
    in$.pipe(
      numbers,
      rx.concatMap((n) => rx.defer(() => call(n)).pipe(rx.retry({ count: 2, delay: 5000 }))),
    ),
  );
  await driver.send(readings('a', 1, 2));
  driver.restart();
  await driver.advanceTo(10_000);
  expect([calls, driver.output]).toEqual([[1, 1], []]);
  await driver.advanceTo(60_000);
  expect(driver.output).toEqual([2]);
  expect(driver.deadLetters.map(({ record }) => record)).toEqual([1]);
});

test.each(['mergeMap', 'concatMap'])(
  'a call in %s is made once, though its subscription goes on to wait',
  async (name) => {
    const calls: number[] = [];
    const post = async (n: number) => calls.push(n) && n;
    const driver = keyed((in$) =>
      in$.pipe(
        numbers,
        rx[name]((n) => rx.from(post(n)).pipe(rx.delay(2500))),
      ),
    );
    await driver.send([...readings('a', 1, 2), ...readings('b', 3), ...readings('a', 4, 9)]);
    await driver.advanceTo(60_000);
    expect([calls.toSorted(), driver.output.toSorted()]).toEqual([
      [1, 2, 3, 4, 9],
      [1, 2, 3, 4, 9],
    ]);
  },
);

test('a timeout after a promise limits it on the wall clock', async () => {
  const driver = keyless((in$) =>
    in$.pipe(
      numbers,
      rx.mergeMap((n) =>
        rx
          .from(n === 1 ? new Promise(() => {}) : sleep(1, n))
          .pipe(rx.timeout({ each: 300, with: () => rx.of('slow') })),
      ),
    ),
  );
  await driver.send(readings('a', 1, 2));
  expect([driver.output, driver.deadLetters]).toEqual([['slow', 2], []]);
});

test("what a call subscribes to by hand is RxJS's own", async () => {
  const driver = keyed((in$) =>
    in$.pipe(mapAsync(({ n }) => rx.lastValueFrom(rx.interval(1).pipe(rx.take(n), rx.toArray())))),
  );
  await driver.send(readings('a', 2, 3));
  expect(driver.output).toEqual([
    [0, 1],
    [0, 1, 2],
  ]);
});

test('a hand-made observable that stays open is refused, and a stateless hand-made operator is not', async () => {
  const doubling = (in$) =>
    new rx.Observable((out) => in$.subscribe({ next: (n) => out.next(2 * n), complete: () => out.complete() }));
  const driver = keyed((in$) =>
    in$.pipe(
      numbers,
      rx.scan((sum, n) => sum + n, 0),
      doubling,
      rx.pairwise(),
    ),
  );
  await driver.send([...readings('a', 1), ...readings('b', 10), ...readings('a', 2)]);
  expect([driver.output, driver.state('scan#1', 'a')]).toEqual([[[2, 6]], 3]);

  expect(() => keyed((in$) => in$.pipe(rx.withLatestFrom(new rx.BehaviorSubject(1))))).toThrow('hand-made');
  const inner = keyed((in$) =>
    in$.pipe(
      rx.mergeMap(() => new rx.Observable(() => {})),
      rx.catchError(() => rx.EMPTY),
    ),
  );
  await inner.send(readings('a', 1));
  expect(inner.deadLetters).toMatchObject([{ error: expect.stringContaining('hand-made') }]);
});

test('a buffer that nothing empties meets its limit, and keeps what it has', async () => {
  const driver = keyed((in$) =>
    in$.pipe(
      rx.mergeMap(({ n }) => rx.range(0, n)),
      rx.toArray(),
      rx.map(({ length }) => length),
    ),
  );
  await driver.send(readings('a', 99_999, 2, 1));
  await driver.end();
  expect(driver.output).toEqual([100_000]);
  expect(driver.deadLetters).toMatchObject([
    { error: expect.stringContaining('toArray#1 holds the limit of 100,000 values') },
  ]);
});

test('a wrong date neither floods a repeating timer nor holds a key up', async () => {
  const driver = keyed((in$) => in$.pipe(numbers, rx.bufferTime(1000)));
  await driver.send([
    { van: 'a', time: 0, n: 1 },
    { van: 'a', time: 1.7e12 + 500, n: 2 },
  ]);
  await driver.advanceTo(1.7e12 + 1000);
  expect(driver.output.filter((buffer) => buffer.length > 0)).toEqual([[1], [2]]);
  expect(driver.output.length).toBeLessThan(1010);
  expect(driver.warnings).toEqual([expect.stringContaining('wrong date')]);
});
