import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { startRun } from '../support/cli.js';
import { scratch, until } from '../support/scratch.js';
import { filesMatching } from '../support/stored-bytes.js';
import { viewsOf } from './support.js';

const workflow = (sinks: string) => `name: fleet\nsources:\n  in: { type: http, time: time }\nsinks:\n${sinks}`;
const POSITIONS = '  positions: { type: view, from: in, key: vehicle, show: positions }\n';

async function started(sinks: string) {
  const file = join(scratch({ 'workflow.yaml': workflow(sinks) }), 'workflow.yaml');
  const run = await startRun([file], { args: ['--workers', '1'] });
  const { readToken } = JSON.parse(readFileSync(join(run.dataDir, 'api.json'), 'utf8'));
  const send = async (records: object[]) => {
    await run.ingest('fleet', 'in', records);
    await until(async () => {
      const [{ backlog, sinks }] = (await run.status()).workflows;
      return backlog === 0 && sinks.every(({ pending }) => pending === 0);
    });
  };
  return { run, file, send, ...viewsOf(run, { authorization: `Bearer ${readToken}` }) };
}

it('answers the read token with the latest records and the past, whatever the keys hold', async () => {
  const { run, send, ask, get, all } = await started(
    `${POSITIONS}  sensors: { type: view, from: in, key: [vehicle, probe.id], keep: 1h, size: 5MB }`,
  );
  const now = Date.now();
  const fix = (vehicle: unknown, minutes = 0) => ({ vehicle, time: now - minutes * 60_000, probe: { id: 1 } });
  const odd = ['depot/7//a', 'Ödön 🚐', '50%25 + ?#;', 'x'.repeat(4000), '__proto__'];
  await send([fix(42, 90), fix('42', 5), fix(42, 30), ...[...odd, '', '..'].map((key) => fix(key))]);
  await send([fix(undefined), fix(null), fix({ a: 1 }), fix('x'.repeat(5000))]);

  expect((await get('')).views).toMatchObject([
    { name: 'positions', key: ['vehicle'], show: 'positions', keepMs: 604_800_000, budget: 4e9, records: 10 },
    { name: 'sensors', key: ['vehicle', 'probe.id'], keepMs: 3_600_000, budget: 5e6, records: 10 },
  ]);
  expect(await get('/positions/42')).toEqual({
    key: '42',
    id: expect.any(String),
    time: now - 300_000,
    value: fix('42', 5),
  });
  for (const key of odd) expect((await get(`/positions/${encodeURIComponent(key)}`)).value).toEqual(fix(key));
  for (const key of ['', '..']) expect(await all(`/positions?key=${key}`)).toMatchObject([{ key }]);
  expect((await all('/positions?limit=3')).map(({ key }) => key)).toEqual(['42', '', '..', ...odd].sort());
  expect(await get('/sensors/[42, 1]')).toMatchObject({ key: '["42","1"]', value: fix('42', 5) });

  const minutes = async (path: string) => (await all(path)).map(({ time }) => (now - time) / 60_000);
  expect(await minutes('/positions/42?since=1h&limit=1')).toEqual([5, 30]);
  expect(await minutes('/positions/42?until=10m&order=oldest')).toEqual([90, 30]);
  const inHelsinki = new Date(now - 30 * 60_000 + 7_200_000).toISOString().replace('Z', '+02:00');
  expect(await minutes(`/positions/42?since=${inHelsinki}&until=${now - 300_000}`)).toEqual([30]);
  expect(await minutes('/positions?since=2h&limit=4')).toEqual([0, 0, 0, 0, 0, 0, 0, 5, 30, 90]);
  expect(await minutes('/positions/nobody?since=2h')).toEqual([]);

  for (const [path, status, text] of [
    ['/position', 404, 'Did you mean "positions"?'],
    ['/positions/nobody', 404, 'no record of the key "nobody"'],
    ['/positions?since=yesterday', 400, 'since: "yesterday" is neither a duration'],
    ['/positions?since=1h&until=2h', 400, 'not after "until"'],
    ['/positions?limit=10001', 400, 'query.limit'],
    ['/positions?cursor=42', 400, 'The cursor is not'],
    ['/positions?snice=1h', 400, 'snice'],
    ['/positions?follow=true&since=1h', 400, 'Events take no since'],
    ['/sensors/42', 400, 'a JSON list: ["vehicle","probe.id"]'],
  ]) {
    const answer = await ask(path);
    expect([answer.status, (await answer.json()).error.message]).toEqual([status, expect.stringContaining(text)]);
  }
  expect((await fetch(`${run.url}/api/v1/views/positions`)).status).toBe(401);

  const { letters } = await (await run.request('/api/v1/dead-letters?node=positions')).json();
  expect(letters.map(({ error }) => error)).toEqual([
    expect.stringContaining('has no "vehicle"'),
    expect.stringContaining('has no "vehicle"'),
    expect.stringContaining('is not text or a number'),
    expect.stringContaining('longer than the limit of 4,096'),
  ]);
  await send([{ ...fix('leaky'), note: `the token is ${run.token}` }]);
  expect((await get('/positions/leaky')).value.note).toBe('the token is ***');
  const [{ storage }] = (await run.status()).workflows;
  expect(storage.stores).toContainEqual({
    kind: 'view',
    sink: 'sensors',
    bytes: expect.any(Number),
    budget: 5e6,
    dropped: 0,
  });
});

