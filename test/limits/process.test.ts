import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, it } from 'vitest';
import { plainClient } from '../mqtt/support.js';
import { readRecords, startRun } from '../support/cli.js';
import { freePort, scratch, until } from '../support/scratch.js';

const MIB = 2 ** 20;

it('refuses all that is past a limit under a heap cap, and goes on', async () => {
  const port = await freePort();
  const folder = scratch({
    'workflow.yaml': JSON.stringify({
      name: 'w',
      broker: { port },
      sources: {
        web: { type: 'http' },
        packed: { type: 'http', format: 'msgpack' },
        cars: { type: 'mqtt', topic: 'cars/+' },
      },
      sinks: { out: { from: ['web', 'packed', 'cars'], type: 'file', path: 'out.ndjson' } },
    }),
  });
  const env = { NODE_OPTIONS: '--max-old-space-size=160' };
  const run = await startRun([join(folder, 'workflow.yaml')], { env, args: ['--workers', '1'] });
  async function post(body, source = 'web') {
    const answer = await run.request(`/ingest/w/${source}`, { method: 'POST', body });
    return `${answer.status} ${(await answer.json()).error?.message ?? ''}`.trim();
  }

  const bomb = Buffer.concat(Array(1000).fill(gzipSync(Buffer.alloc(MIB))));
  expect(await post(bomb)).toBe('413 The body unpacks to more than the limit of 32 MiB');
  expect(await post(gzipSync('1\n'.repeat(15 * MIB)))).toMatch(/^413 .*limit of 500,000 records/);
  expect(await post(`{"a":${'['.repeat(15 * MIB)}}`)).toBe('202');
  expect(await post(`{"a":[${'{},'.repeat(5 * MIB)}{}]}`)).toBe('202');
  expect(await post(`"${'x'.repeat(20 * MIB)}"`)).toBe('202');
  expect(await post(Buffer.from('81a161ddffffffff', 'hex'), 'packed')).toMatch(/^400 .*cut short/);

  const { client, seen } = await plainClient(`mqtt://127.0.0.1:${port}`);
  await client.subscribeAsync('#');
  await client.publishAsync('cars/1', Buffer.alloc(100 * MIB, 'x'), { qos: 1, retain: true });
  await client.publishAsync('cars/1', '{"n":1}', { qos: 1 });
  expect(await post('{"n":2}')).toBe('202');

  await run.waitFor(() => readRecords(join(folder, 'out.ndjson')).length === 2);
  await until(() => seen.packets.length > 0);
  expect(seen.packets.map(({ payload }) => String(payload))).toEqual(['{"n":1}']);
  const letters = await (await run.request('/api/v1/dead-letters')).text();
  for (const limit of ['100 levels', '2,000,000 values', 'record is larger', 'on \\"cars/1\\" is larger']) {
    expect(letters.includes(limit), limit).toBe(true);
  }
  expect(run.output.stderr).not.toMatch(/"level":"error"|out of memory/);
});
