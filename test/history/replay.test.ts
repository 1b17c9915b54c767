import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { project } from '../changes/support.js';
import { readLines } from '../support/runtime.js';
import { until } from '../support/scratch.js';
import { counter } from '../support/services.js';
import { setRows, TABLE_FILES, tableWorkflow } from '../tables/rows-file.js';
import { between, CHAIN_FILES, chain, fixes, numbered, readAll, summed } from './support.js';

test('a version gets what its service got, through swaps upstream and a restart, and nothing changes', async () => {
  const doubled = counter(2, '', 'map((fix) => ({ ...fix, n: 2 * fix.n }))');
  const run = await project(JSON.stringify(chain()), { ...CHAIN_FILES, 'doubled.ts': doubled }, { workers: 1 });
  await run.send(fixes(10));
  const since = await between();
  await run.send(fixes(10, 10));
  await run.settled();
  await run.workflow.deploy('count', run.code('doubled.ts'), { trial: false });
  await run.send(fixes(10, 20));
  const until = await between();
  await run.restart();
  await run.send(fixes(10, 30));
  await run.settled();
  const input = numbered(fixes(40)).map((fix, at) => ({ ...fix, n: at < 20 ? fix.n : 2 * fix.n }));
  const { workflow } = run;
  const { revision } = workflow.status();

  const whole = await readAll(workflow.replay('sum', undefined, { since: '1h' }));
  expect(whole.values).toEqual(summed(input, 'vehicle'));
  expect(whole.summary).toMatchObject({ messages: 40, outputs: 40, deadLetters: 0, warnings: [] });
  const part = await readAll(workflow.replay('sum', run.code('by-route.ts'), { since, until, params: { scale: 3 } }));
  expect(part.values).toEqual(summed(input.slice(10, 30), 'route', 3));
  expect(part.summary).toMatchObject({ since, until, messages: 20 });

  const kept = await readAll(
    workflow.replay('sum', undefined, { since, keepState: true, diff: true, params: { scale: 0 } }),
  );
  const sums = {};
  summed(input.slice(0, 10), 'vehicle', 1, sums);
  const side = (only: string) => kept.records.filter((record) => record.only === only).map(({ value }) => value);
  expect(side('old')).toEqual(whole.values.slice(10));
  expect(side('new')).toEqual(summed(input.slice(10), 'vehicle', 0, sums));
  await expect(workflow.replay('sum', run.code('by-route.ts'), { since, keepState: true })).rejects.toThrow(
    /key of "sum"/,
  );

  const sql = { sql: 'SELECT route, count(*) AS fixes FROM "in" GROUP BY route ORDER BY route DESC' };
  expect((await readAll(workflow.sql(sql, { since }))).values).toEqual([
    { route: 'r1', fixes: 15 },
    { route: 'r0', fixes: 15 },
  ]);
  expect([workflow.status().revision, readLines(run.folder)]).toEqual([revision, whole.values]);
});

test('a diff has only what differs, and a retried dead letter counts once', async () => {
  const picky = (bad: number) =>
    counter(bad, '', `map((fix) => { if (fix.id === ${bad}) throw new Error('bad'); return fix; })`);
  const run = await project(
    JSON.stringify(chain()),
    { ...CHAIN_FILES, 'count.ts': picky(1), 'v2.ts': picky(2) },
    { workers: 1 },
  );
  await run.send([0, 1, 2].map((id) => ({ id, vehicle: `v${id}` })));
  await run.settled();
  await run.workflow.deploy('count', run.code('v2.ts'), { trial: false });
  await run.workflow.retryDeadLetters();
  await run.settled();
  run.save('v3.ts', picky(2).replace('fix.id === 2', 'fix.id === 0'));
  const { records, summary } = await readAll(
    run.workflow.replay('count', run.code('v3.ts'), { since: '1h', diff: true }),
  );
  expect(records.map(({ only, value }) => [only, value.id, value.n])).toEqual([
    ['old', 0, 1],
    ['new', 2, 1],
  ]);
  expect(summary).toMatchObject({ same: 1, onlyOld: 1, onlyNew: 1, causes: [{ error: 'bad', count: 1 }] });
  // Downstream, the retry is what really came.
  expect((await readAll(run.workflow.replay('sum', undefined, { since: '1h' }))).values).toEqual(readLines(run.folder));
});

