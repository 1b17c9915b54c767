import { setTimeout as sleep } from 'node:timers/promises';
import type { Publisher } from '../mqtt/publisher.js';
import type { Fleet } from './fleet.js';

const STEP_MS = 50;
// After a laptop wakes, the hours that it slept are not worth sending.
const LONGEST_CATCH_UP_MS = 5000;

/** Publishes each fix when the wall clock reaches its time, until `over` says so. */
export async function driveFleet(fleet: Fleet, publisher: Publisher, over: () => boolean): Promise<void> {
  let sentUpTo = Date.now();
  while (!over()) {
    await sleep(STEP_MS);
    const now = Math.max(Date.now(), sentUpTo);
    for (const { vehicle, ...reading } of fleet.fixesBetween(Math.max(sentUpTo, now - LONGEST_CATCH_UP_MS), now)) {
      await publisher.publish(`fleet/${vehicle}/telemetry`, JSON.stringify(reading));
    }
    sentUpTo = now;
  }
}
