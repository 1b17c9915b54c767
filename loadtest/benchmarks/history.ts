/** A day of 100 messages a second is replayed beside a live feed. It is compared with the same job on a file. */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { DAY } from '../../src/base/wall-clock.js';
import { EntryKind } from '../../src/storage/entries.js';
import { Journal } from '../../src/storage/journal.js';
import { serve } from '../support/process.js';
import { percentile, report } from '../support/report.js';
import { start, workbench } from '../support/workbench.js';

const [PER_SECOND, VEHICLES, TICKS_A_SECOND] = [100, 1000, 4];
const MESSAGES = (DAY / 1000) * PER_SECOND;
const FILE_RECORDS = 1_000_000;
const [LIVE_RATE, REQUEST_MS, CALM_S] = [500, 20, 20];

const first = Date.now() - DAY;
const fix = (at: number): string =>
  JSON.stringify({
    vehicle: `bus-${at % VEHICLES}`,
    time: first + at * 10,
    lat: 60.171691,
    lon: 24.941684,
    speed: at % 30,
  });
const COUNT = `import { defineService, keyedScan } from 'contraflow';
  import { filter } from 'rxjs';
  export default defineService({
    key: (fix) => fix.vehicle,
    pipeline: (fixes$) => fixes$.pipe(
      keyedScan('count', ({ n }, { vehicle, due }) => ({ vehicle, due, n: n + 1 }), () => ({ n: 0 })),
      filter(({ n, due }) => due !== undefined || n % 60 === 0),
    ),
  });`;
const workflowOf = (source: object, sink: object): string =>
  JSON.stringify({
    name: 'history',
    sources: { fixes: { ...source, time: 'time' } },
    services: { count: { from: ['fixes'], module: './count.ts', replicas: 1 } },
    sinks: { out: { from: ['count'], ...sink } },
  });

const onFile = workbench({
  'count.ts': COUNT,
  'in.ndjson': Array.from({ length: FILE_RECORDS }, (_, at) => `${fix(at)}\n`).join(''),
  'workflow.json': workflowOf({ type: 'file', path: 'in.ndjson' }, { type: 'file', path: 'out.ndjson' }),
});
const fileRun = await start(onFile, 1);
const fileBegan = performance.now();
await fileRun.finished;
const fileRate = FILE_RECORDS / ((performance.now() - fileBegan) / 1000);
await fileRun.stop();

let delays: number[] = [];
const hook = createServer(async (request, response) => {
  for (const { due } of (await json(request)) as { due?: number }[]) if (due) delays.push(performance.now() - due);
  response.end();
});
await once(hook.listen(0, '127.0.0.1'), 'listening');
const url = `http://127.0.0.1:${(hook.address() as AddressInfo).port}/`;
const folder = workbench({ 'count.ts': COUNT });
writeFileSync(join(folder, 'workflow.json'), workflowOf({ type: 'http' }, { type: 'http', url }));
process.env.NO_PROXY = '127.0.0.1';
await (await serve('run', folder, 'data')).end('SIGKILL');

// The day is written as the runtime would have, with the most ticks that it writes.
const journal = await Journal.open(join(folder, 'data/workflows/history/journal'), { onFailure: assert.fail });
for (let at = 0; at < MESSAGES; at++) {
  const arrival = first + at * 10;
  journal.append(EntryKind.message, 1, { payload: fix(at), arrival });
  if (at % (PER_SECOND / TICKS_A_SECOND) === 0) {
    const payload = JSON.stringify({ wall: arrival, sources: { 1: { activity: 'active' } } });
    journal.append(EntryKind.tick, 0, { payload, arrival });
  }
  if (at % 5000 === 0) await journal.sync();
}
await journal.close();
const runtime = await serve('run', folder, 'data');
while ((await runtime.status()).backlog > 0) await sleep(500);

async function delaysDuring(work: Promise<unknown>): Promise<number[]> {
  let isOver = false;
  void work.finally(() => {
    isOver = true;
  });
  delays = [];
  const [began, requests] = [performance.now(), [] as Promise<void>[]];
  for (let due = began; !isOver; due += REQUEST_MS) {
    await sleep(due - performance.now());
    const fixes = Array.from({ length: (LIVE_RATE * REQUEST_MS) / 1000 }, (_, at) => ({
      vehicle: `van-${at}`,
      time: Date.now(),
      due,
    }));
    requests.push(runtime.ingest('fixes', fixes));
  }
  await Promise.all(requests);
  await sleep(500);
  return delays;
}

await delaysDuring(sleep(5000));
const calm = await delaysDuring(sleep(CALM_S * 1000));
const began = performance.now();
const replay = fetch(`${runtime.url}/api/v1/services/count/replay`, {
  method: 'POST',
  headers: { authorization: `Bearer ${runtime.token}` },
  body: JSON.stringify({ since: '25h', until: first + DAY - 1 }),
}).then(async (answer) => {
  const lines = (await answer.text()).trimEnd().split('\n');
  return { seconds: (performance.now() - began) / 1000, lines: lines.map((line) => JSON.parse(line)) };
});
const busy = await delaysDuring(replay);
const { seconds, lines } = await replay;
const { storage } = await runtime.status();
await runtime.end('SIGTERM');
hook.close();

assert.equal(lines.at(-1).summary.messages, MESSAGES);
const counts = lines.filter(({ value }) => value?.vehicle === 'bus-7').map(({ value }) => value.n);
assert.deepEqual(
  counts,
  Array.from({ length: MESSAGES / VEHICLES / 60 }, (_, at) => 60 * (at + 1)),
);
report('a day of history', seconds, 's', { under: 60 });
report('its speed against a file', MESSAGES / seconds / fileRate, 'times', { atLeast: 1 });
report('it takes', (storage.history?.bytes ?? 0) / 1e6, 'MB');
for (const share of [0.5, 0.99]) {
  const [before, during] = [calm, busy].map((it) => percentile(it, share));
  report(`live latency at ${100 * share}% while calm`, before, 'ms');
  report('during the replay', during / before, 'times', { under: 1.5 });
}