test('tables give the rows that they had then, and code that reaches outside runs only when that is allowed', async () => {
  const files = { ...TABLE_FILES, 'vans.json': '[{ "id": 7, "plate": "A" }]' };
  const run = await project(JSON.stringify(tableWorkflow()), files, { workers: 1, tuning: { checkpointMs: 20 } });
  for (const [n, plate] of ['B', 'C', 'D'].entries()) {
    await run.send([{ vehicle: 7, n }]);
    await run.settled();
    const { version } = run.workflow.status().tables[0];
    setRows(run.folder, [{ id: 7, plate }]);
    await until(() => run.workflow.status().tables[0].version > version);
  }
  await until(() => readdirSync(join(run.folder, 'data/workflows/workflow/history/tables')).length > 0);
  const plates = async (service: string, options = {}, code = undefined) =>
    (await readAll(run.workflow.replay(service, code, { since: '1h', ...options }))).values.map(({ plate }) => plate);
  expect(await plates('named')).toEqual(['A', 'B', 'C']);
  await expect(plates('late')).rejects.toThrow(/"late" was not run over history, because it has `trial: false`/);
  expect(await plates('late', { allowOutside: true })).toEqual(['A', 'B', 'C']);

  const trace = join(run.folder, 'trace');
  const writing = `map((fix) => { writeFileSync(${JSON.stringify(trace)}, ''); return fix; })`;
  run.save('writer.ts', `import { writeFileSync } from 'node:fs';${counter(1, 'trial: true', writing)}`);
  await expect(plates('writer', { from: ['in'] }, run.code('writer.ts'))).rejects.toThrow(
    /writer.ts:\d+.*calls fs.writeFileSync/,
  );
  expect(existsSync(trace)).toBe(false);
});

test('windows close as they did, and a service joins once its input exists', async () => {
  const busy = `SELECT vehicle, window_start, count(*) AS fixes FROM TUMBLE(fixes, time, INTERVAL '1 second') GROUP BY vehicle, window_start`;
  const workflow = {
    sources: { fixes: { type: 'http', time: 'time', lateness: '0s', idleTimeout: '200ms' } },
    services: { busy: { sql: busy } },
    sinks: { out: { from: ['busy'], type: 'file', path: 'out.ndjson' } },
  };
  const run = await project(JSON.stringify(workflow), {}, { workers: 1 });
  const first = Math.floor(Date.now() / 1000) * 1000 - 4000;
  await run.send(
    [0, 100, 1100, 3000, 3500].map((ms) => ({ vehicle: 'a', time: first + ms })),
    'fixes',
  );
  await until(() => readLines(run.folder).length === 3);
  const expected = [0, 1000, 3000].map((ms, at) => ({ vehicle: 'a', window_start: first + ms, fixes: [2, 1, 2][at] }));
  expect((await readAll(run.workflow.replay('busy', undefined, { since: '1h' }))).values).toEqual(expected);

  await run.workflow.insert('count', run.code('count.ts'), { from: ['fixes'], trial: false });
  await run.send([{ vehicle: 'b', time: Date.now() }], 'fixes');
  const { values, summary } = await readAll(run.workflow.sql({ sql: 'SELECT vehicle, n FROM count' }, { since: '1h' }));
  expect(values).toEqual([{ vehicle: 'b', n: 1 }]);
  expect(summary.warnings).toEqual([expect.stringMatching(/nothing from before .* had no "count" until then/)]);
});

test("a service behind a branch gets that branch's state of the time", async () => {
  const waiting = counter(1, '', 'mapAsync(async (fix) => fix, { retry: { delay: 20 } })');
  const run = await project(
    JSON.stringify(chain({ history: '8s' })),
    { ...CHAIN_FILES, 'count.ts': waiting },
    { workers: 1 },
  );
  expect(run.workflow.status().branches).toHaveLength(1);
  await run.send(fixes(10));
  const index = join(run.folder, 'data/workflows/workflow/history/checkpoints.json');
  await until(() =>
    JSON.parse(readFileSync(index, 'utf8')).document.some(({ seq, completeAt }) => seq >= 10 && completeAt),
  );
  const since = await between();
  await run.send(fixes(10, 10));
  const { values } = await readAll(run.workflow.replay('sum', run.code('by-route.ts'), { since }));
  expect(values).toEqual(summed(numbered(fixes(20)).slice(10), 'route'));
});
