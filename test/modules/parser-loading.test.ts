import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { cli } from '../support/cli.js';
import { scratch } from '../support/scratch.js';

const PLANNER = /^\/\/ src\/sql\/plan\//m;

/** A hook of Node's lists the modules that a run imports. */
async function loadedBy(service: object) {
  const workflow = {
    sources: { fixes: { type: 'file', path: 'in.ndjson' } },
    services: { job: service },
    sinks: { out: { from: 'job', type: 'stdout' } },
  };
  const cwd = scratch({
    'workflow.yaml': JSON.stringify(workflow),
    'in.ndjson': '{"speed":3}\n',
    'job.ts': "import { defineService } from 'contraflow'; export default defineService({ pipeline: (all$) => all$ });",
    'hooks.mjs': `import { appendFileSync } from 'node:fs';
      export const load = (url, context, next) => (appendFileSync('loaded', url + '\\n'), next(url, context));`,
    'watch.mjs': "import { register } from 'node:module'; register('./hooks.mjs', import.meta.url);",
  });
  const env = { NODE_OPTIONS: '--import ./watch.mjs' };
  const { stdout, stderr } = await cli(['run', 'workflow.yaml', '--port=0', '--workers=1'], { cwd, env });
  expect(stdout, stderr).toBe('{"speed":3}\n');
  const urls = readFileSync(join(cwd, 'loaded'), 'utf8').split('\n');
  const own = urls.filter((url) => url.includes('/dist/chunks/'));
  return {
    parser: urls.some((url) => url.includes('libpg-query')),
    planner: own.some((url) => PLANNER.test(readFileSync(new URL(url), 'utf8'))),
  };
}

test('only a workflow that has a query loads the parser and the planner', async () => {
  expect(await loadedBy({ from: 'fixes', module: './job.ts' })).toEqual({ parser: false, planner: false });
  expect(await loadedBy({ sql: 'SELECT speed FROM fixes' })).toEqual({ parser: true, planner: true });
});

test('a worker has neither', () => {
  const worker = readFileSync(fileURLToPath(new URL('../../dist/worker.cjs', import.meta.url)), 'utf8');
  expect(worker).toContain('// src/sql/run/');
  expect([PLANNER.test(worker), worker.includes('libpg-query')]).toEqual([false, false]);
});
