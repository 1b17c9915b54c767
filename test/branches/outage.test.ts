import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { metricsOf, prometheusText } from '../../src/api/metrics.js';
import { statusLines } from '../../src/cli/status-text.js';
import { restoreBackup } from '../../src/storage/backup.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { project } from '../changes/support.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { expectedSlow, FILES, fixes, outage, WORKFLOW } from './support.js';

async function fleet(more = {}, options = {}) {
  const run = await project(JSON.stringify({ ...WORKFLOW, ...more }), FILES, options);
  const lines = (name: string) => readLines(run.folder, `${name}.ndjson`);
  return Object.assign(run, {
    lines,
    /** Until the sibling has them. */
    async pass(from: number, to: number) {
      await run.send(fixes(run.folder, from, to));
      await until(() => lines('fast').length === to);
    },
    branch: () => run.workflow.status().branches[0],
  });
}

test('an outage holds up only its branch, which is named with its lag and cause, and then loses nothing', async () => {
  const logged = [];
  const note = (fields, message) => logged.push({ ...fields, message });
  const log = { ...silentLogger, warn: note, info: note, child: () => log };
  const run = await fleet({}, { log });
  await run.pass(0, 100);
  await run.settled();
  expect(statusLines(run.workflow.status())).toContain('branch named (with count, tens, slow, windows): keeps up');

  const end = outage(run.folder);
  for (let from = 100; from < 600; from += 100) await run.pass(from, from + 100);
  await until(() => run.branch().cause === 'failing-calls');
  const status = run.workflow.status();
  expect(run.lines('slow')).toHaveLength(100);
  expect(status).toMatchObject({ backlog: 500, deadLetters: 0, ready: true });
  expect(run.branch()).toMatchObject({ name: 'named', backlog: 500 });
  expect(run.branch().lagMs).toBeGreaterThanOrEqual(3000);
  expect(run.branch().problem).toMatch(/^named has tried a call \d+ times in [\d.]+ s: connect ECONNREFUSED$/);
  expect(run.service('named').pending).toBe(500);
  expect(run.service('alerts').pending).toBe(0);
  expect(statusLines(status).join('\n')).toMatch(
    /branch named .*: [\d.]+ s behind, 500 records waiting: named has tried/,
  );
  const metrics = prometheusText(metricsOf([status]));
  expect(metrics).toContain('contraflow_branch_backlog{workflow="workflow",branch="named"} 500');
  expect(metrics).toContain('contraflow_branch_behind{workflow="workflow",branch="named",cause="failing-calls"} 1');
  await until(() => logged.some(({ branch, problem }) => branch === 'named' && /ECONNREFUSED/.test(problem)));

  end();
  await run.settled();
  expect(run.lines('slow')).toEqual(expectedSlow(600));
  // The last window of each van is still open.
  await until(() => run.lines('windows').length === 5 * 59);
  expect(new Set(run.lines('windows').map(({ value }) => value))).toEqual(new Set([2]));
  await until(() => logged.some(({ message }) => message === 'The branch has caught up'));
});

test('changes take effect where they were made, as if the branch had kept up, through a restart too', async () => {
  const run = await fleet();
  const end = outage(run.folder);
  await run.pass(0, 50);
  await run.workflow.deploy('alerts', run.code('count-2.ts'));
  await run.pass(50, 100);
  const { effects } = await run.workflow.deploy('count', run.code('count-2.ts'));
  expect(effects.at(-1)).toMatch(/^named: its branch is .* behind, and takes the change when it gets there$/);
  await run.workflow.scale('count', 3);
  await run.pass(100, 150);
  await run.workflow.remove('tens', { subtree: true });
  await run.pass(150, 200);
  expect(run.lines('fast').map(({ version }) => version)).toEqual([...Array(50).fill('1'), ...Array(150).fill('2')]);
  expect(run.branch().revision).toBe(1);

  const backup = join(run.folder, 'backup');
  await run.workflow.backup(backup);
  await run.restart(end);
  await run.settled();
  const expected = expectedSlow(200, (at) => [1, at < 100 ? 1 : 2]);
  expect(run.lines('slow')).toEqual(expected);
  await until(() => run.lines('windows').reduce((sum, { value }) => sum + value, 0) === 150);
  expect((await run.workflow.state('count', 'v0')).states.total).toMatchObject({ value: { n: 40 } });

  const copy = scratch({ ...FILES, 'workflow.yaml': JSON.stringify(WORKFLOW) });
  await restoreBackup(backup, { dataDir: join(copy, 'data') });
  await (await start(copy)).settled();
  expect(readLines(copy, 'slow.ndjson')).toEqual(expected);
});

