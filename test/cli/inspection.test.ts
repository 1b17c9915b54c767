import { expect, it } from 'vitest';
import { parseLines, spawnCli, startRun } from '../support/cli.js';
import { counter, fails, mapper, project, send, succeeds } from './fixtures.js';

const HOSTILE = '../\u001b[2J\u009b\n?&';
const RAW_CONTROL = /(?!\n)\p{Cc}/u;

it('taps a node and shows the state of a key', async () => {
  const { cwd, workflow } = project();
  const run = await startRun([workflow]);
  const tap = async (...args: string[]) => {
    const tapping = spawnCli(['tap', ...args], { cwd });
    await tapping.waitFor(() => tapping.output.stderr.includes('Tapping'));
    return tapping;
  };
  const [chosen, all, interrupted] = await Promise.all([
    tap('counter', '--where', 'vehicle=7', '--count', '2'),
    tap('vehicles', '--json'),
    tap('out'),
  ]);
  for (const vehicle of [7, HOSTILE, 7, 7]) await send(run, { vehicle });

  expect(await chosen.exited).toMatchObject({ code: 0 });
  expect(parseLines(chosen.output.stdout)).toEqual([1, 2].map((n) => ({ vehicle: 7, n, version: 1 })));
  const seen = await all.waitFor(() => parseLines(all.output.stdout).find(({ value }) => value.vehicle === HOSTILE));
  expect(seen).toEqual({ id: expect.any(String), time: expect.any(Number), value: { vehicle: HOSTILE } });
  expect(all.output.stdout).not.toMatch(RAW_CONTROL);
  await interrupted.waitFor(() => parseLines(interrupted.output.stdout).length === 4);
  expect((await interrupted.stop('SIGINT')).code).toBe(0);
  expect(await fails(run, 'tap', 'cuonter')).toContain('Did you mean "counter"');

  expect(await succeeds(run, 'state', 'counter', '7')).toBe('total: {\n  "vehicle": 7,\n  "n": 3\n}\n');
  const state = await succeeds(run, 'state', 'counter', HOSTILE, '--json');
  expect(JSON.parse(state)).toMatchObject({ key: HOSTILE, states: { total: { value: { n: 1 } } } });
  expect(state).not.toMatch(RAW_CONTROL);
  expect(await fails(run, 'state', 'counter', 'nobody')).toContain('no state');

  expect((await run.stop()).code).toBe(0);
  expect(await all.exited).toMatchObject({ code: 0, stderr: expect.stringContaining('The runtime has stopped') });
});

it('lists, shows and retries dead letters', async () => {
  const { workflow } = project(undefined, {
    'counter.ts': mapper('record.fine ? record : fail(record.vehicle)', 'const fail = (why) => { throw Error(why); };'),
    'fixed.ts': counter(2),
  });
  const run = await startRun([workflow]);
  expect(await succeeds(run, 'dead-letters')).toBe('No dead letters.\n');
  const stored = (count: number) =>
    run.waitFor(async () => (await (await run.request('/api/v1/dead-letters')).json()).total === count);
  await run.ingest('fleet', 'vehicles', [{ vehicle: HOSTILE }, { vehicle: 'b' }, { vehicle: 'c' }]);
  await stored(3);
  await run.request('/ingest/fleet/vehicles', { method: 'POST', body: '{"fine":1}\n{"cut\u001b' });
  await stored(4);

  const list = await succeeds(run, 'dead-letters');
  expect(list.split('\n').map((line) => line.split(' ')[0])).toEqual(['NUMBER', '1', '2', '3', '4', '4', '']);
  const shown = await succeeds(run, 'dead-letters', 'show', '1');
  expect(shown).toMatch(/error .*\\u001b\[2J\\u009b\\u000a.*\n {2}place .*counter\.ts:3/);
  const undecoded = await succeeds(run, 'dead-letters', 'show', '4');
  expect(undecoded).toContain('payload  {"cut\\u001b');
  expect(list + shown + undecoded).not.toMatch(RAW_CONTROL);
  expect(await fails(run, 'dead-letters', 'show', '5')).toContain('no dead letter has the number 5');
  const newest = JSON.parse(await succeeds(run, 'dead-letters', 'list', '--node', 'counter', '--limit', '1', '--json'));
  expect(newest).toMatchObject({ total: 3, letters: [{ number: 3, record: { vehicle: 'c' } }] });

  await succeeds(run, 'deploy', 'counter', 'fixed.ts');
  expect(await succeeds(run, 'dead-letters', 'retry', '2')).toBe('1 dead letter sent again.\n');
  expect(await run.cli(['dead-letters', 'retry', '2'])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('already retried'),
  });
  const rest = await succeeds(run, 'dead-letters', 'retry', '--all', '--reason', newest.letters[0].reason);
  expect(rest).toBe('2 dead letters sent again.\n');
  await run.waitFor(() => parseLines(run.output.stdout).length === 4);
  const [, ...retried] = parseLines(run.output.stdout);
  expect(retried.map(({ vehicle }) => vehicle)).toEqual(['b', HOSTILE, 'c']);
  expect((await succeeds(run, 'dead-letters', '--all')).match(/\(retried\)/g)).toHaveLength(3);
  expect((await run.request('/api/v1/dead-letters/retry', { method: 'POST' })).status).toBe(400);
});

it('replaces a worker that passes --stall-timeout or --worker-memory', async () => {
  const { workflow } = project(undefined, {
    'counter.ts': mapper(
      "record.stall ? stall() : { limit: require('node:worker_threads').resourceLimits.maxOldGenerationSizeMb }",
      'const stall = () => { for (const end = Date.now() + 8000; Date.now() < end; ); return { finished: true }; };',
    ),
  });
  const run = await startRun([workflow], { args: ['--stall-timeout', '1s', '--worker-memory', '200'] });
  await run.ingest('fleet', 'vehicles', [{ stall: true }]);
  expect(await send(run)).toEqual({ limit: 200 });
});
