/** Ten million fixes through a workflow into a view with default settings, and then questions to it over HTTP. */
import assert from 'node:assert/strict';
import { startApi } from '../../src/api/server.js';
import type { ViewPage } from '../../src/app/runtime.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { percentile, report } from '../support/report.js';
import { start, until, workbench } from '../support/workbench.js';

const VEHICLES = 1000;
/** Each vehicle sends a fix a second. */
const SECONDS = Number(process.env.RECORDS ?? 10_000_000) / VEHICLES;
const SECONDS_AT_ONCE = 20;
const HOUR = Math.min(3600, SECONDS);
const QUESTIONS = 200;

const folder = workbench({
  'workflow.json': JSON.stringify({
    name: 'views',
    sources: { in: { type: 'http', time: 'time' } },
    sinks: { positions: { from: 'in', type: 'view', key: 'vehicle' } },
  }),
});
const runtime = await start(folder, 1);
const workflow = runtime.workflow();
const tokens = { full: 'the-full-token', read: 'the-read-token', ingest: 'the-ingest-token' };
const api = await startApi({ host: '127.0.0.1', port: 0, tokens, log: silentLogger });
api.serve(runtime);

const end = Date.now();
const timeOf = (second: number): number => end - (SECONDS - second) * 1000;
const stored = (): number => workflow.views.list()[0].records;

const began = performance.now();
for (let second = 0; second < SECONDS; second += SECONDS_AT_ONCE) {
  const fixes = Array.from({ length: SECONDS_AT_ONCE * VEHICLES }, (_, index) => {
    const time = timeOf(second + Math.floor(index / VEHICLES));
    const fix = { vehicle: `van-${index % VEHICLES}`, time, lat: 60.171691, lon: 24.941684, speed: 13.9, heading: 271 };
    return { payload: JSON.stringify(fix) };
  });
  await workflow.ingest('in', fixes);
  await until(() => stored() >= (second - 5 * SECONDS_AT_ONCE) * VEHICLES, 'the view to keep up');
}
await until(() => stored() === SECONDS * VEHICLES, 'the last records');
report('records stored', stored(), 'records');
report('storing', stored() / ((performance.now() - began) / 1000), 'records/s');
report('on disk', workflow.views.list()[0].bytes / stored(), 'bytes a record');

/** The times include reading and parsing the answer. That of the CPU is of all threads, and suffers less on a busy machine. */
async function delays(
  pathOf: (vehicle: string) => string,
  check: (page: ViewPage, vehicle: string) => void,
): Promise<{ taken: number[]; cpu: number[] }> {
  const [taken, cpu]: number[][] = [[], []];
  for (let question = 0; question < QUESTIONS; question++) {
    const vehicle = `van-${(question * 37) % VEHICLES}`;
    const [asked, used] = [performance.now(), process.cpuUsage()];
    const headers = { authorization: `Bearer ${tokens.read}` };
    const page = (await (await fetch(`${api.url}/api/v1/views/${pathOf(vehicle)}`, { headers })).json()) as ViewPage;
    taken.push(performance.now() - asked);
    const { user, system } = process.cpuUsage(used);
    cpu.push((user + system) / 1000);
    check(page, vehicle);
  }
  return { taken, cpu };
}

const hour = await delays(
  (vehicle) => `positions/${vehicle}?since=${timeOf(SECONDS - HOUR)}&limit=10000`,
  ({ records }, vehicle) => {
    const expected = Array.from({ length: HOUR }, (_, back) => `${vehicle} ${timeOf(SECONDS - 1 - back)}`);
    assert.deepEqual(
      records.map(({ key, time }) => `${key} ${time}`),
      expected,
    );
  },
);
report(`a key's last hour of ${HOUR} records, median`, percentile(hour.taken, 0.5), 'ms', { under: 50 });
report('the same, 95th percentile', percentile(hour.taken, 0.95), 'ms');
report('the same, median CPU time', percentile(hour.cpu, 0.5), 'ms');

const latest = await delays(
  () => 'positions',
  ({ records }) =>
    assert.deepEqual(
      records.map(({ time }) => time),
      new Array(VEHICLES).fill(timeOf(SECONDS - 1)),
    ),
);
report(`the latest records of ${VEHICLES} keys, median`, percentile(latest.taken, 0.5), 'ms');
report('the same, median CPU time', percentile(latest.cpu, 0.5), 'ms');

await api.close();
await runtime.stop();
