// Faults that users have met in the windows of other stream processors, on real threads and a real data directory.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ndjson, readLines, runToEnd, start, storedDeadLetters } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

const MINUTE = 60_000;
const T = Math.floor(Date.now() / MINUTE) * MINUTE - 120 * MINUTE;
const fix = (vehicle: string, seconds: number) => ({ vehicle, time: T + seconds * 1000 });
const span = (from: number, to: number) => ({ start: T + from * 1000, end: T + to * 1000 });

const minutes = (more = '') => `tumblingWindow('w', { size: '1m', aggregate: aggregates.count(), ${more} })`;
const SESSIONS = `sessionWindow('w', { gap: '30s', aggregate: aggregates.count() })`;

const service = (steps: string, version = 1) => `
import { existsSync } from 'node:fs';
import { aggregates, defineService, mapAsync, sessionWindow, silence, tumblingWindow } from 'contraflow';
import { map } from 'rxjs';

export default defineService({
  version: ${version},
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) => fixes$.pipe(${steps}, map((result) => ({ ...result, version: ${version} }))),
});
`;

const http = (idleTimeout = '1h') => `{ type: http, time: time, lateness: 0, idleTimeout: ${idleTimeout} }`;

const project = (steps: string, sources: Record<string, string> = { in: http() }, files = {}) =>
  scratch({
    ...files,
    'v1.ts': service(steps),
    'v2.ts': service(steps, 2),
    'workflow.yaml': `
sources: { ${Object.entries(sources).map(([name, source]) => `${name}: ${source}`)} }
services:
  windows: { from: [${Object.keys(sources)}], module: ./v1.ts }
sinks:
  out: { from: [windows], type: file, path: out.ndjson }
`,
  });

const results = (folder: string, count: number) =>
  until(() => (readLines(folder).length >= count ? readLines(folder) : undefined));

// Windows that close together come out in the order of their keys' hashes.
const byKey = (folder: string) => readLines(folder).sort((a, b) => a.key.localeCompare(b.key));

test.each([
  ['tumbling window', minutes(), span(0, 60)],
  ['session', SESSIONS, span(1, 34)],
])('a %s that is open through a swap, a rescale and a restart gives one whole result', async (_, steps, window) => {
  const folder = project(steps);
  const vehicles = [...'abcdefgh'];
  const round = (seconds: number) => vehicles.map((vehicle) => fix(vehicle, seconds));
  const first = await start(folder);
  await first.send(round(1));
  await first.settled();
  await first.workflow.deploy('windows', { file: join(folder, 'v2.ts') });
  await first.send(round(2));
  await first.settled();
  await first.workflow.scale('windows', 3);
  await first.send(round(3));
  await first.settled();
  expect(first.service('windows')?.replicas).toBe(3);
  await first.runtime.stop();
  expect(readLines(folder)).toEqual([]);

  const second = await start(folder);
  await second.send([...round(4), fix('z', 61)]);
  await results(folder, vehicles.length);
  await second.runtime.stop();
  expect(byKey(folder)).toEqual(vehicles.map((key) => ({ key, ...window, value: 4, version: 2 })));
});

test('the interleaved sessions of three vehicles are independent', async () => {
  const folder = project(SESSIONS);
  const { send } = await start(folder);
  await send([fix('a', 0), fix('b', 5), fix('c', 10), fix('a', 20), fix('c', 35), fix('b', 34), fix('c', 60)]);
  expect(await results(folder, 1)).toMatchObject([{ key: 'a', ...span(0, 50), value: 2 }]);
  await send([fix('c', 80), fix('a', 200)]);
  expect((await results(folder, 3)).slice(1)).toMatchObject([
    { key: 'b', ...span(5, 64), value: 2 },
    { key: 'c', ...span(10, 110), value: 4 },
  ]);
});

test('a record dated a day ahead is a dead letter, and the ten after it count', async () => {
  const folder = project(minutes());
  const { send, settled, runtime } = await start(folder);
  await send([fix('b', -60), { vehicle: 'a', time: Date.now() + 24 * 60 * MINUTE }, fix('b', 0)]);
  // A result shows that the clock has moved since the bad record came.
  await results(folder, 1);
  await send([...Array.from({ length: 10 }, (_, second) => fix('a', second)), fix('a', 60)]);
  expect(await results(folder, 3)).toContainEqual({ key: 'a', ...span(0, 60), value: 10, version: 1 });
  await settled();
  await runtime.stop();
  expect(await storedDeadLetters(folder)).toMatchObject([{ node: 'in', error: expect.stringContaining('ahead') }]);
});

test('windows close once a silent source has been idle for its timeout', async () => {
  const folder = project(minutes(), { in: http(), quiet: http('1s') });
  const { send, workflow } = await start(folder);
  await Promise.all([send([fix('a', 1)], 'quiet'), send([fix('a', 2), fix('a', 600)])]);
  expect(await results(folder, 1)).toMatchObject([{ key: 'a', ...span(0, 60), value: 2 }]);
  expect(workflow.status().sources.map(({ activity }) => activity)).toEqual(['active', 'idle']);
});

test('records that wait behind a stalled service for longer than the idle timeout are not late', async () => {
  const gate = join(scratch(), 'open');
  const stall = `mapAsync(async (fix) => {
    while (!existsSync(${JSON.stringify(gate)})) await new Promise((resolve) => setTimeout(resolve, 20));
    return fix;
  }, { timeout: '2m' })`;
  const folder = project(`${stall}, ${minutes()}`, { in: http(), behind: http('300ms') });
  const { send, workflow, service: status } = await start(folder);
  const waiting = Array.from({ length: 6000 }, (_, tenths) => fix('a', tenths / 10));
  await Promise.all([send([fix('b', 3600)]), send(waiting, 'behind')]);
  await until(() => workflow.status().sources[1].activity === 'idle');
  expect(status('windows')?.out).toBe(0);

  writeFileSync(gate, '');
  const expected = Array.from({ length: 10 }, (_, n) => ({ key: 'a', ...span(n * 60, n * 60 + 60), value: 600 }));
  expect(await results(folder, 10)).toMatchObject(expected);
  expect(status('windows')?.deadLetters).toEqual({});
});

const FILE = { in: '{ type: file, path: in.ndjson, time: time }' };

test("a file sorted by vehicle loses and splits no window on each vehicle's own clock", async () => {
  const vehicles = [...'abcde'];
  const rows = vehicles.flatMap((vehicle) => Array.from({ length: 780 }, (_, n) => fix(vehicle, n * 5)));
  const folder = project(minutes(`clock: 'key'`), FILE, { 'in.ndjson': ndjson(rows) });
  await runToEnd(folder);
  expect(byKey(folder)).toMatchObject(
    vehicles.flatMap((key) => Array.from({ length: 65 }, (_, n) => ({ key, ...span(n * 60, n * 60 + 60), value: 12 }))),
  );
});

test('in a file, only the vehicle that really stopped sending is silent', async () => {
  const rows = [fix('gone', 0), ...Array.from({ length: 30 }, (_, n) => fix('steady', n * 10))];
  const folder = project(`silence('s', { after: '1m' })`, FILE, { 'in.ndjson': ndjson(rows) });
  await runToEnd(folder);
  expect(readLines(folder)).toMatchObject([{ key: 'gone', phase: 'silent', lastSeen: T, time: T + MINUTE }]);
});
