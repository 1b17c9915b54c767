/** Version 2 of the API, which no server in Debian speaks. Version 1 has a real one in test/integration. */
import '../../src/app/connectors.js';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { httpServer } from '../conformance/support.js';
import { start, storedDeadLetters } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { filesMatching } from '../support/stored-bytes.js';

const workflowOf = (sink) =>
  JSON.stringify({ sources: { in: { type: 'http' } }, sinks: { out: { from: 'in', type: 'influxdb', ...sink } } });

it('writes to a bucket with a token, waits while it is missing, and finds a refused point', async () => {
  const token = 'dG9rZW4tZm9yLXRoZS10ZXN0==';
  const [requests, lines] = [new Set(), []];
  let hasBucket = false;
  const url = await httpServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    requests.add(`${request.method} ${request.url} ${request.headers.authorization}`);
    if (!hasBucket) return response.writeHead(404).end(`{"message":"bucket not found for ${token}"}`);
    if (body.includes('n/a')) return response.writeHead(422).end('{"message":"partial write: field type conflict"}');
    lines.push(body);
    response.writeHead(204).end();
  });
  const sink = {
    url: `${new URL(url).origin}/influx/`,
    org: 'A & B',
    bucket: 'fleet',
    token,
    tags: ['vehicle', 'at.depot'],
  };
  const folder = scratch({ 'workflow.yaml': workflowOf(sink) });
  const { runtime, workflow, send, settled } = await start(folder, { workers: 1 });
  await send([
    { vehicle: 'van 1', at: { depot: 'a=b,c' }, time: '2026-01-01T02:00:00.5+02:00', c: 4, say: 'a "b" \\' },
    { vehicle: 'x', time: 1767225600000, c: 'n/a' },
    { vehicle: 'y', at: { depot: '' }, time: 1767225600000, c: -1e21 },
  ]);
  expect(await until(() => workflow.status().sinks[0].problem)).toMatch(/404 .*bucket not found for \*\*\*.*"bucket"/);
  hasBucket = true;
  await settled();
  await runtime.stop();
  expect([...requests]).toEqual([`POST /influx/api/v2/write?org=A+%26+B&bucket=fleet Token ${token}`]);
  expect(lines.join('').split('\n')).toEqual([
    'out,vehicle=van\\ 1,at.depot=a\\=b\\,c c=4,say="a \\"b\\" \\\\" 1767225600500000000',
    'out,vehicle=y c=-1e+21 1767225600000000000',
    '',
  ]);
  expect(await storedDeadLetters(folder)).toMatchObject([{ error: expect.stringMatching(/422.*type conflict/) }]);
  expect(filesMatching(new RegExp(token), join(folder, 'data'))).toEqual([]);
});

it.each([
  [{}, /needs a database or a bucket/],
  [{ database: 'a', bucket: 'b' }, /bucket cannot be given with a database/],
  [{ database: 'a', password: 'secret' }, /password needs a username/],
  [{ database: 'a', measurement: '#m' }, /measurement is not valid/],
])('refuses %j', (sink, message) => {
  expect(() => parseWorkflow(workflowOf({ url: 'http://127.0.0.1:1', ...sink }), { file: 'w.yaml' })).toThrow(message);
});
