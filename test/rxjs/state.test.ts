import { expect, test } from 'vitest';
import { aggregates, defineService, keyedScan, named, tumblingWindow } from '../../src/index.js';
import { Batch } from '../../src/runtime/engine/batch.js';
import { KeyedState } from '../../src/runtime/engine/keyed-state.js';
import { Program } from '../../src/runtime/engine/program.js';
import { Runner } from '../../src/runtime/engine/runner.js';
import { MemoryStateStore } from '../../src/runtime/executor/memory.js';
import { KEYED_GROUPS } from '../../src/runtime/forks/fork.js';
import { NO_TIME, NO_WATERMARK, timeAt } from '../../src/runtime/time/node-time.js';
import { readStateRows } from '../../src/storage/state-rows.js';
import { testService } from '../../src/testing/index.js';
import { rx } from './oracle.js';

const key = ({ van }) => van;
const keyed = (pipeline, more = {}) => defineService({ key, pipeline, ...more });
const at = (van: string, ...times: number[]) => times.map((time) => ({ van, time }));
const counting = () => rx.scan((count: number) => count + 1, 0);

test('a key whose subscription holds nothing takes no room', async () => {
  const driver = testService(
    keyed((in$) =>
      rx.merge(
        in$.pipe(rx.debounceTime(10)),
        in$.pipe(
          rx.mergeMap(() => rx.timer(5)),
          rx.share(),
          rx.throttleTime(3),
        ),
      ),
    ),
  );
  await driver.send([...at('a', 1, 2), ...at('b', 3)]);
  expect(driver.keys).toBe(2);
  await driver.advanceTo(100);
  expect([driver.output.length, driver.keys]).toEqual([4, 0]);
});

test('a ttl forgets all of an idle key, by its own next record or by the clock', async () => {
  const driver = testService(
    keyed(
      (in$) =>
        in$.pipe(
          keyedScan(
            'n',
            (n) => n + 1,
            () => 0,
          ),
          counting(),
          rx.take(3),
        ),
      { ttl: '1m' },
    ),
  );
  await driver.send([...at('a', 0, 50_000, 100_000, 110_000, 200_000), ...at('b', 0)]);
  expect([driver.take(), driver.state('n', 'a')]).toEqual([[1, 2, 3, 1, 1], 1]);
  await driver.advanceTo(259_999);
  expect(driver.keys).toBe(1);
  await driver.advanceTo(260_000);
  expect(driver.keys).toBe(0);
  expect(() => testService(defineService({ ttl: '1m', pipeline: (in$) => in$ }))).toThrow('needs a `key`');
});

test('a swap keeps state and timers when stateless steps change, and migrates what is named', async () => {
  const driver = testService(keyed((in$) => in$.pipe(named('total', counting()), rx.pairwise(), rx.delay(10))));
  await driver.send(at('a', 1, 2));
  const total = named(
    'total',
    rx.scan(({ n }) => ({ n: n + 1 }), { n: 0 }),
  );
  const pipeline = (in$) =>
    in$.pipe(
      rx.filter(Boolean),
      total,
      rx.map(({ n }) => n),
      rx.pairwise(),
      rx.delay(20),
      rx.map(String),
    );
  driver.swap(keyed(pipeline, { version: 2, migrate: { total: (n) => ({ n }) } }));
  await driver.send(at('a', 3));
  await driver.advanceTo(12);
  expect(driver.take()).toEqual(['1,2']);
  await driver.advanceTo(23);
  expect([driver.take(), driver.deadLetters]).toEqual([['2,3'], []]);
});

test('a state that is named inside a callback migrates too', async () => {
  const version = (more) =>
    defineService({
      ...more,
      pipeline: (in$) =>
        in$.pipe(
          rx.groupBy(key),
          rx.mergeMap((van$) => van$.pipe(named('n', counting()))),
        ),
    });
  const driver = testService(version({}));
  await driver.send(at('a', 1, 2));
  driver.swap(version({ version: 2, migrate: { n: (n) => n * 10 } }));
  await driver.send([...at('a', 3), ...at('b', 4)]);
  expect(driver.output).toEqual([1, 2, 21, 1]);
});

