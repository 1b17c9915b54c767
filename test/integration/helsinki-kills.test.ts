import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ANALYTICS } from '../services/fleet-real-data.js';
import { cli, readRecords, startRun } from '../support/cli.js';
import { startMosquitto } from '../support/mosquitto.js';
import { noRealData, realData } from '../support/real-data.js';
import { scratch } from '../support/scratch.js';

const CAPTURES = ['fleet-burst-v1', 'bus-without-gps-v2', 'bus-v2'];
/** The positions in each capture, less its repeats. */
const FIXES = 4840 + 1013 + 489;

/** The captures in order of their dates, then one fix a week later, by when every other vehicle has fallen silent. */
function capture() {
  const lines = CAPTURES.flatMap((name) =>
    readFileSync(realData(`helsinki/${name}.capture`), 'utf8')
      .trimEnd()
      .split('\n'),
  );
  const last = lines.findLast((line) => line.includes('/vp/')) as string;
  return [...lines, last.replaceAll('2024-05-13T', '2024-05-20T').replaceAll('1211', '9999')];
}

async function runFleet(disturbed: boolean) {
  const broker = await startMosquitto();
  onTestFinished(() => broker.stop());
  const folder = scratch({
    'fleet.json': JSON.stringify({
      // Some buses send fixes up to a minute old. With less lateness, which of them are late depends on when ticks fall.
      sources: { buses: { type: 'mqtt', url: broker.url, profile: 'hfp', lateness: '2m' } },
      services: {
        cleaning: { from: 'buses', use: 'cleaning' },
        ...Object.fromEntries(ANALYTICS.map((use) => [use, { from: 'cleaning', use }])),
      },
      sinks: {
        fixes: { from: 'cleaning', type: 'file', path: 'fixes.ndjson' },
        events: { from: ANALYTICS, type: 'file', path: 'events.ndjson' },
      },
    }),
    'trips.ts': readFileSync('src/services/trips.ts', 'utf8')
      .replaceAll("'./", `'${process.cwd()}/src/services/`)
      .replace("'1'", "'2'"),
  });
  const lines = capture();
  writeFileSync(join(folder, 'all.capture'), `${lines.join('\n')}\n`);
  let run = await startRun([join(folder, 'fleet.json')]);
  const status = async () => (await run.status()).workflows[0];
  const published = cli(['publish', join(folder, 'all.capture'), '--url', broker.url, '--rate', '500']);

  for (const [at, count] of disturbed ? [800, 3000, 5200, 6200].entries() : []) {
    await run.waitFor(async () => (await status()).sources[0].in >= count);
    if (at === 1) expect(await run.cli(['deploy', 'trips', 'trips.ts'])).toMatchObject({ code: 0 });
    await run.kill();
    run = await startRun([join(folder, 'fleet.json')]);
  }
  expect((await published).code).toBe(0);
  const read = (name: string) => readRecords(join(folder, name));
  await run.waitFor(() =>
    read('events.ndjson').some(({ type, time }) => type === 'vehicle-silent' && time > Date.UTC(2024, 4, 13)),
  );
  // That event may be from before the last kill, and the counts catch up as the journal is replayed.
  await run.waitFor(async () => (await status()).sources[0].in >= lines.length);
  const { sources, deadLetters } = await status();
  if (deadLetters > 0) expect.fail((await run.cli(['dead-letters'])).stdout);
  expect([sources[0].in, (await run.stop()).code]).toEqual([lines.length, 0]);
  // Order is promised for each vehicle.
  const inOrder = (name: string) => read(name).sort((a, b) => a.vehicle.localeCompare(b.vehicle));
  return {
    fixes: inOrder('fixes.ndjson').filter(({ vehicle }) => vehicle !== '0012/09999'),
    events: read('events.ndjson')
      .map((event) => JSON.stringify(event))
      .sort(),
  };
}

test.skipIf(noRealData)(
  "Helsinki's captures give the fleet services' same results through a swap and four kills",
  async () => {
    const [calm, disturbed] = await Promise.all([runFleet(false), runFleet(true)]);
    expect(disturbed.fixes).toEqual(calm.fixes);
    expect(disturbed.events).toEqual(calm.events);
    expect(calm.fixes).toHaveLength(FIXES);
  },
);
