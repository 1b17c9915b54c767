import { execFileSync } from 'node:child_process';
import { createHmac } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { type Run, readRecords } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { at, FAILED_KG, fixes, loads, PARTS, REFUSED_KG, SECRETS, VANS } from './feed.mjs';
import { startReceiver } from './receiver.mjs';

const fixture = (name: string) => fileURLToPath(new URL(`./format-1/${name}`, import.meta.url));

/** A folder of its own with the fixture's files, and a receiver for its sinks. */
export async function openFixture(name: string) {
  const folder = scratch();
  execFileSync('tar', ['-xzf', fixture(`${name}.tar.gz`), '--no-same-owner', '-C', folder]);
  const receiver = await startReceiver();
  onTestFinished(receiver.close);
  return { folder, file: join(folder, 'workflow.yaml'), receiver };
}

/** The fixtures' secrets, and the receiver's login as a header has it. */
export const ANY_SECRET = new RegExp([...Object.values(SECRETS), btoa(`depot:${SECRETS.receiver}`)].join('|'));

/** The ids that the release gave to the counts of the stored fixes. */
export const releasedIds = () => readFileSync(fixture('count-ids.txt'), 'utf8').trim().split('\n');

/** Results up to here are certain once the whole feed is in. Later ones wait for the clock. */
const SETTLED = 720;

/** What the project gives for the whole feed, worked out without the runtime. */
function expectedEvents() {
  const all = fixes(0, PARTS.end);
  const settled = fixes(0, SETTLED);
  const seen = {};
  const count = all.map(({ vehicle, time }) => {
    const [depot, token] = time < at(PARTS.processed) ? ['north', SECRETS.depot] : ['south', SECRETS.live];
    seen[vehicle] = (seen[vehicle] ?? 0) + 1;
    const signature = createHmac('sha256', token).update(vehicle).digest('hex').slice(0, 8);
    return { vehicle, n: seen[vehicle], depot, signature };
  });
  const minutes = Array.from({ length: SETTLED / 60 }, (_, minute) => minute * 60).flatMap((second) =>
    VANS.flatMap((vehicle) => {
      const inside = fixes(second, second + 60).filter((fix) => fix.vehicle === vehicle);
      const speeds = inside.reduce((sum, fix) => sum + fix.speed, 0);
      return inside.length > 0 ? [{ vehicle, start: at(second), fixes: inside.length, speeds }] : [];
    }),
  );
  const kgAt = (vehicle: string, time: number) =>
    loads(0, PARTS.end).findLast((load) => load.vehicle === vehicle && load.time <= time).kg;
  const trip = { start: at(0), endedBy: 'stop', distanceM: expect.closeTo(4000, -1) };
  return {
    count,
    reminder: VANS.map((vehicle) => ({ vehicle, time: at(300), first: '2024-05-06T08:00:00.000Z' })),
    'fleet-minute': minutes,
    'key-minute': minutes,
    ordered: settled.map(({ vehicle, time }) => ({ vehicle, time })),
    laden: settled.map(({ vehicle, time }) => ({ vehicle, time, kg: kgAt(vehicle, time) })),
    'trip-start': VANS.map((vehicle) => ({ vehicle, time: at(0) })),
    trip: VANS.map((vehicle) => ({ vehicle, ...trip, durationS: vehicle === 'van-3' ? 500 : 400 })),
  };
}

const byVehicle = (records) => records.toSorted((a, b) => a.vehicle.localeCompare(b.vehicle));

/** Sends the rest of the feed to a runtime that has opened a fixture, and checks all that the two have given. */
export async function expectToCarryOn(run: Run, { folder, receiver }: Awaited<ReturnType<typeof openFixture>>) {
  const get = async (path: string) => (await run.request(`/api/v1/${path}`)).json();
  // The time since the kill is an outage, which puts this alert off. So it is the watch that must have survived.
  const watch = await run.waitFor(async () => (await get('services/quiet/state?key=van-3')).states?.quiet);
  expect(watch).toMatchObject({ value: { lastSeen: at(140), silentAt: at(260) }, timers: [expect.any(Number)] });

  for (let second = PARTS.unsent; second < PARTS.end; second += 30) {
    const batches = { loads: loads(second, second + 30), vans: fixes(second, second + 30) };
    for (const [source, records] of Object.entries(batches))
      if (records.length > 0) await run.ingest('fleet', source, records);
  }

  const expected = expectedEvents();
  const given = (type: string) =>
    receiver.events
      .map(({ record }) => record)
      .filter((record) => record.type === type && (record.start ?? record.time ?? 0) < at(SETTLED));
  const counts = () => readRecords(join(folder, 'counts.ndjson'));
  const lastOf = (type: string) => given(type).some((record) => (record.start ?? record.time) >= at(SETTLED - 60));
  await run.waitFor(() => counts().length >= expected.count.length && lastOf('fleet-minute'));
  await run.waitFor(() => Object.entries(expected).every(([type, { length }]) => given(type).length >= length));
  for (const [type, records] of Object.entries(expected))
    expect(byVehicle(given(type)), type).toMatchObject(byVehicle(records));
  expect(given('silent').filter(({ vehicle }) => vehicle !== 'van-3')).toEqual([]);
  expect(counts()).toMatchObject(expected.count);
  expect(new Set(receiver.events.map(({ id }) => id)).size).toBe(receiver.events.length);

  const { letters } = await get('dead-letters');
  expect(letters.toSorted((a, b) => a.reason.localeCompare(b.reason))).toMatchObject([
    { node: 'vans', reason: 'decode', message: { payload: '{"vehicle":"van-1"}' } },
    { node: 'weigh', reason: 'error', record: { kg: FAILED_KG } },
    { node: 'weights', reason: 'rejected', record: { kg: REFUSED_KG } },
  ]);
  const numbers = letters.filter(({ reason }) => reason !== 'decode').map(({ number }) => String(number));
  expect((await run.cli(['dead-letters', 'retry', ...numbers])).code).toBe(0);
  const owed = [FAILED_KG, REFUSED_KG, ...loads(PARTS.unsent, PARTS.end).map(({ kg }) => kg)];
  await run.waitFor(() => owed.every((kg) => receiver.weights.some(({ record }) => record.kg === kg)));

  const { history } = await get('history');
  expect(history.filter(({ action }) => ['insert', 'deploy'].includes(action))).toMatchObject([
    { action: 'insert', outcome: 'applied' },
    { action: 'deploy', outcome: 'applied' },
  ]);
  // No file names it, so it still runs from the bundle that the release stored.
  expect((await run.status()).workflows[0].services.map(({ name }) => name)).toContain('cleaning');
}