test('a version that mends a stuck service takes over its backlog, and no record fails', async () => {
  const run = await fleet();
  await run.pass(0, 50);
  await run.settled();
  outage(run.folder);
  await run.pass(50, 300);
  const { effects } = await run.workflow.deploy('named', run.code('named-2.ts'));
  expect(effects.join('\n')).not.toContain('when it gets there');
  await run.pass(300, 350);
  await run.settled();
  expect(run.lines('slow')).toEqual(expectedSlow(350, (at) => [at < 50 ? 1 : 2, 1]));
  expect(run.workflow.status().deadLetters).toBe(0);
});

test('a broken version that takes over a backlog is rolled back before it has spent it', async () => {
  const run = await fleet();
  const end = outage(run.folder);
  await run.pass(0, 5000);
  run.save(
    'broken.ts',
    FILES['named-2.ts'].replace('if (fix.bad', 'await new Promise((go) => setTimeout(go, 5)); if (true'),
  );
  await run.workflow.deploy('named', run.code('broken.ts'));
  await until(async () => (await run.workflow.history()).some(({ action }) => action === 'auto-rollback'));
  end();
  await run.settled();
  const { deadLetters } = run.workflow.status();
  expect(deadLetters).toBeLessThan(2500);
  expect(run.lines('slow').length + deadLetters).toBe(5000);
});

test('a broken version that takes over fails no record that was delivered, and costs no state', async () => {
  const run = await fleet({}, { tuning: { checkpointMs: 600_000 } });
  await run.pass(0, 6);
  await run.settled();
  const end = outage(run.folder);
  await run.pass(6, 100);
  run.save('broken.ts', FILES['named-2.ts'].replace('if (fix.bad', 'if (true'));
  await run.workflow.deploy('named', run.code('broken.ts'));
  const rollback = await until(async () =>
    (await run.workflow.history()).find(({ action }) => action === 'auto-rollback'),
  );
  expect(rollback.reason).toMatch(/version 2 failed on records that the version before it had handled.*no such van/);
  end();
  await run.settled();
  expect(run.lines('slow')).toEqual(expectedSlow(100));
  expect(await run.workflow.deadLetters()).toEqual({ total: 0, letters: [] });
});

test('a version that is rolled back while its branch is stuck never runs', async () => {
  const run = await fleet();
  const end = outage(run.folder);
  await run.pass(0, 20);
  await run.workflow.deploy('count', run.code('count-2.ts'));
  await run.pass(20, 40);
  await run.workflow.rollback('count');
  end();
  await run.settled();
  expect(run.lines('slow')).toEqual(expectedSlow(40));
});

test('removing a stuck service warns of its records, and after a replay makes no letter of a delivered one', async () => {
  const run = await fleet({}, { tuning: { checkpointMs: 600_000 } });
  await run.pass(0, 10);
  await run.settled();
  outage(run.folder);
  await run.pass(10, 30);
  await run.restart();
  await until(() => run.branch().cause === 'failing-calls');
  const { warnings } = await run.workflow.remove('named', { subtree: true });
  expect(warnings).toMatchObject([{ message: expect.stringMatching(/^about \d+ records wait for "named"/) }]);
  await until(() => run.workflow.status().branches === undefined);
  const { letters } = await run.workflow.deadLetters({ limit: 100 });
  expect(letters.map(({ record }) => record.at).sort()).toEqual(fixes('', 10, 30).map(({ at }) => at));
});

