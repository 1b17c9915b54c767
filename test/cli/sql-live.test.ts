import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { readAccess } from '../../src/api/access.js';
import { startRuntime } from '../../src/app/runtime.js';
import { parseLines, spawnCli, startRun } from '../support/cli.js';
import { scratch, until } from '../support/scratch.js';
import { fails, succeeds } from './fixtures.js';

function project() {
  const cwd = scratch({
    'fleet.yaml': `name: fleet
sources:
  fixes: { type: http, time: time, lateness: 0s, idleTimeout: 1s }
tables:
  vans: { type: file, path: ./vans.csv, key: id }
services:
  plated: { sql: "SELECT v.plate, f.route, count(*) AS n FROM fixes f JOIN vans v ON v.id = f.van GROUP BY 1, 2" }
  pairs: { sql: "SELECT van, route, count(*) AS n FROM fixes GROUP BY 1, 2" }
`,
    'vans.csv': 'id,plate\na,OLD\n',
    'own.ts': 'export const call = () => void fetch("http://127.0.0.1:1/");',
  });
  return { cwd, workflow: join(cwd, 'fleet.yaml') };
}

it('follows live records by the clock and the tables of the workflow, and changes nothing', async () => {
  const { cwd, workflow } = project();
  const run = await startRun([workflow]);
  const before = await succeeds(run, 'history', '--json');
  const follow = async (...args: string[]) => {
    const following = spawnCli(['sql', ...args], { cwd });
    await following.waitFor(() => following.output.stderr.includes('Following'));
    return following;
  };
  const [windows, reaching] = await Promise.all([
    follow(`SELECT v.plate, window_start, sum(speed) AS total FROM TUMBLE(fixes, time, INTERVAL '1 second') f
      JOIN vans v ON v.id = f.van GROUP BY 1, 2`),
    follow('SELECT call() FROM fixes', '--functions', 'own.ts'),
  ]);
  const start = Math.floor(Date.now() / 1000) * 1000 - 5000;
  const send = (...fixes) =>
    run.ingest(
      'fleet',
      'fixes',
      fixes.map(([ms, speed]) => ({ van: 'a', route: 1, time: start + ms, speed })),
    );
  await send([100, 1], [200, 'fast'], [900, 2], [1100, 4]);
  // Nothing follows the last record, so the source's silence closes its window.
  await windows.waitFor(() => parseLines(windows.output.stdout).length === 2);
  writeFileSync(join(cwd, 'vans.csv'), 'id,plate\na,NEW\n');
  await run.waitFor(async () => (await run.status()).workflows[0].tables?.[0].version === 2);
  await send([9100, 8], [10_100, 0]);
  await windows.waitFor(() => parseLines(windows.output.stdout).length >= 3);
  const { code, stdout, stderr } = await windows.stop('SIGINT');
  expect(parseLines(stdout).slice(0, 3)).toEqual([
    { plate: 'OLD', window_start: start, total: 3 },
    { plate: 'OLD', window_start: start + 1000, total: 4 },
    { plate: 'NEW', window_start: start + 9000, total: 8 },
  ]);
  expect(code).toBe(0);
  expect(stderr).toMatch(/1 record failed at query:1:\d+: .*"fast"/);
  expect(await reaching.exited).toMatchObject({ code: 1, stderr: expect.stringMatching(/own\.ts:1.*calls fetch/) });

  expect(await succeeds(run, 'history', '--json')).toBe(before);
  expect((await run.status()).workflows[0]).toMatchObject({ revision: 1, deadLetters: 0 });
  expect(await fails(run, 'state', 'pairs', 'a')).toContain('["route","van"]');
  expect(await succeeds(run, 'state', 'pairs', '["1","a"]')).toContain('"count(*)": 6');
  const read = readAccess(run.dataDir).readToken;
  const asReader = {
    method: 'POST',
    body: '{"sql":"SELECT * FROM fixes"}',
    headers: { authorization: `Bearer ${read}` },
  };
  expect((await run.request('/api/v1/sql', asReader)).status).toBe(403);
});

it('bounds the queries, counts what a stalled reader misses, and ends one whose input goes', async () => {
  const { cwd, workflow: file } = project();
  const runtime = await startRuntime({ workflows: [file], dataDir: join(cwd, 'data'), workers: 1 });
  onTestFinished(() => runtime.stop());
  const workflow = runtime.workflow();
  const hops = "SELECT window_start FROM HOP(fixes, time, INTERVAL '1 second', INTERVAL '100 seconds')";
  const asked = [
    hops,
    'SELECT * FROM pairs',
    'SELECT van FROM fixes',
    'SELECT van FROM fixes',
    'SELECT van FROM fixes',
  ];
  const started = asked.map((sql) => workflow.sql({ sql }));
  await expect(started.pop()).rejects.toThrow('4 queries follow this workflow already');
  const [stalled, orphan, ...others] = await Promise.all(started);
  for (const query of others) query.stop();

  const payload = JSON.stringify({ van: 'a', route: 1, time: Date.now() });
  await workflow.ingest('fixes', Array(1100).fill({ payload }));
  await until(() => workflow.status().services[1].in === 1100);
  await workflow.remove('pairs');
  await expect(async () => {
    for await (const _ of orphan);
  }).rejects.toThrow('has removed "pairs"');

  let [rows, missed] = [0, 0];
  for await (const { records, findings } of stalled) {
    rows += records.length;
    missed = findings?.missed ?? missed;
    if (rows + missed >= 110_000) break;
  }
  expect(rows + missed).toBe(110_000);
  (await workflow.sql({ sql: hops })).stop();
});
