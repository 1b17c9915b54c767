/** Plays the simulated fleet and town to an MQTT broker, in real time. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Publisher } from '../mqtt/publisher.js';
import { cargoTemperature, type Fleet } from './fleet.js';
import { roadsideReports } from './town.js';

const STEP_MS = 50;
// After a laptop wakes, the hours that it slept are not worth sending.
const LONGEST_CATCH_UP_MS = 5000;

/** Publishes each fix and roadside report when the wall clock reaches its time, until `over` says so. */
export async function driveFleet(fleet: Fleet, publisher: Publisher, over: () => boolean): Promise<void> {
  let sentUpTo = fleet.start;
  while (!over()) {
    await sleep(STEP_MS);
    const now = Math.max(Date.now(), sentUpTo);
    const from = Math.max(sentUpTo, now - LONGEST_CATCH_UP_MS);
    const fixes = fleet.fixesBetween(from, now);
    for (const { topic, record } of roadsideReports(fleet.start, from, now, fixes)) {
      await publisher.publish(topic, JSON.stringify(record));
    }
    for (const { vehicle, ...reading } of fixes) {
      const cargoC = cargoTemperature(vehicle, reading.time - fleet.start);
      await publisher.publish(`fleet/${vehicle}/telemetry`, JSON.stringify({ ...reading, cargoC }));
    }
    sentUpTo = now;
  }
}
