// The rules of time, on a real process, broker and link. test/time/ covers the cases on a made-up clock.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import mqtt from 'mqtt';
import { expect, onTestFinished, test } from 'vitest';
import { startProxy } from '../chaos/support/proxy.js';
import { type Run, readRecords, startRun } from '../support/cli.js';
import { startMosquitto } from '../support/mosquitto.js';
import { scratch } from '../support/scratch.js';
import { clockOffBy } from '../support/wrong-clock.js';
import { countsOf, type Fix, fleet, lastResults } from '../time/feed.js';

const WINDOW_MS = 1000;
const VEHICLES = fleet(4);

const project = (source: object) =>
  scratch({
    'count.ts': `import { aggregates, defineService, tumblingWindow } from 'contraflow';
export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) => fixes$.pipe(tumblingWindow('w', { size: ${WINDOW_MS}, aggregate: aggregates.count() })),
});`,
    'workflow.json': JSON.stringify({
      name: 'fleet',
      sources: { in: { time: 'time', lateness: 0, idleTimeout: '3s', ...source } },
      services: {
        count: { from: 'in', module: './count.ts' },
        silent: { from: 'in', use: 'silent-vehicle', params: { after: '1s' } },
      },
      sinks: {
        out: { from: 'count', type: 'file', path: 'out.ndjson' },
        alerts: { from: 'silent', type: 'file', path: 'alerts.ndjson' },
      },
    }),
  });

/** Each vehicle's fixes, ten a second, over the last milliseconds. */
function fixesSince(from: number): Fix[] {
  const times = Array.from({ length: Math.floor((Date.now() - from) / 100) }, (_, at) => from + 100 * (at + 1));
  return times.flatMap((time) => VEHICLES.map((vehicle) => ({ vehicle, time })));
}

async function expectWhole(run: Run, folder: string, fixes: Fix[]) {
  const expected = countsOf(fixes, WINDOW_MS);
  const results = () => lastResults(readRecords(join(folder, 'out.ndjson')));
  await run.waitFor(() => Object.entries(expected).every(([window, count]) => results()[window] === count));
  const last = fixes.at(-1)?.time as number;
  const falseAlerts = readRecords(join(folder, 'alerts.ndjson')).filter(({ lastSeen }) => lastSeen < last);
  expect([results(), falseAlerts, (await run.status()).workflows[0].deadLetters]).toEqual([expected, [], 0]);
}

test('a half-open link to the broker makes no record late and raises no alert', async () => {
  const broker = await startMosquitto();
  onTestFinished(() => broker.stop());
  const proxy = await startProxy(broker.port);
  const folder = project({ type: 'mqtt', url: proxy.url, topic: 'fleet', keepalive: '5s' });
  const run = await startRun([join(folder, 'workflow.json')]);
  const client = await mqtt.connectAsync(broker.url);
  onTestFinished(() => client.endAsync());
  const publish = (fixes: Fix[]) =>
    Promise.all(fixes.map((fix) => client.publishAsync('fleet', JSON.stringify(fix), { qos: 1 })));

  const before = fixesSince(Date.now() - 1500);
  await publish(before);
  await run.waitFor(async () => (await run.status()).workflows[0].sources[0].in === before.length);
  proxy.goSilent();
  proxy.refusing = true;
  const activities = new Set<string>();
  await run.waitFor(async () => {
    const [source] = (await run.status()).workflows[0].sources;
    activities.add(source.activity);
    return !source.connected;
  });
  const during = fixesSince(before.at(-1)?.time as number);
  await publish(during);
  proxy.refusing = false;
  await expectWhole(run, folder, [...before, ...during]);
  expect(activities).toEqual(new Set(['active', 'offline']));
});

test('windows close while an HTTP sender backs off after a kill, and are whole once it is back', async () => {
  const folder = project({ type: 'http' });
  const first = await startRun([join(folder, 'workflow.json')]);
  // It stops half-way through a window.
  const end = Math.floor(Date.now() / WINDOW_MS) * WINDOW_MS - WINDOW_MS / 2;
  const before = fixesSince(end - 2000).filter(({ time }) => time <= end);
  await first.ingest('fleet', 'in', before);
  await first.kill();

  const run = await startRun([join(folder, 'workflow.json')]);
  await expectWhole(run, folder, before);
  await sleep(1500);
  const during = fixesSince(end);
  await run.ingest('fleet', 'in', during);
  await expectWhole(run, folder, [...before, ...during]);
  expect(readRecords(join(folder, 'out.ndjson')).filter(({ revised }) => revised)).toHaveLength(VEHICLES.length);
});

test('a gateway whose clock is a year behind refuses no record, and closes its windows', async () => {
  const folder = project({ type: 'http' });
  const run = await startRun([join(folder, 'workflow.json')], { env: clockOffBy(-365 * 86_400_000) });
  const fixes = fixesSince(Date.now() - 3000);
  await run.ingest('fleet', 'in', fixes);
  await expectWhole(run, folder, fixes);
});
