/** The runtime's CPU for each message, in alternating spells with and without the requests of an open dashboard. */
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { MapUpdate } from '../../src/api/fleet/map-feed.js';
import type { Overview } from '../../src/api/routes/dashboard.js';
import { cpuMs, serve } from '../support/process.js';
import { percentile, report } from '../support/report.js';
import { workbench } from '../support/workbench.js';

const RATE = 5000;
const POSTS_A_SECOND = 10;
const VEHICLES = 2000;
const SPELL_SECONDS = 4;
const PAIRS = Number(process.env.DASHBOARD_PAIRS ?? 7);
/** The map's sampling outlasts the last request by this long. */
const LINGER_SECONDS = 6;

/** With DASHBOARD_VIEWS=1, the map reads a view instead of a sample. */
const views = process.env.DASHBOARD_VIEWS && {
  positions: { from: ['cleaning'], type: 'view', key: 'vehicle', show: 'positions' },
};

const workflow = {
  name: 'fleet',
  sources: { vans: { type: 'http', time: 'time' } },
  services: {
    cleaning: { from: ['vans'], use: 'cleaning', replicas: 1 },
    speeding: { from: ['cleaning'], use: 'speeding', params: { limitKmh: 80 }, replicas: 1 },
  },
  sinks: { out: { from: ['speeding'], type: 'file', path: './out.ndjson' }, ...views },
};
const runtime = await serve('run', workbench({ 'workflow.json': JSON.stringify(workflow) }), 'data', [
  '--workers',
  '1',
]);

const firstTime = Date.now() - 86_400_000;
let sent = 0;
function fix(): object {
  const [vehicle, second] = [sent % VEHICLES, Math.floor(sent++ / VEHICLES)];
  return {
    vehicle: `van-${vehicle}`,
    time: firstTime + second * 1000,
    lat: 60 + second / 1e4,
    lon: 24 + vehicle / 1e4,
    speed: 11,
  };
}

const cursors = { after: 0, changedAt: 0, map: 0 };
const mapped = new Set<string>();
/** As the page does: the overview each second, and the map every other second. */
async function look(second: number): Promise<void> {
  const { after, changedAt } = cursors;
  const { samples, history } = await runtime.get<Overview>(
    `/api/v1/dashboard/overview?after=${after}&changedAt=${changedAt}`,
  );
  cursors.after = samples.at(-1)?.at ?? after;
  cursors.changedAt = history?.at(-1)?.at ?? changedAt;
  if (second % 2 === 1) return;
  const { cursor, vehicles } = await runtime.get<MapUpdate>(`/api/v1/dashboard/map?after=${cursors.map}`);
  cursors.map = cursor;
  for (const { id } of vehicles) mapped.add(id);
}

/** Microseconds of CPU for each message processed. */
async function spell(seconds: number, looking: boolean): Promise<number> {
  const processed = async (): Promise<number> => (await runtime.status()).sources[0].in;
  const [countBefore, cpuBefore, started] = [await processed(), cpuMs(runtime.child.pid), performance.now()];
  for (let post = 0; post < seconds * POSTS_A_SECOND; post++) {
    if (looking && post % POSTS_A_SECOND === 0) await look(post / POSTS_A_SECOND);
    await runtime.ingest('vans', Array.from({ length: RATE / POSTS_A_SECOND }, fix));
    await sleep(Math.max(0, started + ((post + 1) * 1000) / POSTS_A_SECOND - performance.now()));
  }
  // What a busy machine leaves over must not count towards the next spell.
  while ((await processed()) < sent) await sleep(200);
  const count = (await processed()) - countBefore;
  return ((cpuMs(runtime.child.pid) - cpuBefore) * 1000) / count;
}

await spell(2 * SPELL_SECONDS, true);
const pairs: { open: number; closed: number }[] = [];
for (let pair = 0; pair < PAIRS; pair++) {
  const open = await spell(SPELL_SECONDS, true);
  await spell(LINGER_SECONDS, false);
  pairs.push({ open, closed: await spell(SPELL_SECONDS, false) });
}
assert.equal((await runtime.status()).deadLetters, 0);
assert.ok(mapped.size > VEHICLES / 2, `the map saw only ${mapped.size} vehicles`);
await runtime.end('SIGTERM');

const extras = pairs.map(({ open, closed }) => (open / closed - 1) * 100);
console.log(`  extra CPU in each pair, %: ${extras.map((extra) => extra.toFixed(1)).join(' ')}`);
report(
  'CPU a message, closed',
  percentile(
    pairs.map(({ closed }) => closed),
    0.5,
  ) * 1000,
  'ns',
);
report('extra CPU while open, median', percentile(extras, 0.5), '%', { under: 5 });