it('sends events that resume where they stopped, and deletes what has expired or been removed', async () => {
  const { run, file, send, get, follow } = await started(
    `${POSITIONS}  brief: { type: view, from: in, key: vehicle, keep: 300ms }`,
  );
  const now = Date.now();
  const fix = (vehicle: string, n: number) => ({ vehicle, n, time: now + n });
  const numbers = ({ events }) => events.map(({ data }) => data.value.n);
  await send([fix('van-a', 1)]);
  const { position } = await get('/positions');
  const [everything, ofB] = [await follow('/positions'), await follow('/positions/van-b')];
  await send([fix('van-a', 3), fix('van-b', 4), fix('van-a', 2)]);
  await until(() => everything.events.length === 3 && ofB.events.length === 1);
  expect(everything.events.map(({ data }) => [data.value.n, data.latest])).toEqual([
    [3, true],
    [4, true],
    [2, false],
  ]);

  const resumed = await follow(`/positions?position=${position}`, everything.events[0].id);
  const fromPage = await follow(`/positions?position=${position}`);
  await send([fix('van-b', 5)]);
  await until(() => resumed.events.length === 3 && fromPage.events.length === 4 && ofB.events.length === 2);
  expect([resumed, fromPage, ofB].map(numbers)).toEqual([
    [4, 2, 5],
    [3, 4, 2, 5],
    [4, 5],
  ]);

  // Nothing is asked meanwhile, so it is the view's own timer that deletes them.
  const folder = join(run.dataDir, 'workflows/fleet/views');
  const holders = () => {
    try {
      return filesMatching(/van-[ab]/, folder);
    } catch {
      return ['brief, whose file went as it was read'];
    }
  };
  await until(() => !holders().some((path) => path.includes('brief')));
  for (const stale of [await follow('/brief', '1'), await follow('/positions', '99')])
    expect(await until(() => stale.events[0])).toMatchObject({ event: 'gap' });

  expect(holders()).toHaveLength(1);
  writeFileSync(file, workflow('  brief: { type: view, from: in, key: vehicle, keep: 300ms }'));
  const applied = await run.request('/api/v1/apply', { method: 'POST', body: JSON.stringify({ file }) });
  expect((await applied.json()).effects).toEqual(['positions: the view is deleted, with all its records']);
  await everything.ended;
  await until(() => holders().length === 0);
  expect((await get('/positions')).error.code).toBe('NOT_FOUND');
});

it('holds each record once through kills', async () => {
  let { run, file } = await started(POSITIONS);
  const now = Date.now();
  let sent = 0;
  for (const share of [0.1, 0.6]) {
    const fixes = Array.from({ length: 8000 }, () => ({ vehicle: `van-${sent % 50}`, time: now + sent, n: sent++ }));
    await run.ingest('fleet', 'in', fixes);
    await until(async () => (await viewsOf(run).get('')).views[0].records > sent - fixes.length * (1 - share));
    await run.kill();
    run = await startRun([file], { args: ['--workers', '1'] });
  }
  await until(async () => (await run.status()).workflows[0].sinks[0].out === sent);
  const stored = await viewsOf(run).all('/positions?order=oldest&limit=10000');
  expect(stored.map(({ value }) => value.n)).toEqual(Array.from({ length: sent }, (_, n) => n));
});
