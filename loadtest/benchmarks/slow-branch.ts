/** One branch's database is down for a minute. Its sibling's delay, from a fix's due time to its webhook, must not rise. */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { residentMb, serve } from '../support/process.js';
import { percentile, report } from '../support/report.js';
import { readOutput, workbench } from '../support/workbench.js';

const [RATE, REQUEST_MS] = [2000, 10];
const [WARM_UP_S, CALM_S, OUTAGE_S] = [20, 30, 60];

/** By the second in which they were due. */
const delays: number[][] = [];
const hook = createServer(async (request, response) => {
  for (const { second, due } of (await json(request)) as { second: number; due: number }[]) {
    delays[second] ??= [];
    delays[second].push(performance.now() - due);
  }
  response.end();
});
await once(hook.listen(0, '127.0.0.1'), 'listening');

const folder = workbench({
  'alerts.ts': `import { defineService } from 'contraflow';
    import { filter } from 'rxjs';
    export default defineService({ pipeline: (fixes$) => fixes$.pipe(filter((fix) => fix.n % 10 === 0)) });`,
  'named.ts': `import { existsSync } from 'node:fs';
    import { setTimeout as sleep } from 'node:timers/promises';
    import { defineService, mapAsync } from 'contraflow';
    export default defineService({
      pipeline: (fixes$, { params }) => fixes$.pipe(mapAsync(async ({ n }) => {
        await sleep(5);
        if (existsSync(params.down)) throw new Error('the database is down');
        return { n };
      }, { concurrency: 100, retry: true })),
    });`,
});
const down = join(folder, 'down');
const workflow = {
  name: 'slow-branch',
  sources: { fixes: { type: 'http' } },
  services: {
    alerts: { from: ['fixes'], module: './alerts.ts' },
    named: { from: ['fixes'], module: './named.ts', params: { down } },
  },
  sinks: {
    hook: { from: ['alerts'], type: 'http', url: `http://127.0.0.1:${(hook.address() as AddressInfo).port}/` },
    out: { from: ['named'], type: 'file', path: 'out.ndjson' },
  },
};
writeFileSync(join(folder, 'workflow.json'), JSON.stringify(workflow));
process.env.NO_PROXY = '127.0.0.1';
const runtime = await serve('run', folder, 'data');

const [outageAt, seconds] = [WARM_UP_S + CALM_S, WARM_UP_S + CALM_S + OUTAGE_S];
const memory: number[] = [];
const requests: Promise<void>[] = [];
const began = performance.now();
let sent = 0;
for (let ms = 0; ms < seconds * 1000; ms += REQUEST_MS) {
  await sleep(began + ms - performance.now());
  if (ms === outageAt * 1000) writeFileSync(down, '');
  if (ms % 1000 === 0) memory.push(residentMb(runtime.child.pid));
  const fix = { second: Math.floor(ms / 1000), due: began + ms, lat: 60.171691, lon: 24.941684, speed: 13.9 };
  const fixes = Array.from({ length: (RATE * REQUEST_MS) / 1000 }, () => ({
    ...fix,
    vehicle: `van-${sent % 300}`,
    n: sent++,
  }));
  requests.push(runtime.ingest('fixes', fixes));
}
await Promise.all(requests);
const [branch] = (await runtime.status()).branches ?? [];
assert.equal(branch.cause, 'failing-calls');
assert.ok(branch.backlog > RATE * (OUTAGE_S - 2));
rmSync(down);
const mended = performance.now();
while ((await runtime.status()).branches?.[0].backlog) await sleep(100);
const catchUpS = (performance.now() - mended) / 1000;
await runtime.end('SIGTERM');
hook.close();

// Requests on different connections may overtake each other.
const named = readOutput<{ n: number }>(folder).sort((a, b) => a.n - b.n);
assert.equal(named.length, sent);
assert.ok(named.every(({ n }, at) => n === at));
assert.equal(delays.flat().length, sent / 10);
const [calm, outage] = [delays.slice(WARM_UP_S, outageAt), delays.slice(outageAt)].map((it) =>
  percentile(it.flat(), 0.99),
);
const [early, late] = [memory.slice(outageAt, outageAt + 15), memory.slice(-15)].map((it) => percentile(it, 0.5));
report("the sibling's 99th percentile while calm", calm, 'ms');
report('in the outage', outage, 'ms');
report('ratio', outage / calm, 'times', { under: 1.2 });
report('resident in the first 15 s of the outage', early, 'MB');
report('growth to its last 15 s', (100 * (late - early)) / early, '%', { under: 10 });
report(`catching up on ${branch.backlog} records`, catchUpS, 's');
