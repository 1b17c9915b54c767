import { expect, test } from 'vitest';
import { oneService } from '../support/services.js';
import { fixes, running, service, shadowing } from './support.js';

const START = Date.UTC(2024, 0, 1);

/** A fix a second from each vehicle. Every third drives at 72 km/h, and the others at 36. */
const fleet = (vehicles: number, seconds: number, from = 0) =>
  Array.from({ length: vehicles * seconds }, (_, at) => ({
    vehicle: `v${at % vehicles}`,
    time: START + (from + Math.floor(at / vehicles)) * 1000,
    speed: (at % vehicles) % 3 === 0 ? 20 : 10,
  }));

const timed = oneService('{ type: http, time: time }');
const speeding = timed.replace('module: ./count.ts', 'use: speeding');

test('a lower speed limit shows the alerts that it would have raised', async () => {
  const { workflow, feed } = await running(undefined, speeding);
  await feed(fleet(6, 10));
  const preview = async (limitKmh: number) =>
    (await workflow.deploy('count', { use: 'speeding' }, { params: { limitKmh }, dryRun: true })).trials[0];
  // Two vehicles each give a start, and an end once they have gone silent.
  const lower = await preview(50);
  expect(lower).toMatchObject({ records: 60, differing: 4, old: { outputs: 0 }, new: { outputs: 4 } });
  expect(lower.differences[0]).toMatchObject({
    input: { vehicle: 'v0', time: START + 5000 },
    old: [],
    new: [{ type: 'speeding-start', limitKmh: 50 }],
  });
  expect(await preview(90)).toMatchObject({ records: 60, differing: 0 });
});

test('so it does in a fleet whose newest records hold only one fix of each vehicle', async () => {
  const { workflow, feed } = await running(undefined, speeding);
  await feed(fleet(600, 8));
  const { trials } = await workflow.deploy('count', { use: 'speeding' }, { params: { limitKmh: 50 }, dryRun: true });
  expect(trials[0].old?.outputs).toBe(0);
  expect(trials[0].differences[0].new).toMatchObject([{ type: 'speeding-start', time: START + 5000 }]);
});

test('windows, and records behind a filter for duplicates, are compared as they first passed', async () => {
  const top = "import { aggregates, tumblingWindow } from 'contraflow';";
  const before = "dedupe('seen', { by: (fix) => fix.time, within: '1h' })";
  const state = "tumblingWindow('counts', { size: '5s', aggregate: aggregates.count() })";
  const { deploy, feed } = await running(service({ version: 1, top, before, state }), timed);
  await feed(fleet(2, 30).flatMap((fix) => [fix, fix]));
  const { trials } = await deploy(service({ top, state }), { dryRun: true });
  expect(trials).toMatchObject([{ records: 120, differing: 12, old: { outputs: 12 }, new: { outputs: 12 } }]);
  expect(trials[0].differences[0]).toMatchObject({
    old: [{ start: START, value: 5 }],
    new: [{ start: START, value: 10 }],
  });
});

test('a record is tried on the state that it met, however old that is, and across a swap', async () => {
  const { deploy, feed } = await running();
  await feed(fixes(6000));
  await deploy(service(), { trial: false });
  const { trials } = await deploy(service({ version: 3, after: 'rx.filter(({ n }) => n !== 1150)' }), { dryRun: true });
  expect(trials[0].differing).toBe(5);
  expect(trials[0].differences[0]).toEqual({
    input: fixes(1, 1149 * 5)[0],
    old: [{ n: 1150, vehicle: 'v0' }],
    new: [],
  });
});

test('records from before a change upstream are not held against a version', async () => {
  const { workflow, code, deploy, feed } = await running();
  await feed(fixes(50));
  const stamp = service({ state: 'rx.map((fix) => ({ ...fix, depot: { name: "north" } }))' });
  await workflow.insert('stamp', code(stamp), { from: ['in'], before: ['count'] });
  await feed(fixes(5, 50));
  const { trials } = await deploy(service({ before: 'rx.tap((fix) => fix.depot.name)' }));
  expect(trials).toMatchObject([{ records: 5, new: { errors: 0 } }]);
});

test('a shadow counts each record once, as the running version does', async () => {
  const counted = "keyedScan('total', (total, fix) => ({ n: total.n + 1, i: fix.i }), () => ({ n: 0 }))";
  const after = 'rx.filter(({ n, i }) => n === Math.floor(i / 5) + 1)';
  const rig = await running(service({ version: 1, state: counted }));
  await rig.feed(fixes(50));
  const report = await shadowing(rig, 50).of(service({ state: counted, after }));
  expect(report).toMatchObject({ differing: 0, new: { errors: 0, outputs: report.records } });
});
