import { readFileSync } from 'node:fs';
import { defineService } from 'contraflow';
import { describe, expect, it } from 'vitest';
import cleaning from '../../src/services/cleaning.js';
import { judgeMotion } from '../../src/services/fleet/motion.js';
import harshDriving from '../../src/services/harsh-driving.js';
import idling from '../../src/services/idling.js';
import speeding from '../../src/services/speeding.js';
import trips from '../../src/services/trips.js';
import { testService } from '../../src/testing/index.js';
import { noRealData, realData } from '../support/real-data.js';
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

it.skipIf(noRealData)(
  'leaves the positions of Austin’s buses alone, though two minutes hide their stops and turns',
  async () => {
    const [, ...rows] = readFileSync(realData('austin/buses.csv'), 'utf8').trim().split('\n').slice(0, 12_000);
    const raw = rows
      .map((row) => row.split(','))
      .map(([vehicle, time, speed, , , lat, lon]) => ({
        vehicle,
        time: Date.parse(time),
        speed: +speed,
        lat: +lat,
        lon: +lon,
      }))
      .sort((a, b) => a.time - b.time);
    const fixes = (await run(cleaning, raw)).output;
    const reported = new Set(fixes.map(({ lat, lon }) => `${lat} ${lon}`));
    const judge = defineService({ key: (fix: Fix) => fix.vehicle, pipeline: (fixes$) => fixes$.pipe(judgeMotion()) });
    const judged = (await run(judge, fixes)).output.filter(({ vehicle }) => vehicle);
    expect(judged.length).toBe(fixes.length);
    expect(judged.filter(({ lat, lon }) => !reported.has(`${lat} ${lon}`)).length).toBeLessThan(fixes.length / 1000);
  },
);
