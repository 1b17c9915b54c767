import { once } from 'node:events';
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { cli, parseLines, startRun } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { mapper } from './fixtures.js';

const FIELDS = 'fields: { vehicle: vehicle, time: time, lat: lat, lon: lon }';
const HEADER = 'vehicle,time,lat,lon\n';
const good = (minute: number) => `van1,2026-03-04T08:0${minute}:00Z,50,10\n`;
const ambiguous = (second: number) => `van1,04/03/2026 08:00:${10 + second},50,10\n`;
const rows = (count: number, row: (index: number) => string) =>
  Array.from({ length: count }, (_, at) => row(at)).join('');
const csv = (name: string) => `{ type: file, path: ${name}.csv, ${FIELDS} }`;

function project(sources: Record<string, string>, files: Record<string, string>, body = 'record', params = '{}') {
  const yaml = `name: fleet
sources: { ${Object.entries(sources).map(([name, source]) => `${name}: ${source}`)} }
services: { first: { from: [${Object.keys(sources)}], module: ./first.ts, params: ${params} } }
sinks: { out: { from: [first], type: stdout } }
`;
  const cwd = scratch({ 'fleet.yaml': yaml, 'first.ts': mapper(body), ...files });
  return { cwd, run: (env = {}) => cli(['run', 'fleet.yaml', '--log-level', 'error'], { cwd, env }) };
}

test('distinct causes are printed once each, in order, with their counts and first lines', async () => {
  const content =
    HEADER + good(0) + rows(40, ambiguous) + rows(3, (at) => `van1,2026-03-04T08:01:00Z,x${at}\u001b[2J,10\n`);
  const { cwd, run } = project({ feed: csv('a') }, { 'a.csv': content });
  const { code, stdout, stderr } = await run();
  expect([code, parseLines(stdout).length]).toEqual([0, 1]);
  expect(stderr.match(/^ {2}feed: .*/gm)).toEqual([
    `  feed: 40 records (decode), the first at ${join(cwd, 'a.csv')}:3`,
    `  feed: 3 records (decode), the first at ${join(cwd, 'a.csv')}:43`,
  ]);
  expect(stderr.match(/set dateOrder/g)).toHaveLength(1);
  expect(stderr).not.toContain('\u001b');
});

test('a file whose every row fails exits with 1, also when it is run again', async () => {
  const { run } = project({ feed: csv('a') }, { 'a.csv': HEADER + rows(2, ambiguous) });
  for (const { code, stderr } of [await run(), await run()]) {
    expect(code).toBe(1);
    expect(stderr).toContain('set dateOrder');
    expect(stderr).toContain('error: no record got past feed');
  }
});

test('a finished file is no failure, but added rows that all fail are', async () => {
  const { cwd, run } = project({ feed: csv('a') }, { 'a.csv': HEADER + good(0) });
  expect((await run()).stderr).not.toContain('Nothing new');
  expect(await run()).toMatchObject({ code: 0, stderr: expect.stringContaining('Nothing new was read') });
  appendFileSync(join(cwd, 'a.csv'), ambiguous(0));
  expect((await run()).code).toBe(1);
});

const PHONES = '{ type: file, path: a.capture, profile: owntracks, topic: owntracks/+/+ }';
const OTHER_TOPIC = '2026-03-04T08:00:00Z cars/7 {"speed":1}\n';

test.each([
  ['an empty file', { a: csv('a') }, { 'a.csv': '' }, 1, 'error: a found no record'],
  ['a header alone', { a: csv('a') }, { 'a.csv': HEADER }, 1, 'error: a found no record'],
  ['a wrong topic', { a: PHONES }, { 'a.capture': OTHER_TOPIC }, 1, 'error: a skipped all'],
  ['one failing source of two', { a: csv('a'), b: csv('b') }, { 'a.csv': HEADER + ambiguous(0) }, 1, 'got past a'],
  ['one empty source of two', { a: csv('a'), b: csv('b') }, { 'a.csv': HEADER }, 0, 'warning: a found no record'],
])('the exit code tells of %s', async (_what, sources, files, code, words) => {
  const { run } = project(sources, { 'b.csv': HEADER + good(0), ...files });
  expect(await run()).toMatchObject({ code, stderr: expect.stringContaining(words) });
});

test('a service in which every record fails names its line, and no secret, even where the error is cut', async () => {
  const secret = 'hunter2-hunter2-hunter2';
  const body = `(() => { throw new Error(record.vehicle + '\\n\\x1b[2J' + params.token + '-'.repeat(440) + params.token + '-'.repeat(99)); })()`;
  const files = { 'a.csv': `${HEADER + good(0)}bus,2026-03-04T08:01:00Z,50,10\n` };
  const { cwd, run } = project({ feed: csv('a') }, files, body, `{ token: "\${TOKEN}" }`);
  const { code, stderr } = await run({ TOKEN: secret });
  expect(code).toBe(1);
  expect(stderr).toMatch(
    / {2}first: 2 records \(error\), the first at \S*first\.ts:4\S*\n {4}van1\\u000a\\u001b\[2J\*\*\*-/,
  );
  expect(stderr).toContain('error: no record got past first');
  expect(stderr).not.toContain('hunter');
  expect(readFileSync(join(cwd, '.contraflow/workflows/fleet/checkpoint.mdb')).includes('hunter')).toBe(false);
});

test('a live run logs a cause once, shows it until the source is mended, and names it as it stops', async () => {
  const { cwd } = project({ feed: `{ type: http, ${FIELDS} }` }, {});
  const file = join(cwd, 'fleet.yaml');
  const run = await startRun([file]);
  const logged = () => parseLines(run.output.stderr).filter(({ msg }) => msg.startsWith('Dead letter'));
  await run.ingest('fleet', 'feed', [{ vehicle: 'a', time: '04/03/2026 08:00' }]);
  await run.waitFor(() => logged().length > 0);
  await run.ingest('fleet', 'feed', [{ vehicle: 'a', time: '05/03/2026 09:00' }]);
  await run.waitFor(async () => (await run.cli(['status'])).stdout.includes('  feed: 2 records (decode)\n'));
  expect(logged()).toMatchObject([{ level: 'warn', node: 'feed', reason: 'decode' }]);

  writeFileSync(file, readFileSync(file, 'utf8').replace('type: http', 'type: http, dateOrder: dmy'));
  await run.cli(['apply', file]);
  expect((await run.status()).workflows[0].sources[0].causes).toBeUndefined();
  await run.ingest('fleet', 'feed', [{ vehicle: 'a', time: '05/03/2026 09:00', lat: 'north', lon: 1 }]);
  const { code, stderr } = await run.stop();
  expect(code).toBe(0);
  expect(parseLines(stderr).at(-1).totals.join('\n')).toMatch(/feed: 1 record \(decode\)\n.*"north"/);
});

test("what a sink's server refuses is a cause too", async () => {
  const server = createServer(async (request, response) => {
    const isBad = (await text(request)).includes('bad');
    response.writeHead(isBad ? 422 : 200).end(isBad ? 'unknown vehicle' : '');
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const cwd = scratch({
    'in.ndjson': '{"vehicle":"a"}\n{"vehicle":"bad"}\n{"vehicle":"b"}\n',
    'fleet.yaml': `sources: { feed: { type: file, path: in.ndjson } }
sinks: { out: { from: [feed], type: http, url: "http://127.0.0.1:${(server.address() as AddressInfo).port}/" } }`,
  });
  const { stderr } = await cli(['run', 'fleet.yaml'], { cwd });
  expect(stderr).toMatch(/\n {2}out: 1 record \(rejected\)\n {4}.*422/);
});