test('services move into a branch with their state, and a removed branch leaves no log', async () => {
  const { named, tens, ...services } = WORKFLOW.services;
  const { windows, ...sinks } = WORKFLOW.sinks;
  const run = await fleet({ services: { ...services, count: { ...services.count, from: ['in'] } }, sinks });
  await run.pass(0, 50);
  expect(run.workflow.status().branches).toBeUndefined();
  const end = outage(run.folder);
  await run.workflow.insert('named', run.code('named.ts'), { from: ['in'], before: ['count'] });
  await run.pass(50, 100);
  expect(run.lines('slow')).toHaveLength(50);
  end();
  await run.settled();
  expect(run.lines('slow').map(({ n }) => n)).toEqual(expectedSlow(100).map(({ n }) => n));

  await run.workflow.remove('named', { subtree: true });
  await run.pass(100, 110);
  await run.restart();
  await run.pass(110, 120);
  await run.restart();
  const outboxes = () => readdirSync(join(run.folder, 'data/workflows/workflow/outboxes'));
  await until(() => !outboxes().some((name) => name.includes('branch')));
  expect(run.workflow.status().branches).toBeUndefined();
});

test('a dead letter of a branch is retried in that branch', async () => {
  const run = await fleet();
  const [first, second] = fixes(run.folder, 0, 2);
  await run.send([{ ...first, bad: true }, second]);
  await until(() => run.workflow.status().deadLetters === 1);
  writeFileSync(join(run.folder, 'mended'), '');
  expect(await run.workflow.retryDeadLetters()).toEqual({ retried: 1, left: [] });
  await until(() => run.lines('slow').length === 2);
  expect(run.lines('slow').map(({ vehicle }) => vehicle)).toEqual(['v1', 'v0']);
  expect(run.lines('fast')).toHaveLength(2);
});

test('only the budget of its log holds back the rest', async () => {
  const run = await fleet({ storage: { outbox: '1MB' } });
  const end = outage(run.folder);
  await run.send(fixes(run.folder, 0, 20_000));
  const full = 'the log of the branch "named" is at the budget of 1MB, so processing waits';
  await until(() => run.workflow.status().storage.problems.includes(full));
  expect(run.lines('fast').length).toBeLessThan(20_000);
  end();
  await run.settled();
  expect(run.lines('slow')).toEqual(expectedSlow(20_000));
  expect(run.lines('fast')).toHaveLength(20_000);
});

test('a service that computes too much becomes a branch, and rejoins once it is idle', async () => {
  const heavy = `import { defineService } from 'contraflow';
    import { map } from 'rxjs';
    const burn = (fix) => { for (const end = performance.now() + (fix.ms ?? 0); performance.now() < end; ); return fix; };
    export default defineService({ pipeline: (fixes$) => fixes$.pipe(map(burn)) });`;
  const services = { ...WORKFLOW.services, named: { from: ['in'], module: './heavy.ts', replicas: 1 } };
  const run = await project(
    JSON.stringify({ ...WORKFLOW, services }),
    { ...FILES, 'heavy.ts': heavy },
    { tuning: { speedUp: 200 } },
  );
  const lines = (name: string) => readLines(run.folder, `${name}.ndjson`);
  await run.send(fixes(run.folder, 0, 250).map((fix) => ({ ...fix, ms: 20 })));
  await until(() => lines('fast').length === 250);
  expect(run.workflow.status().branches).toMatchObject([{ name: 'named' }]);
  expect(lines('slow').length).toBeLessThan(250);
  await until(() => run.workflow.status().branches === undefined);
  await run.send(fixes(run.folder, 250, 260));
  await run.settled();
  expect(lines('slow').map(({ n }) => n)).toEqual(expectedSlow(260).map(({ n }) => n));
  const history = (await run.workflow.history()).filter(({ action }) => action === 'branch');
  expect(history.map(({ summary }) => summary)).toEqual([
    ['make the branch of named, count, tens, slow, windows'],
    ['end the branch of named, count, tens, slow, windows'],
  ]);
  expect(run.service('count').in).toBe(260);
});