test('no two keys share a seed, and an unchanged accumulator is the same object after a restart', async () => {
  const highest = rx.scan((best, { time }) => (time > best.time ? { time } : best), { time: 5 });
  const driver = testService(keyed((in$) => in$.pipe(highest, rx.distinctUntilChanged())));
  await driver.send([...at('a', 9), ...at('b', 1)]);
  driver.restart();
  await driver.send([...at('a', 8), ...at('b', 6)]);
  expect(driver.output).toEqual([{ time: 9 }, { time: 5 }, { time: 6 }]);
});

test("Contraflow's windows work inside a callback, for each group, and end with it", async () => {
  const minutes = (van$) =>
    van$.pipe(rx.take(3), tumblingWindow('minute', { size: '1m', aggregate: aggregates.count() }));
  const driver = testService(defineService({ pipeline: (in$) => in$.pipe(rx.groupBy(key), rx.mergeMap(minutes)) }));
  await driver.send([...at('a', 1, 2), ...at('b', 3)]);
  driver.restart();
  await driver.advanceTo(60_000);
  await driver.send([...at('a', 70_000), ...at('b', 70_000)]);
  const results = () => driver.take().map(({ key, start, value }) => `${key} ${start} ${value}`);
  expect(results()).toEqual(['a 0 2', 'b 0 1', 'a 60000 1']);
  await driver.end();
  expect([results(), driver.deadLetters]).toEqual([['b 60000 1'], []]);
});

test('at the end, a window gives its last result to the RxJS operators after it', async () => {
  const minutes = tumblingWindow('minute', { size: '1m', aggregate: aggregates.count() });
  const driver = testService(
    keyed((in$) =>
      in$.pipe(
        rx.delay(60_000),
        minutes,
        rx.map(({ value }) => value),
        rx.toArray(),
      ),
    ),
  );
  await driver.send(at('a', 1, 2, 70_000));
  await driver.end();
  expect(driver.output).toEqual([[2, 1]]);
});

test('an endless timer stops at the end of the input, and a bounded one runs out', async () => {
  const outputOf = async (inner$) => {
    const driver = testService(
      keyed((in$) =>
        in$.pipe(
          rx.switchMap(() => inner$),
          rx.toArray(),
        ),
      ),
    );
    await driver.send(at('a', 0));
    await driver.advanceTo(25);
    await driver.end();
    return [driver.output, driver.deadLetters];
  };
  expect(await outputOf(rx.interval(10))).toEqual([[[0, 1]], []]);
  expect(await outputOf(rx.interval(10).pipe(rx.take(4)))).toEqual([[[0, 1, 2, 3]], []]);
});

test('a file that grows after its end goes on counting, and gives nothing twice', async () => {
  const batches = testService(keyed((in$) => in$.pipe(counting(), rx.bufferCount(2))));
  const groups = testService(defineService({ pipeline: (in$) => in$.pipe(rx.groupBy(key), rx.mergeMap(counting())) }));
  for (const times of [[1, 2, 3], [4]]) {
    for (const driver of [batches, groups]) {
      await driver.send(at('a', ...times));
      await driver.end();
      driver.restart();
      await driver.end();
    }
  }
  expect([batches.output, groups.output]).toEqual([
    [[1, 2], [3], [4]],
    [1, 2, 3, 4],
  ]);
});

function runnerOf(pipeline, state = new KeyedState()) {
  const runner = new Runner(
    new Program('s', { definition: { pipeline }, locate: () => undefined }, {}),
    () => {},
    state,
  );
  const run = (records, tick?) => {
    const input = new Batch();
    for (const [seq, record] of records.entries()) input.step(seq).push(record, record.time);
    let output: unknown[] = [];
    const done = (outcome) => {
      output = outcome.output().values;
    };
    runner.submit({
      node: { id: 1, depth: 1, sideOutputs: [] },
      input,
      time: NO_TIME,
      tick: tick && { seq: 0, time: tick },
      done,
    });
    return output;
  };
  return { state, run };
}

