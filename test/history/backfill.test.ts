import { join } from 'node:path';
import { expect, test } from 'vitest';
import { project } from '../changes/support.js';
import { parseLines, readRecords, spawnCli, startRun } from '../support/cli.js';
import { readLines } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { counter } from '../support/services.js';
import { between, CHAIN_FILES, chain, fixes, numbered, readAll, summed, summer } from './support.js';

/** Sends fixes until the work is done, and gives how many have been sent in all. */
async function feeding(send: (records: unknown[]) => Promise<void>, sent: number, work: Promise<unknown>) {
  let isDone = false;
  const done = work.finally(() => {
    isDone = true;
  });
  for (; !isDone; sent += 5) await send(fixes(5, sent));
  await done;
  await send(fixes(5, sent));
  return sent + 5;
}

test('a version with another key takes over at one entry, as if it had run since then', async () => {
  const run = await project(JSON.stringify(chain()), CHAIN_FILES);
  await run.send(fixes(100));
  const since = await between();
  await run.send(fixes(3000, 100));
  const dry = await run.workflow.deploy('sum', run.code('by-route.ts'), { since, dryRun: true, trial: false });
  expect([dry.applied, dry.summary]).toEqual([false, ['service sum: version 1 -> 2; state built from history']]);

  const deploy = run.workflow.deploy('sum', run.code('by-route.ts'), { since });
  let sent = await feeding(run.send, 3100, deploy);
  await run.restart();
  sent = await feeding(run.send, sent, run.workflow.scale('sum', 2));
  await run.settled();
  const [input, { backfill }] = [numbered(fixes(sent)), await deploy];
  const switched = 100 + backfill.messages;
  expect(readLines(run.folder)).toEqual([
    ...summed(input.slice(0, switched), 'vehicle'),
    ...summed(input.slice(100), 'route').slice(switched - 100),
  ]);
  // What follows it can be replayed across the takeover.
  const all = await readAll(run.workflow.sql({ sql: 'SELECT * FROM sum' }, { since: '1h' }));
  expect(all.values).toEqual(readLines(run.folder));
});

test('past output follows what it corrects, through services with no state, and kept state can be rolled back', async () => {
  const workflow = chain();
  Object.assign(workflow.services, {
    shown: { sql: 'SELECT vehicle, sum AS total FROM sum' },
    most: { from: ['sum'], module: './count.ts' },
  });
  workflow.sinks.out.from = ['shown'];
  const run = await project(JSON.stringify(workflow), CHAIN_FILES, { workers: 1 });
  await run.send(fixes(30));
  const since = await between();
  await run.send(fixes(30, 30));
  const options = { since, params: { scale: 10 }, emitPast: true, trial: false };
  const deploy = run.workflow.deploy('sum', undefined, options);
  const sent = await feeding(run.send, 60, deploy);
  await run.settled();
  expect((await deploy).warnings.map(({ message }) => message)).toEqual(['past output does not reach most']);

  const [input, sums] = [numbered(fixes(sent)), {}];
  const shown = (records) => records.map(({ vehicle, sum }) => ({ vehicle, total: sum }));
  const corrected = shown([
    ...summed(input.slice(0, 30), 'vehicle', 1, sums),
    ...summed(input.slice(30), 'vehicle', 10, sums),
  ]);
  const old = shown(summed(input.slice(0, 30 + (await deploy).backfill.messages), 'vehicle'));
  const out = readLines(run.folder);
  expect(out.map((it) => JSON.stringify(it)).sort()).toEqual(
    [...old, ...corrected.slice(30)].map((it) => JSON.stringify(it)).sort(),
  );
  expect(out.slice(-3)).toEqual(corrected.slice(-3));
  expect(run.service('most').in).toBe(sent);
  expect((await run.workflow.history()).map(({ action }) => action)).toEqual(
    expect.arrayContaining(['backfill', 'deploy']),
  );

  await run.workflow.rollback('sum');
  await run.send(fixes(1, sent));
  await run.settled();
  expect(readLines(run.folder).at(-1)).toEqual(
    shown(summed(numbered(fixes(sent + 1)).slice(-1), 'vehicle', 1, sums))[0],
  );
});

