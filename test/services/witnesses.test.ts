import { describe, expect, it } from 'vitest';
import cleaning from '../../src/services/cleaning.js';
import harshDriving from '../../src/services/harsh-driving.js';
import idling from '../../src/services/idling.js';
import speeding from '../../src/services/speeding.js';
import trips from '../../src/services/trips.js';
import { testService } from '../../src/testing/index.js';
import { run } from './fleet-scenarios.js';
import { FAULTS, type Fix, seeded, simulate } from './simulated-drive.js';

/** As on a live feed: the fleet's clock trails arrival by 5 s, and stored fixes are uploaded one a second. */
async function cleaned(fixes: Fix[]) {
  const driver = testService(cleaning);
  let [now, ticked] = [0, 0];
  for (const fix of fixes) {
    now = fix.time >= now - 1 ? fix.time : now + 1000;
    if (now - ticked >= 5000) {
      ticked = now;
      await driver.advanceTo(now - 5000);
    }
    await driver.send(fix);
  }
  await driver.end();
  expect(driver.deadLetters).toEqual([]);
  return driver.output;
}

const SEEDS = Number(process.env.DRIVES ?? 2);

describe.each([1, 10, 30])('a simulated drive with a fix every %i s', (interval) => {
  it.each(Object.keys(FAULTS))('keeps its trips, and raises no alert, with %s', async (fault) => {
    for (let seed = 1; seed <= SEEDS; seed++) {
      const random = seeded(seed * 1000 + interval + fault.length * 31);
      const drive = simulate(random, interval, seed % 2 === 0);
      const fixes = await cleaned(FAULTS[fault](drive.fixes, random));
      const found = (await run(trips, fixes)).output.filter(({ type }) => type === 'trip');
      const shares = found.map(({ distanceM }, index) => Math.abs(distanceM / drive.trips[index] - 1));
      expect
        .soft(
          shares.map((share) => (share < 0.03 ? 'right' : share)),
          `seed ${seed}`,
        )
        .toEqual(['right', 'right']);
      // The drive never passes 81 km/h or 1.5 m/s², and its engine never runs for long at rest.
      expect.soft(Math.max(...found.map(({ maxKmh = 0 }) => maxKmh)), `seed ${seed}`).toBeLessThan(82);
      for (const service of [speeding, harshDriving, ...(fault.includes('never off') ? [] : [idling])]) {
        const { output, deadLetters } = await run(service, fixes);
        expect.soft([output, deadLetters], `seed ${seed}`).toEqual([[], []]);
      }
    }
  });
});
