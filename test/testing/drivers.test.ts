import { join } from 'node:path';
import { defineService, keyedProcess, keyedScan } from 'contraflow';
import { testService, testWorkflow } from 'contraflow/testing';
import { expect, test } from 'vitest';
import { scratch } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

type Fix = { vehicle: string; time: number };
const key = (fix: Fix) => fix.vehicle;

test('timers fire only when the clock is moved, and survive a restart', async () => {
  const echo = keyedProcess<Fix, never, string>('echo', {
    onRecord: (fix, context) => context.setTimer(fix.time + 1000),
    onTimer: (context) => context.emit(`${context.key}@${context.time}`),
  });
  const driver = testService(defineService({ key, pipeline: (fixes$) => fixes$.pipe(echo) }));
  await driver.send([
    { vehicle: 'a', time: 500 },
    { vehicle: 'b', time: 0 },
    { vehicle: 'a', time: 9000 },
  ]);
  await driver.advanceTo(999);
  expect(driver.take()).toEqual([]);
  driver.restart();
  await driver.advanceTo(1500);
  expect(driver.take()).toEqual(['b@1000', 'a@1500']);
  expect(driver.keys).toBe(1);
  await driver.end();
  expect(driver.take()).toEqual(['a@10000']);
});

test('state expires after its time to live, and migrates through each version', async () => {
  const version = (number: number, migrate?: (n: number) => number) =>
    defineService({
      version: number,
      key,
      pipeline: (fixes$) =>
        fixes$.pipe(
          keyedScan(
            'n',
            (n) => n + 1,
            () => 0,
            { ttl: '1m' },
          ),
        ),
      migrate: migrate && { n: migrate },
    });
  const driver = testService(version(1));
  await driver.send({ vehicle: 'a', time: 0 });
  driver.swap(version(2, (n) => n * 10));
  driver.swap(version(3, (n) => n + 5));
  await driver.send({ vehicle: 'a', time: 30_000 });
  await driver.advanceTo(89_999);
  expect(driver.state('n', 'a')).toBe(16);
  await driver.advanceTo(90_000);
  expect(driver.keys).toBe(0);
});

test('a reducer that alters the old state fails', async () => {
  const scan = keyedScan(
    'seen',
    (seen, fix: Fix) => seen.add(fix.time),
    () => new Set<number>(),
  );
  const driver = testService(defineService({ key, pipeline: (fixes$) => fixes$.pipe(scan) }));
  await driver.send([1, 2].map((time) => ({ vehicle: 'a', time })));
  expect(driver.deadLetters).toMatchObject([{ error: expect.stringContaining('make a new one') }]);
});

test('a workflow runs from payloads to sinks with no broker', async () => {
  const source = '{ type: mqtt, url: "mqtt://127.0.0.1:1", topic: "fleet/{vehicle}" }';
  const folder = scratch({ 'workflow.yaml': oneService(source), 'count.ts': counter(1) });
  const driver = await testWorkflow(join(folder, 'workflow.yaml'));
  await driver.send('in', [{ speed: 1 }, '{"speed":', { speed: 2 }], { topic: 'fleet/van' });
  await driver.end();
  expect(driver.output('out')).toMatchObject([1, 2].map((n) => ({ vehicle: 'van', speed: n, n })));
  expect(driver.output('in')).toHaveLength(2);
  expect(driver.counts('in')).toMatchObject({ in: 3, out: 2, deadLetters: { decode: 1 } });
});

test('the clock never goes back, and a record with no time is not late for it', async () => {
  const clock = `
    import { defineService, keyedProcess } from 'contraflow';
    export default defineService({
      key: () => 'all',
      pipeline: (records$) => records$.pipe(keyedProcess('clock', { onRecord: (_, it) => it.emit({ time: it.time, watermark: it.watermark }) })),
    });`;
  const workflow = await testWorkflow(
    join(scratch({ 'workflow.yaml': oneService(), 'count.ts': clock }), 'workflow.yaml'),
  );
  const tell = keyedProcess('clock', {
    onRecord: (_record, it) => it.emit({ time: it.time, watermark: it.watermark }),
  });
  const service = testService(defineService({ key: () => 'all', pipeline: (records$) => records$.pipe(tell) }));
  for (const driver of [workflow, service]) {
    await driver.advanceTo(60_000);
    await driver.advanceTo(1000);
  }
  await Promise.all([workflow.send('in', {}), service.send({})]);
  expect([...workflow.output('out'), ...service.output]).toEqual(Array(2).fill({ time: 60_001, watermark: 60_000 }));
});

test('warnings are kept once each, up to a limit, and not for a record that fails', async () => {
  const doubt = keyedProcess<Fix, never, never>('doubt', {
    onRecord(fix, context) {
      context.warn(`odd ${fix.vehicle}`);
      if (fix.vehicle === 'bad') throw new Error('no');
    },
  });
  const driver = testService(defineService({ key, pipeline: (fixes$) => fixes$.pipe(doubt) }));
  const send = (vehicles: string[]) => driver.send(vehicles.map((vehicle) => ({ vehicle, time: 0 })));
  await send(['a', 'bad', 'a', 'b']);
  await send(['a']);
  expect(driver.warnings).toEqual(['odd a', 'odd b']);
  await send(Array.from({ length: 50 }, (_, index) => `v${index}`));
  expect(driver.warnings).toHaveLength(20);
});

test.each([
  ['5s', [2], 1],
  ['30s', [], 0],
])(
  'with a lateness of %s, waiting closes windows and makes records late as in service',
  async (lateness, closed, late) => {
    const windows = `
    import { aggregates, defineService, tumblingWindow } from 'contraflow';
    export default defineService({
      key: (fix) => fix.vehicle,
      pipeline: (fixes$) => fixes$.pipe(tumblingWindow('minute', { size: '1m', aggregate: aggregates.count() })),
    });`;
    const source = `{ type: http, time: ts, lateness: ${lateness}, idleTimeout: 1m }`;
    const driver = await testWorkflow(
      join(scratch({ 'workflow.yaml': oneService(source), 'count.ts': windows }), 'workflow.yaml'),
    );
    const at = (seconds: number) => ({ vehicle: 'van', ts: Date.UTC(2026, 0, 1) + 1000 * seconds });
    const counts = () => driver.output<{ value: number }>('out').map(({ value }) => value);
    await driver.send('in', [at(50), at(58), at(62), at(66)]);
    await driver.wait('1s');
    expect(counts()).toEqual(closed);
    await driver.send('in', at(55));
    expect(driver.deadLetters.filter(({ reason }) => reason === 'late')).toHaveLength(late);
    // The source falls idle, and the open windows are flushed.
    await driver.wait('5m');
    expect(counts()).toEqual([3 - late, 2]);
  },
);
