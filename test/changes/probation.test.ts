import { expect, it, onTestFinished, vi } from 'vitest';
import { readLines } from '../support/runtime.js';
import { until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';
import { project } from './support.js';

const fussy = "map((total) => { if (total.bad) throw new Error('bad fix'); return total; })";
const oneWay = (version: number) => counter(version, 'migrate: { total: ({ n }) => ({ n: n * 100 }) }', fussy);

async function running() {
  const run = await project(oneService(), { 'v2.ts': oneWay(2), 'v3.ts': oneWay(3) });
  /** Sends a record for each vehicle, and gives what came out as `vehicle count version`. */
  const counts = async (vehicles: string, fields = {}) => {
    await run.send([...vehicles].map((vehicle) => ({ vehicle, ...fields })));
    await run.settled();
    return readLines(run.folder)
      .slice(-vehicles.length)
      .map(({ vehicle, n, version }) => `${vehicle} ${n} v${version}`);
  };
  return Object.assign(run, { counts });
}

function anHourLater() {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 3_600_000, shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
}

it('rolls back a failing version that has no revert, even after a long stop', async () => {
  const run = await running();
  await run.counts('aab');
  await run.workflow.deploy('count', run.code('v2.ts'));
  expect(await run.counts('aan')).toEqual(['a 201 v2', 'a 202 v2', 'n 1 v2']);
  await run.restart(anHourLater);
  await run.counts('b'.repeat(30), { bad: true });
  await until(() => run.service('count').version === '1');
  await run.workflow.retryDeadLetters();
  await run.restart();
  await expect(run.workflow.state('count', 'n')).rejects.toThrow('no state');
  expect(await run.counts('abn')).toEqual(['a 3 v1', 'b 32 v1', 'n 1 v1']);
});

it('goes back to the values of the version before, through earlier migrations and rollbacks', async () => {
  const run = await running();
  await run.counts('abc');
  await run.workflow.deploy('count', run.code('v2.ts'));
  await run.counts('a');
  await run.workflow.deploy('count', run.code('v3.ts'));
  expect(await run.counts('ab')).toEqual(['a 10101 v3', 'b 10001 v3']);
  const { effects } = await run.workflow.rollback('count');
  expect(effects).toContain(`count: state 'total': back as it was before version 3, whose updates to it are undone`);
  await run.workflow.deploy('count', run.code('v3.ts'));
  expect(await run.counts('a')).toEqual(['a 10101 v3']);
  await run.workflow.rollback('count');
  expect(await run.counts('abc')).toEqual(['a 102 v2', 'b 101 v2', 'c 101 v2']);
});

it('lets the kept values go once a version has run for long enough, on enough records', async () => {
  const run = await running();
  await run.counts('a');
  await run.workflow.deploy('count', run.code('v2.ts'));
  anHourLater();
  await run.counts('a');
  expect(await run.workflow.rollback('count', { dryRun: true })).toMatchObject({ applied: false });
  await run.counts('a'.repeat(100));
  await until(async () => (await run.workflow.history()).some(({ action }) => action === 'probation'));
  await expect(run.workflow.rollback('count')).rejects.toThrow(`migrates 'total', and has no "revert"`);
  expect(await run.counts('a')).toEqual(['a 202 v2']);
});

it('restores broadcast state, and fires no timer of a state that only the withdrawn version had', async () => {
  const service = (
    version: number,
    migrate = '',
  ) => `import { defineService, keyedProcess, withBroadcast } from 'contraflow';
export default defineService({
  version: '${version}',
  key: (fix) => fix.vehicle,
  broadcast: { limit: { when: (fix) => 'limit' in fix, seed: () => 0, reduce: (sum, { limit }) => sum + limit } },
  pipeline: (fixes$) => fixes$.pipe(withBroadcast('limit', (fix, limit) => [fix, limit]), keyedProcess('seen', {
    onRecord([{ vehicle, at }, limit], context) {
      context.state = { vehicle };
      if (at) context.setTimer(at);
      context.emit({ limit });
    },
    onTimer: (context) => context.emit({ fired: context.state.vehicle }),
  })),
  ${migrate}
});`;
  const run = await project(oneService('{ type: http, time: t, lateness: 0s }'), {
    'count.ts': service(1),
    'v2.ts': service(2, 'migrate: { limit: (sum) => sum * 100, seen: (seen) => seen }'),
  });
  const t = Date.now() - 60_000;
  const send = (records: object[], at = t) => run.send(records.map((it) => ({ ...it, t: at }))).then(run.settled);
  await send([{ limit: 1 }, { vehicle: 'old', at: t + 1000 }]);
  await run.workflow.deploy('count', run.code('v2.ts'), { trial: false });
  await send([{ limit: 1 }, { vehicle: 'old' }, { vehicle: 'new', at: t + 1000 }]);
  await run.workflow.rollback('count');
  await send([{ vehicle: 'old' }], t + 2000);
  await until(() => readLines(run.folder).length > 4);
  await run.settled();
  expect(readLines(run.folder)).toEqual([{ limit: 1 }, { limit: 101 }, { limit: 101 }, { limit: 1 }, { fired: 'old' }]);
  expect(run.workflow.status().deadLetters).toBe(0);
});
