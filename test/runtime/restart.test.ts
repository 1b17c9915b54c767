import { appendFileSync, cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ndjson, readLines, runToEnd, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const seen = (folder: string) => readLines(folder).map(({ n, version }) => `${n}@${version}`);

async function sendOneAndStop(folder: string) {
  const { runtime, send } = await start(folder);
  await send([{ vehicle: 'a' }]);
  await runtime.stop();
}

test('a restart resumes with the state, the deployed version and the pool size', async () => {
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': counter(1), 'v2.ts': counter(2) });
  const first = await start(folder);
  await first.send([{ vehicle: 'a' }]);
  await first.settled();
  await first.workflow.deploy('count', { file: join(folder, 'v2.ts') });
  await first.workflow.scale('count', 3);
  await first.send([{ vehicle: 'a' }]);
  await first.runtime.stop();

  const second = await start(folder);
  await second.send([{ vehicle: 'a' }]);
  await second.settled();
  expect(seen(folder)).toEqual(['1@1', '2@2', '3@2']);
  expect(second.service('count')).toMatchObject({ version: '2', replicas: 3, in: 3, out: 3 });
});

test('a restart takes in edits to the file, and keeps running if they do not compile', async () => {
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': counter(1) });
  await sendOneAndStop(folder);
  writeFileSync(join(folder, 'count.ts'), counter(2));
  appendFileSync(join(folder, 'workflow.yaml'), '  raw: { from: [in], type: file, path: raw.ndjson }\n');
  await sendOneAndStop(folder);
  writeFileSync(join(folder, 'count.ts'), 'export default {');
  await sendOneAndStop(folder);
  expect(seen(folder)).toEqual(['1@1', '2@2', '3@2']);
  expect(readLines(folder, 'raw.ndjson')).toHaveLength(2);
});

test('replay from no checkpoint switches versions where the first run did, and repeats no output', async () => {
  const migrate = 'migrate: { total: (old, from) => ({ n: old.n + 100 * Number(from) }) }';
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': counter(1), 'v2.ts': counter(2, migrate) });
  const first = await start(folder, { tuning: { checkpointMs: Infinity } });
  await first.send([{ vehicle: 'a' }, { vehicle: 'a' }]);
  await first.settled();
  await first.workflow.deploy('count', { file: join(folder, 'v2.ts') });
  await first.send([{ vehicle: 'a' }]);
  await first.settled();
  // A copy taken while it runs is what a crash leaves.
  cpSync(join(folder, 'data'), join(folder, 'crashed'), {
    recursive: true,
    filter: (path) => !/\.sock$|lock/.test(path),
  });
  await first.runtime.stop();

  const second = await start(folder, { dataDir: join(folder, 'crashed') });
  await second.send([{ vehicle: 'a' }]);
  await second.settled();
  expect(seen(folder)).toEqual(['1@1', '2@1', '103@2', '104@2']);
});

test('a finished file is not read twice, and is read on when it has grown', async () => {
  const folder = scratch({
    'workflow.yaml': oneService('{ type: file, path: in.ndjson }'),
    'count.ts': counter(1),
    'in.ndjson': ndjson([{ vehicle: 'a' }]),
  });
  await runToEnd(folder);
  await runToEnd(folder);
  appendFileSync(join(folder, 'in.ndjson'), ndjson([{ vehicle: 'a' }]));
  await runToEnd(folder);
  expect(seen(folder)).toEqual(['1@1', '2@1']);
});

test('state of every plain kind, under any key, survives a move between workers and a restart', async () => {
  const keeper = `import { defineService, keyedScan } from 'contraflow';
    import { inspect } from 'node:util';
    import { map } from 'rxjs';
    const seed = () => ({ n: 0, set: new Set([1]), map: new Map([['k', [undefined]]]), at: new Date(5), big: 2n ** 70n, bytes: new Uint8Array([1]), odd: JSON.parse('{"__proto__":1}') });
    export default defineService({
      key: (r) => r.vehicle,
      pipeline: (in$) => in$.pipe(
        keyedScan('all', (all) => ({ ...all, n: all.n + 1 }), seed),
        map((all) => ({ n: all.n, same: inspect({ ...all, n: 0 }) === inspect(seed()) })),
      ),
    });`;
  const fixes = ['__proto__', '', 'ö😀', '\ud800', 'x'.repeat(3000), ...'abcdefgh'].map((vehicle) => ({ vehicle }));
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': keeper });
  const first = await start(folder);
  await first.send(fixes);
  await first.settled();
  await first.workflow.scale('count', 4);
  expect(new Set(first.service('count')?.placement).size).toBe(2);
  await first.send(fixes);
  await first.runtime.stop();
  const second = await start(folder);
  await second.send(fixes);
  await second.settled();
  expect(readLines(folder)).toEqual([1, 2, 3].flatMap((n) => fixes.map(() => ({ n, same: true }))));
});

test('several workflows share a process and nothing else', async () => {
  const other = oneService().replace('out.ndjson', 'other.ndjson');
  const folder = scratch({ 'workflow.yaml': oneService(), 'other.yaml': other, 'count.ts': counter(1) });
  const { runtime, send } = await start(folder, {
    workflows: ['workflow.yaml', 'other.yaml'].map((name) => join(folder, name)),
  });
  expect(() => runtime.workflow()).toThrow(/--workflow/);
  await send([{ vehicle: 'a' }, { vehicle: 'a' }]);
  await runtime.workflow('other').ingest('in', [{ payload: '{"vehicle":"a"}' }]);
  await runtime.stop();
  expect(seen(folder)).toEqual(['1@1', '2@1']);
  expect(readFileSync(join(folder, 'other.ndjson'), 'utf8')).toBe('{"vehicle":"a","n":1,"version":"1"}\n');
});

test('a project that is moved keeps its deployed version and its place in its files', async () => {
  const workflow = oneService()
    .replace('sources:', 'sources:\n  old: { type: file, path: in.ndjson }')
    .replace('[in]', '[in, old]');
  const files = {
    'workflow.yaml': workflow,
    'count.ts': counter(1),
    'v2.ts': counter(2),
    'in.ndjson': ndjson([{ vehicle: 'a' }]),
  };
  const folder = scratch(files);
  const first = await start(folder);
  await until(() => seen(folder).length === 1);
  await first.workflow.deploy('count', { file: join(folder, 'v2.ts') });
  await first.runtime.stop();
  const moved = scratch();
  cpSync(folder, moved, { recursive: true });
  await sendOneAndStop(moved);
  expect(seen(moved)).toEqual(['1@1', '2@2']);
});
