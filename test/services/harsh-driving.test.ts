import { describe, expect, it } from 'vitest';
import harshDriving from '../../src/services/harsh-driving.js';
import { testService } from '../../src/testing/index.js';
import { at, atSpeeds, drive, fix, run } from './fleet-scenarios.js';

const hardStop = [20, 20, 20, 15, 10, 5, 0, 0, 0];

describe('harsh-driving', () => {
  it('raises one alert for a hard stop, and one for a hard start', async () => {
    const { output } = await run(harshDriving, atSpeeds([...hardStop, 4, 8, 12, 12, 12]));
    expect(output).toMatchObject([
      { type: 'harsh-braking', time: at(6), acceleration: -5, fromKmh: 72, toKmh: 0, durationS: 4 },
      { type: 'harsh-acceleration', time: at(11), acceleration: 4, fromKmh: 0, toKmh: 43.2, durationS: 3 },
    ]);
  });

  it('sees the same stop at 10 Hz', async () => {
    const speeds = Array.from({ length: 100 }, (_, tenth) => Math.max(0, Math.min(20, 35 - tenth / 2)));
    expect((await run(harshDriving, atSpeeds(speeds, 0.1))).output).toMatchObject([{ acceleration: -5 }]);
  });

  it.each([
    ['gentle braking', atSpeeds([10, 8, 6, 4, 2, 0])],
    ['one noisy step', atSpeeds([3, 3, 3, 7.5, 7, 7])],
    ['one wrong speed', atSpeeds([10, 10, 10, 2, 10, 10, 10])],
    ['a fall that no brake gives', atSpeeds([20, 20, 20, 0, 0, 0])],
    ['a frozen position with speed 0', [fix(0, 0, 9), fix(1, 9, 9), fix(2, 18, 9), fix(3, 18, 0), fix(4, 18, 0)]],
    ['a speed of 0 as the position fades', [...atSpeeds([8, 8, 8, 0]), { vehicle: 'van', time: at(4) }]],
    ['a speed that dies on the way', drive([[20, 9]]).map((one, second) => (second < 5 ? one : { ...one, speed: 0 }))],
    [
      'a stale speed that catches up',
      atSpeeds([15, 15, 13, 11, 9, 7, 7, 7, 7]).map((one, second) => (second < 7 ? { ...one, speed: 15 } : one)),
    ],
    ['unknown speeds', [fix(0, 0, 10), fix(1, 10, 10), fix(2, 20), fix(3, 30), fix(4, 40, 10)]],
    ['derived speeds', atSpeeds(hardStop).map((one) => ({ ...one, speedDerived: true }))],
  ])('is silent about %s', async (_, fixes) => {
    const { output, deadLetters } = await run(harshDriving, fixes);
    expect([output, deadLetters]).toEqual([[], []]);
  });

  it('reports a stop after which the tracker sends nothing', async () => {
    const driver = testService(harshDriving);
    await driver.send(atSpeeds([20, 20, 20, 12, 4]));
    await driver.advanceBy('6s');
    expect(driver.output).toMatchObject([{ type: 'harsh-braking', acceleration: -8 }]);
    await driver.advanceBy('11m');
    expect(driver.keys).toBe(0);
  });

  it('on a sparse feed, takes the device’s figure or says that it cannot tell', async () => {
    const fixes = [fix(0, 0, 20), fix(120, 900, 0), fix(240, 2000, 9, { acceleration: -4.5 })];
    const { output, skipped } = await run(harshDriving, fixes);
    expect(output).toMatchObject([{ time: at(240), acceleration: -4.5, basis: 'reported' }]);
    expect(skipped).toEqual({ 'fixes too far apart': 1 });
  });
});
