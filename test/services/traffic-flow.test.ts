import { testService, testWorkflow } from 'contraflow/testing';
import { cellToLatLng, latLngToCell } from 'h3-js';
import { describe, expect, it } from 'vitest';
import analysis from '../../src/services/traffic-analysis.js';
import classification from '../../src/services/vehicle-classification.js';
import detection from '../../src/services/vehicle-detection.js';
import velocity from '../../src/services/velocity-classification.js';

const T = Date.UTC(2026, 0, 5, 8);
const cell = latLngToCell(60.2, 24.9, 9);
const [lat, lon] = cellToLatLng(cell);
const north = (metres: number) => lat + metres / 111_195;
const seen = (second: number, metres: number, more = {}) => ({
  type: 'detection' as const,
  source: 'probe' as const,
  vehicle: 'a',
  time: T + second * 1000,
  lat: north(metres),
  lon,
  cell: latLngToCell(north(metres), lon, 9),
  ...more,
});

describe('vehicle-detection', () => {
  it('gives probes and cameras one shape, and accounts for what it cannot use', async () => {
    const driver = testService(detection);
    const at = { time: T, lat, lon };
    await driver.send([
      { ...at, vehicle: 7, speed: null, heading: '90' },
      { ...at, camera: 'c', track: 3, length: 12 },
      { ...at, camera: 'c', confidence: 0.2 },
      { ...at, vehicle: 'a', lat: 0, lon: 0 },
      { ...at, vehicle: 'a', lat: null },
      { ...at, vehicle: 'a', ignition: false },
      at,
    ] as never);
    expect(driver.output).toEqual([
      { ...at, type: 'detection', source: 'probe', vehicle: '7', cell, heading: 90 },
      { ...at, type: 'detection', source: 'camera', vehicle: 'c/3', cell, length: 12, camera: 'c', anonymous: true },
    ]);
    expect(driver.skipped).toEqual({ 'low-confidence': 1, 'bad-position': 1, 'no-position': 1, parked: 1 });
    expect(driver.deadLetters).toMatchObject([{ error: expect.stringContaining("neither 'vehicle' nor 'camera'") }]);
  });
});

describe('vehicle-classification', () => {
  it('prefers a stated kind to lengths, and speaks only when there is news', async () => {
    const driver = testService(classification);
    const evidence = [{}, {}, { length: 5 }, { length: 7 }, { kind: 'Coach' }, { length: 4 }];
    await driver.send([...evidence.map((more, second) => seen(second, 0, more)), seen(40, 0), seen(41, 500)]);
    expect(driver.output.map((record) => record.class)).toEqual(['unknown', 'car', 'van', 'bus', 'bus', 'bus']);
  });
});

describe('velocity-classification', () => {
  it('shares a long step among the cells that it crosses', async () => {
    const driver = testService(velocity);
    await driver.send([seen(0, 0), seen(60, 900)]);
    const expected = new Map<string, number>();
    for (let metre = 0.5; metre < 900; metre++) {
      const crossed = latLngToCell(north(metre), lon, 9);
      expected.set(crossed, (expected.get(crossed) ?? 0) + 1);
    }
    expect(driver.output.map((movement) => movement.cell)).toEqual([...expected.keys()]);
    for (const movement of driver.output) {
      expect(Math.abs(movement.metres - Number(expected.get(movement.cell)))).toBeLessThan(50);
      expect(movement).toMatchObject({ direction: 'N', band: 'moving' });
    }
    expect(driver.output.reduce((sum, { seconds }) => sum + seconds, 0)).toBeCloseTo(60);
    expect(driver.output.reduce((sum, { metres }) => sum + metres, 0)).toBeCloseTo(900, 0);
  });

  it('times a stop through drifting positions, and drops repeats and jumps', async () => {
    const driver = testService(velocity);
    await driver.send([seen(0, 0), seen(1, 10), seen(2, 10), seen(3, 14), seen(3, 14), seen(4, 7), seen(5, 400_000)]);
    expect(driver.output.map(({ stoppedFor, direction }) => `${direction}${stoppedFor}`)).toEqual([
      'N0',
      'N1',
      'N2',
      'N3',
    ]);
    expect(driver.skipped).toEqual({ 'out-of-order': 1, jump: 1 });
    await driver.advanceBy('3m');
    expect(driver.keys).toBe(0);
  });
});

