import { runInNewContext } from 'node:vm';
import { defineService, keyedProcess, keyedScan, withBroadcast } from 'contraflow';
import { testService } from 'contraflow/testing';
import { map } from 'rxjs';
import { expect, test } from 'vitest';
import { plainRecord, stateProblem } from '../../src/runtime/engine/plain-data.js';
import { readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

class Point {
  x = 1;
}
class Track extends Point {
  length() {
    return 0;
  }
}
const nested = (levels: number, wrap: (inner) => unknown = (inner) => ({ inner })) =>
  Array.from({ length: levels }).reduce(wrap, 0);
const ring: Record<string, unknown> = {};
ring.next = [ring];

test.each([
  [() => 1, 'holds a function at .odd,'],
  [[{ at: Symbol('s') }], 'holds a symbol at .odd[].at,'],
  [new Map([[() => 1, 1]]), 'holds a function at .odd[],'],
  [new Set([new Track()]), 'holds an instance of Track at .odd[],'],
  [[new Point(), new WeakMap()], 'holds an instance of'],
  [new Error('no'), 'holds an instance of Error'],
  [new (class Fleet extends Map {})(), 'holds an instance of Fleet'],
  [Promise.resolve(), 'holds a promise (use mapAsync'],
  [ring, 'holds a cycle,'],
  [nested(1000), 'is nested deeper than the limit of 1,000 levels'],
])('what cannot be stored fails the record that made it (case %#)', async (odd, message) => {
  const make = ({ bad }) => ({ odd: bad ? odd : 0 });
  const key = () => 'all';
  const diverting = keyedProcess('kept', { onRecord: (record, context) => context.divert('side', make(record)) });
  const broadcast = { kept: { when: ({ bad }) => bad, seed: () => 0, reduce: (_, record) => make(record) } };
  for (const [definition, subject] of [
    [{ pipeline: map(make) }, 'the emitted record'],
    [{ key, pipeline: (records$) => records$.pipe(diverting) }, 'the emitted record'],
    [{ key, pipeline: keyedScan('kept', (_, record) => make(record), key) }, "the state 'kept'"],
    [{ key, broadcast, pipeline: withBroadcast('kept', (_, kept) => kept) }, "the state 'kept'"],
  ]) {
    const driver = testService(defineService(definition), { sideOutputs: ['side'] });
    await driver.send([{}, { bad: true }]);
    driver.restart();
    await driver.send({});
    expect(driver.output.length + driver.sideOutputs.side.length, driver.deadLetters[0]?.error).toBe(2);
    expect(driver.deadLetters).toMatchObject([
      { reason: 'error', record: { bad: true }, error: expect.stringContaining(`${subject} ${message}`) },
    ]);
  }
});

test('plain data passes, from another realm too, and an instance with only fields is emitted as an object', () => {
  const code = '({ a: [new Date(1), new Map([[1, new Set([2n])]]), /x/, Float32Array.of(1), Object.create(null)] })';
  for (const value of [runInNewContext(code), { bytes: Buffer.of(1) }, nested(1000), undefined]) {
    expect(plainRecord(value)).toBe(value);
  }
  expect(plainRecord([new Point()])).toStrictEqual([{ x: 1 }]);
});

test('the deepest state comes back after a restart', async () => {
  const deepest = nested(1000, (inner) => new Map([[0, inner]]));
  const driver = testService(defineService({ key: () => 'a', pipeline: keyedScan('kept', () => deepest, Object) }));
  await driver.send({});
  driver.restart();
  let levels = 0;
  for (let map = driver.state('kept', 'a'); map instanceof Map; map = map.get(0)) levels++;
  expect(levels).toBe(1000);
});

test('what a state shares with the old one is not walked again, and what is new among it is', () => {
  let reads = 0;
  const counted = () => ({
    get n() {
      return reads++;
    },
  });
  const items = Array.from({ length: 1000 }, counted);
  const old = { items, byId: new Map(items.entries()) };
  expect(stateProblem('s', old)).toBeUndefined();
  reads = 0;
  const edits = (added) => [
    { ...old, added },
    { ...old, items: [...items.slice(3), added] },
    { ...old, items: items.toSpliced(500, 0, added) },
    { ...old, byId: new Map(old.byId).set(7, added) },
  ];
  for (const next of edits(counted())) expect(stateProblem('s', next, old)).toBeUndefined();
  plainRecord(old);
  expect(reads).toBe(4);
  for (const next of edits({ n: counted })) expect(stateProblem('s', next, old)).toMatch(/holds a function/);
});

test.each([1, 2])('on %i workers, deep state and a symbol cost only their own records', async (workers) => {
  const folder = scratch({
    'workflow.yaml': `
sources:
  in: { type: http }
services:
  make: { from: [in], module: ./make.ts, replicas: 2 }
  pass: { from: [make], module: ./pass.ts, replicas: 2 }
sinks:
  out: { from: [pass], type: file, path: out.ndjson }`,
    'make.ts': `import { defineService, keyedScan } from 'contraflow';
      import { map } from 'rxjs';
      export default defineService({ key: (r) => r.key, pipeline: (r$) => r$.pipe(
        keyedScan('chain', (before, r) => ({ ...r, before }), () => 0),
        map(({ key, odd }) => ({ key, tag: odd ? Symbol() : 1 }))) });`,
    'pass.ts': `export default { key: (r) => 'x' + r.key, pipeline: (r$) => r$ };`,
  });
  const { workflow, send, settled } = await start(folder, { workers, tuning: { checkpointMs: 20 } });
  const others = Array.from({ length: 20 }, (_, at) => ({ key: at, odd: at === 3 }));
  await send([...Array(1005).fill({ key: 'deep' }), ...others]);
  await settled();
  expect(readLines(folder)).toHaveLength(1000 + 19);
  expect((await workflow.deadLetters()).letters).toMatchObject([
    ...Array(5).fill({ node: 'make', error: "the state 'chain' is nested deeper than the limit of 1,000 levels" }),
    { node: 'make', key: '3', error: 'the emitted record holds a symbol at .tag, which cannot be stored' },
  ]);
  expect((await workflow.history()).filter(({ action }) => action === 'watchdog')).toEqual([]);
});