test('a checkpoint writes only the groups that changed, and they all come back, also after a move', async () => {
  const pipeline = (in$) =>
    in$.pipe(
      rx.groupBy(key),
      rx.mergeMap((van$) =>
        van$.pipe(
          counting(),
          rx.debounceTime(1000),
          rx.map((n) => `${van$.key} ${n}`),
        ),
      ),
    );
  const vans = Array.from({ length: 2000 }, (_, n) => `van-${n}`);
  const store = new MemoryStateStore();
  const checkpoint = async (state: KeyedState) => {
    const rows = Buffer.from(state.takeChanges(true));
    await store.commit({ seq: 0, summary: '', changes: [{ table: 1, rows }], tables: [1] });
    return [...readStateRows(rows)].length;
  };
  const first = runnerOf(pipeline);
  first.run(vans.flatMap((van) => at(van, 1)));
  expect(await checkpoint(first.state)).toBeGreaterThan(2000);
  first.run(at('van-7', 2));
  const moved = new KeyedState();
  moved.load(Buffer.from(first.state.release(KEYED_GROUPS)));
  // The key's own row, and the group's count, latest value and time.
  expect(await checkpoint(moved)).toBe(4);

  const restored = new KeyedState();
  restored.load(await store.rows(1, KEYED_GROUPS));
  const expected = [...vans.filter((van) => van !== 'van-7').map((van) => `${van} 1`), 'van-7 2'];
  expect(runnerOf(pipeline, restored).run([], timeAt(5000))).toEqual(expected);
});

test('a pipeline that starts from a timer follows the wall clock until there are records, and then theirs', () => {
  const { run } = runnerOf((in$) => rx.merge(rx.interval(1000), in$.pipe(rx.map(() => 'record'))));
  const idle = (wall: number) => ({ ...timeAt(NO_WATERMARK), present: wall + 5000 });
  expect([run([], idle(1e12)), run([], idle(1e12 + 2500))]).toEqual([[], [0, 1]]);
  // A replay of the past would never reach those timers.
  expect(run(at('a', 5000), timeAt(6000))).toEqual(['record', 0]);
});

test('two branches keep their own states when they change places, and an edited one keeps its own too', async () => {
  const count = (in$) => in$.pipe(rx.scan((n) => n + 1, 0));
  const sum = (in$) => in$.pipe(rx.scan((total, { time }) => total + time, 0));
  const doubled = (in$) => in$.pipe(rx.scan((n) => n + 2, 0));
  const driver = testService(keyed((in$) => rx.merge(count(in$), sum(in$))));
  await driver.send(at('a', 100));
  driver.swap(keyed((in$) => rx.merge(sum(in$), count(in$))));
  await driver.send(at('a', 200));
  driver.swap(keyed((in$) => rx.merge(sum(in$), doubled(in$))));
  driver.restart();
  await driver.send(at('a', 300));
  expect(driver.output).toEqual([1, 100, 300, 2, 600, 4]);
});

test("a van's backlog raises no false alert, and a true one comes once the van has had its time", async () => {
  const doors = (in$) =>
    in$.pipe(
      rx.distinctUntilKeyChanged('open'),
      rx.switchMap((fix) => (fix.open ? rx.timer(600_000).pipe(rx.map(() => fix.van)) : rx.EMPTY)),
    );
  const driver = testService(keyed(doors));
  await driver.advanceTo(1_200_000);
  await driver.send(['a', 'b'].map((van) => ({ van, time: 10_000, open: true })));
  await driver.advanceTo(1_260_000);
  driver.restart();
  await driver.send({ van: 'a', time: 30_000, open: false });
  await driver.advanceTo(1_499_999);
  expect(driver.output).toEqual([]);
  await driver.advanceTo(1_500_000);
  expect(driver.output).toEqual(['b']);

  const debounced = testService(keyed((in$) => in$.pipe(rx.debounceTime(60_000))));
  for (const [index, record] of at('a', 0, 10_000, 20_000).entries()) {
    await debounced.advanceTo(1_200_000 + index * 1000);
    await debounced.send(record);
  }
  await debounced.advanceTo(1_262_000);
  expect([debounced.output, debounced.keys]).toEqual([at('a', 20_000), 0]);
});

test.each([
  [(in$) => rx.defer(async () => 1).pipe(rx.switchMap(() => in$))],
  [(in$) => in$.pipe(rx.withLatestFrom(Promise.resolve(1), (fix) => fix))],
  [(in$) => rx.concat(rx.defer(async () => 1).pipe(rx.ignoreElements()), in$)],
])('a promise that the pipeline starts with loses no record: %s', async (pipeline) => {
  for (const service of [keyed(pipeline), defineService({ pipeline })]) {
    const driver = testService(service);
    const records = [...at('a', 1, 2), ...at('b', 3, 4)];
    await driver.send(records);
    expect([driver.output, driver.deadLetters]).toEqual([records, []]);
  }
});