test('from the command line, a cancel or a kill leaves the old version, and a kill after the takeover loses nothing', async () => {
  const slow = `import { existsSync } from 'node:fs';${summer('route', 2)
    .replace(
      'fixes$.pipe(',
      `fixes$.pipe(mapAsync(async (fix) => { while (existsSync('hold')) await new Promise((go) => setTimeout(go, 10)); return fix; }),`,
    )
    .replace('keyedScan }', 'keyedScan, mapAsync }')}`;
  const cwd = scratch({
    'w.json': JSON.stringify(chain()),
    'count.ts': counter(1),
    ...CHAIN_FILES,
    'slow.ts': slow,
    hold: '',
  });
  const start = () => startRun([join(cwd, 'w.json')], { args: ['--workers', '1'] });
  let run = await start();
  await run.ingest('w', 'in', fixes(50));
  const backfills = async () => (await run.status()).workflows[0].backfills;
  const begin = async () => {
    const deploy = spawnCli(['deploy', 'sum', 'slow.ts', '--since', '1h', '--allow-outside', '--no-trial'], { cwd });
    await deploy.waitFor(backfills);
    return deploy;
  };
  expect((await (await begin()).stop('SIGINT')).stderr).toMatch(/Cancelled/);
  await run.waitFor(async () => !(await backfills()));
  const deploy = await begin();
  await run.kill();
  expect((await deploy.exited).code).toBe(1);

  run = await start();
  const { services, storage } = (await run.status()).workflows[0];
  expect([services[1].version, storage.history.whole]).toEqual(['1', true]);
  const inserted = await run.cli(['insert', 'routes', 'by-route.ts', '--from', 'count', '--since', '1h', '--no-trial']);
  expect(inserted.stdout).toMatch(/with state from history[\s\S]*run over 50 messages/);
  await run.ingest('w', 'in', fixes(2, 50));
  await run.kill();

  run = await start();
  await run.waitFor(() => readRecords(join(cwd, 'out.ndjson')).length === 52);
  const input = numbered(fixes(52));
  const state = await (await run.request('/api/v1/services/routes/state?key=r1')).text();
  expect(state).toContain(JSON.stringify(summed(input, 'route').at(-1)));
  const diff = await run.cli(['replay', 'sum', '--since', '1h', '--params', '{"scale": 2}', '--diff']);
  expect(parseLines(diff.stdout).slice(0, 2)).toEqual([
    { only: 'old', time: expect.any(Number), value: { vehicle: 'v0', sum: 1 } },
    { only: 'new', time: expect.any(Number), value: { vehicle: 'v0', sum: 2 } },
  ]);
  expect(diff.stderr).toMatch(/Replayed 52 messages .* 0 records the same, 52 only from the live version/);
});

test('the state of a time can be kept after the same code has rebuilt it, and a new key warns of partial output', async () => {
  const run = await project(JSON.stringify(chain()), CHAIN_FILES, { workers: 1 });
  await run.send(fixes(10));
  const since = await between();
  await run.send(fixes(10, 10));
  await run.workflow.deploy('sum', undefined, { since, trial: false });
  await run.workflow.deploy('sum', undefined, { since, keepState: true, trial: false });
  await run.send(fixes(10, 20));
  await run.settled();
  expect(readLines(run.folder)).toEqual(summed(numbered(fixes(30)), 'vehicle'));
  const options = { since, emitPast: true, dryRun: true, trial: false };
  const { warnings } = await run.workflow.deploy('sum', run.code('by-route.ts'), options);
  expect(warnings.map(({ message }) => message)).toEqual([expect.stringMatching(/starts with no state/)]);
});
