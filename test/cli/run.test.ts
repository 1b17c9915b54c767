import { readFileSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { cli, parseLines, startRun } from '../support/cli.js';
import { freePort } from '../support/scratch.js';
import { project } from './fixtures.js';

/** If something else holds the port already, that serves as well. */
async function occupy(port: number) {
  const server = createServer();
  await new Promise((done) => server.on('error', done).listen(port, '127.0.0.1', () => done(undefined)));
  onTestFinished(() => void server.close());
}

it('reads a file to its end beside a taken default port, flushes stdout and sums up on stderr', async () => {
  const rows = Array.from({ length: 20_000 }, (_, i) => JSON.stringify({ vehicle: `v${i % 10}` }));
  const { cwd } = project('{ type: file, path: in.ndjson }', { 'in.ndjson': `{broken\n${rows.join('\n')}\n` });
  await occupy(7117);
  const { code, stdout, stderr } = await cli(['run', 'fleet.yaml'], { cwd });
  expect(code, stderr).toBe(0);
  expect(parseLines(stdout)).toEqual(
    rows.map((_, i) => ({ vehicle: `v${i % 10}`, n: Math.floor(i / 10) + 1, version: 1 })),
  );
  expect(stderr).toMatch(/counter +service v1 +20,000 +20,000 +0/);
  expect(stderr).toMatch(/vehicles: 1 dead letter \(/);
});

it('keeps a private token that local clients find, drains at a signal and resumes', async () => {
  const { cwd, workflow } = project();
  const first = await startRun([workflow]);
  expect(statSync(join(cwd, '.contraflow/api.json')).mode & 0o777).toBe(0o600);

  const rival = await cli(['run', 'fleet.yaml', '--port', '0'], { cwd });
  expect(rival.code).toBe(1);
  expect((await cli(['status'], { cwd })).stdout).toContain('fleet: running');
  expect((await cli(['status', '--data-dir', first.dataDir], { env: { CONTRAFLOW_TOKEN: 'other' } })).code).toBe(0);

  await first.ingest('fleet', 'vehicles', [{ vehicle: 'a' }, { vehicle: 'a' }]);
  const stopped = await first.stop('SIGINT');
  expect(stopped.code, stopped.stderr).toBe(0);
  expect(parseLines(stopped.stdout).map(({ n }) => n)).toEqual([1, 2]);
  expect(stopped.stderr).not.toContain(first.token);
  expect((await cli(['status'], { cwd })).stderr).toContain('No runtime is running');

  const second = await startRun([workflow]);
  expect(second.token).toBe(first.token);
  await second.ingest('fleet', 'vehicles', [{ vehicle: 'a' }]);
  expect(parseLines((await second.stop()).stdout).map(({ n }) => n)).toEqual([3]);
});

it('does not store a token from the environment, and exits at a second signal', async () => {
  const { cwd, workflow } = project(undefined, {
    'counter.ts': `import { defineService, mapAsync } from 'contraflow';
      const slow = () => new Promise((done) => setTimeout(done, 600_000));
      export default defineService({ pipeline: (in$) => in$.pipe(mapAsync(slow, { timeout: 900_000 })) });`,
  });
  const env = { CONTRAFLOW_TOKEN: 'from-the-environment' };
  const run = await startRun([workflow], { env });
  expect(readFileSync(join(run.dataDir, 'api.json'), 'utf8')).not.toContain(env.CONTRAFLOW_TOKEN);
  expect((await cli(['status'], { cwd })).stderr).toContain('No token');
  expect((await cli(['status'], { env: { ...env, CONTRAFLOW_URL: run.url } })).code).toBe(0);

  await run.ingest('fleet', 'vehicles', [{}]);
  await run.waitFor(() => run.child.kill('SIGTERM') && run.output.stderr.includes('Draining'));
  await run.waitFor(() => !run.child.kill('SIGINT'));
  expect((await run.exited).code).toBe(130);
});

it('names a port that is taken, without a stack', async () => {
  const port = await freePort();
  await occupy(port);
  const { code, stderr } = await cli(['run', project().workflow, '--port', String(port)]);
  expect(code).toBe(1);
  expect(stderr).toContain(`127.0.0.1:${port}: the port is in use`);
  expect(stderr).not.toMatch(/^\s+at /m);
});