describe('traffic-analysis', () => {
  const moved = (vehicle: string, metres: number, seconds: number, more = {}) =>
    ({
      ...seen(20, 0),
      type: 'movement',
      vehicle,
      direction: 'N',
      metres,
      seconds,
      band: 'moving',
      stoppedFor: 0,
      ...more,
    }) as never;
  const classed = (vehicle: string, kind: string, pcu: number) =>
    ({ type: 'vehicle-class', vehicle, time: T, cell, class: kind, pcu }) as never;

  it("follows Edie's definitions, and counts a classified vehicle once", async () => {
    const driver = testService(analysis, { params: { window: '60s', roadLength: 200, penetration: 0.25 } });
    await driver.send([moved('a', 100, 5), classed('a', 'car', 1), classed('b', 'bus', 2), classed('b', 'bus', 2)]);
    driver.restart();
    await driver.send([moved('a', 100, 5), moved('b', 200, 40), moved('c', 30, 3, { direction: 'S' })]);
    await driver.advanceTo(T + 59_999);
    // 400 m and 50 s in 200 m × 60 s, from one vehicle in four. The mean of the two speeds would be 12.5.
    expect(driver.take()).toMatchObject([
      {
        direction: 'N',
        vehicles: 2,
        speed: 8,
        flow: 480,
        density: 16.67,
        speedDeviation: 6,
        pcu: 1.5,
        heavyShare: 0.5,
      },
      { direction: 'S', vehicles: 1, speed: 10, flow: 36, density: 1, start: T, time: T + 60_000 },
    ]);
    expect(driver.keys).toBe(0);
    await driver.send(moved('a', 1, 1));
    expect(driver.deadLetters).toMatchObject([{ reason: 'late' }]);
  });

  it("takes the nearest station's weather of the window's own time", async () => {
    const driver = testService(analysis);
    const report = (station: string, metres: number, second: number, surface: string) =>
      ({ ...seen(second, metres), type: 'road-weather', station, surface }) as never;
    await driver.send([report('far', 9000, 0, 'ice'), report('near', 900, 0, 'wet'), report('near', 900, 600, 'snow')]);
    await driver.send([
      moved('a', 10, 1),
      moved('a', 10, 1, { time: T + 700_000 }),
      moved('a', 10, 1, { time: T + 9e6 }),
    ]);
    await driver.end();
    expect(driver.output.map(({ weather }) => weather?.surface)).toEqual(['wet', 'snow', undefined]);
  });
});

describe('configs/traffic.yaml', () => {
  /** A car comes every 10 s at 10 m/s, and waits at the centre of the cell for as long as `waitOf` says. */
  async function drive(waitOf: (car: number) => number) {
    const driver = await testWorkflow('configs/traffic.yaml');
    const phases = [{ directions: ['N', 'S'] }, { directions: ['E', 'W'] }];
    await driver.send('traffic-lights', [{ time: T, lat, lon, phases }], { topic: 'lights/j1' });
    await driver.send('weather', [{ time: T, temperature: 9, precipitation: 2 }], { topic: 'weather/w1' });
    for (let car = 0; car < 40; car++) {
      const wait = waitOf(car);
      const fixes = Array.from({ length: 21 + wait }, (_, second) => {
        const metres = 10 * (Math.min(second, 10) + Math.max(0, second - 10 - wait)) - 100;
        return { time: T + (car * 10 + second) * 1000, lat: north(metres), lon };
      });
      await driver.send('vehicles', fixes, { topic: `fleet/car-${car}/telemetry` });
    }
    await driver.end();
    expect(driver.deadLetters).toEqual([]);
    return driver;
  }

  it('raises nothing for a signal that is red for 50 s of every 90', async () => {
    const driver = await drive((car) => Math.max(0, 50 - ((car * 10) % 90)));
    expect(driver.output('incidents')).toEqual([]);
    const roads = driver.output('roads') as { metres: number }[];
    expect(roads.reduce((sum, { metres }) => sum + metres, 0)).toBeCloseTo(40 * 200, -1);
    expect(roads[0]).toMatchObject({ cell, direction: 'N', weather: { surface: 'wet' } });
    expect(driver.output('plans')).toHaveLength(roads.length);
    expect(driver.output('risk')).toHaveLength(roads.length);
  });

  it('names a vehicle that has stopped within two minutes', async () => {
    const driver = await drive((car) => (car === 10 ? 200 : 0));
    const stops = (driver.output('incidents') as { event: string; time: number }[]).filter(
      ({ event }) => event === 'stopped-vehicle',
    );
    expect(stops).toMatchObject([{ phase: 'start', vehicle: 'car-10', since: T + 110_000 }, { phase: 'end' }]);
    expect(stops[0].time - (T + 110_000)).toBeLessThan(120_000);
  });
});
