import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { checkWorkflow } from '../../src/app/check-workflow.js';
import type { StoredPlan } from '../../src/runtime/executor/plan-log.js';
import { DocumentFolder } from '../../src/storage/documents.js';
import { workflowPath } from '../../src/storage/layout.js';
import type { Logger } from '../../src/telemetry/logger.js';
import { ndjson, readLines, runToEnd, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { oneService } from '../support/services.js';
import { KEY, service } from './examples.js';

const COUNT = 'scan((n) => n + 1, 0)';
const SHOW = 'map((n) => ({ n }))';
const counting = service(`${COUNT}, ${SHOW}`, KEY);
const keyless = service(`${COUNT}, ${SHOW}`);
const stateless = service('map(() => ({ n: 0 }))');
const van = { vehicle: 'van-1' };

function recordingLog() {
  const lines: unknown[] = [];
  const note = (...line: unknown[]) => void lines.push(line);
  const log: Logger = { debug() {}, info: note, warn: note, error: note, child: () => log };
  return { log, text: () => JSON.stringify(lines) };
}

async function running(first: string, settings = '') {
  const folder = scratch({ 'workflow.yaml': oneService(undefined, settings), 'count.ts': first });
  const run = await start(folder);
  const deploy = (code: string, options = {}) => {
    writeFileSync(join(folder, 'next.ts'), code);
    return run.workflow.deploy('count', { file: join(folder, 'next.ts') }, options);
  };
  const next = async () => {
    await run.send([van]);
    await run.settled();
    return readLines(folder).at(-1)?.n;
  };
  return { ...run, folder, deploy, next };
}

test('a service that remembers and has no key gets one replica, and its state needs no key', async () => {
  const run = await running(keyless, ', replicas: 4');
  expect([await run.next(), await run.next()]).toEqual([1, 2]);
  expect(run.service('count').replicas).toBe(1);
  await expect(run.workflow.scale('count', 2)).rejects.toThrow('is one subscription and runs as one replica');
  expect((await run.workflow.state('count')).states).toEqual({ 'scan#1': { value: 2, timers: [] } });
  await expect(run.workflow.state('count', 'van-1')).rejects.toThrow('Leave the key out');
  const { services, warnings } = await checkWorkflow(join(run.folder, 'workflow.yaml'));
  expect(services).toEqual([{ name: 'count', version: '1', keyed: false, sole: true }]);
  expect(warnings).toContainEqual(expect.objectContaining({ message: expect.stringContaining('"replicas" says') }));
});

test('a swap to or from one subscription needs a reset only if it loses state, and can be rolled back', async () => {
  const run = await running(stateless, ', replicas: 2');
  expect((await run.deploy(keyless)).effects).toEqual(
    expect.arrayContaining(["count: state 'scan#1': starts empty", 'count: goes from 2 to 1 replica']),
  );
  expect([await run.next(), await run.next()]).toEqual([1, 2]);
  await expect(run.deploy(stateless)).rejects.toThrow(`"count" drops the state of 'scan#1'`);
  await expect(run.deploy(counting)).rejects.toThrow(`has a key, so it drops the state of 'scan#1'`);
  await run.deploy(counting, { resetState: true });
  expect([await run.next(), run.service('count').replicas]).toEqual([1, 2]);
  await expect(run.workflow.state('count')).rejects.toThrow('Give a key');
  await expect(run.deploy(keyless)).rejects.toThrow('has no key, so it drops');
  await run.workflow.rollback('count');
  expect([await run.next(), run.service('count').replicas]).toEqual([1, 1]);
});

test('a dry run lists what is kept, starts empty and is dropped; only a reset or a rollback drops it', async () => {
  const run = await running(service(`pairwise(), ${COUNT}, ${SHOW}`, KEY));
  await run.next();
  expect(await run.next()).toBe(1);
  const other = service(`${COUNT}, take(9), ${SHOW}`, KEY);
  const dry = await run.deploy(other, { dryRun: true });
  expect(dry.effects.slice(2)).toEqual([
    "count: state 'scan#1': kept",
    "count: state 'take#1': starts empty",
    "count: state 'pairwise#1': dropped",
  ]);
  expect(dry.warnings).toContainEqual({
    message: `the new version of "count" drops the state of 'pairwise#1'`,
    hint: expect.stringContaining('refused without --reset-state'),
  });
  await expect(run.deploy(other)).rejects.toMatchObject({ code: 'CHANGE_REFUSED' });

  const { warnings } = await run.deploy(service(`pairwise(), ${COUNT}, ${COUNT}, ${SHOW}`, KEY));
  expect(warnings).toContainEqual({
    message: expect.stringContaining('unnamed scan operators in "count" goes from 1 to 2'),
    hint: expect.stringContaining("named('total', scan(...))"),
  });
  await run.workflow.rollback('count');
  expect(await run.next()).toBe(2);
  await run.deploy(other, { resetState: true });
  expect(await run.next()).toBe(1);
});

test.each(['', 'take(9),'])('a named scan and a keyedScan take over from each other, after "%s"', async (before) => {
  const ours = service(`${before} keyedScan('total', (n) => n + 1, () => 0), ${SHOW}`, KEY);
  const run = await running(ours);
  expect(await run.next()).toBe(1);
  await run.deploy(service(`${before} named('total', ${COUNT}), ${SHOW}`, KEY));
  expect(await run.next()).toBe(2);
  await run.deploy(ours);
  expect(await run.next()).toBe(3);
});

test('state says that a subscription has completed, and when a key is forgotten', async () => {
  const run = await running(service('take(1)', `${KEY} ttl: '1h',`));
  await run.next();
  const state = { service: 'count', key: 'van-1', states: {}, completed: true, expires: expect.any(Number) };
  expect(await run.workflow.state('count', 'van-1')).toEqual(state);
});

test('an edit that would drop state leaves the stored plan running after a restart', async () => {
  const { folder, next, runtime } = await running(counting);
  await next();
  await runtime.stop();
  writeFileSync(join(folder, 'count.ts'), service('map(() => ({ n: 0 }))', KEY));
  const { log, text } = recordingLog();
  const run = await start(folder, { log });
  await run.send([van]);
  await run.settled();
  expect(readLines(folder)).toEqual([{ n: 1 }, { n: 2 }]);
  expect(text()).toMatch(/drops the state of 'scan#1'.*--reset-state.*the stored plan runs instead/);
});

test('between two runs over a file, such an edit runs, with a warning', async () => {
  const workflow = oneService('{ type: file, path: in.ndjson, time: time }');
  const fixes = [1, 2].map((day) => ({ ...van, time: Date.UTC(2024, 0, day) }));
  const folder = scratch({ 'workflow.yaml': workflow, 'count.ts': counting, 'in.ndjson': ndjson(fixes.slice(0, 1)) });
  await runToEnd(folder);
  writeFileSync(join(folder, 'count.ts'), stateless);
  writeFileSync(join(folder, 'in.ndjson'), ndjson(fixes));
  const { log, text } = recordingLog();
  await runToEnd(folder, { log });
  expect(readLines(folder)).toEqual([{ n: 1 }, { n: 0 }]);
  expect(text()).toContain("drops the state of 'scan#1'");
});

test.each([
  ['no key is swapped, and then keeps its state', keyless, true],
  ['a key is not swapped', counting, false],
])('in a plan of the release, a service that now remembers and has %s', async (_, code, isSwapped) => {
  const { folder, runtime } = await running(code);
  await runtime.stop();
  const documents = await DocumentFolder.open(join(workflowPath(join(folder, 'data'), 'workflow'), 'plans'));
  const newest = async () =>
    (await documents.names())
      .filter((name) => /^\d+$/.test(name))
      .sort()
      .at(-1);
  const stored = async () => documents.get<StoredPlan>(await newest());
  const released = await stored();
  const { operators: _operators, sole, ...rest } = released.plan.deployments.count;
  released.plan.deployments.count = { ...rest, keyed: !sole, states: [] };
  await documents.put(await newest(), released);

  for (let starts = 0; starts < 2; starts++) {
    const run = await start(folder);
    await run.send([van, van]);
    await run.settled();
    await run.runtime.stop();
  }
  expect(readLines(folder)).toEqual([1, 2, 3, 4].map((n) => ({ n })));
  const { revision, deployments } = (await stored()).plan;
  expect(revision).toBe(2);
  expect(deployments.count).toMatchObject({ keyed: true, operators: ['scan#1'], codeRevision: isSwapped ? 2 : 1 });
});

test('a service that starts from a timer is told what to read', async () => {
  const folder = scratch({ 'workflow.yaml': oneService().replace('from: [in], ', ''), 'count.ts': keyless });
  await expect(checkWorkflow(join(folder, 'workflow.yaml'))).rejects.toThrow(/from is missing\n.*starts from a timer/);
});

const PER_GROUP = `groupBy(() => 'all'), mergeMap((g$) => g$.pipe(${COUNT}, map((n) => ({ n: g$.key + n }))))`;

test.each([
  ['a lookup', `mergeMap(async (fix) => fix), ${PER_GROUP}`],
  ['a list', `mergeMap((fix) => [fix]), ${PER_GROUP}`],
  ['a lookup and an edit', `mergeMap(async (fix) => fix), ${PER_GROUP.replace('g$.key + n', 'String(g$.key) + n')}`],
])('an operator keeps its state when %s of its kind comes before it', async (_, steps) => {
  const run = await running(service(PER_GROUP, KEY));
  expect(await run.next()).toBe('all1');
  await run.deploy(service(steps, KEY), { trial: false });
  expect(await run.next()).toBe('all2');
  await run.runtime.stop();
  const again = await start(run.folder);
  await again.send([van]);
  await again.workflow.rollback('count');
  await again.send([van]);
  await again.settled();
  expect(readLines(run.folder).map(({ n }) => n)).toEqual(['all1', 'all2', 'all3', 'all4']);
});

test('a migration that names only the kind of an operator is refused', async () => {
  const run = await running(counting);
  const typo = service(`${COUNT}, ${SHOW}`, `${KEY} version: 2, migrate: { scan: (n) => n * 10 },`);
  await expect(run.deploy(typo)).rejects.toThrow(/no state 'scan' to migrate.*'scan#1'/s);
});

test('a subscription by hand is refused with its line, and works in an untracked service', async () => {
  const code = (settings: string) => `import { map } from 'rxjs';
    export default { ${settings} pipeline: (fixes$) => {
      let n = 0;
      fixes$.subscribe(() => n++);
      return fixes$.pipe(map(() => ({ n })));
    } };`;
  const run = await running(code('untracked: true,'), ', replicas: 1');
  expect([await run.next(), await run.next()]).toEqual([1, 2]);
  await expect(run.deploy(code(''), { trial: false })).rejects.toThrow(/next\.ts:4.*subscribed to by hand/s);
});
