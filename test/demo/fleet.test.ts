import { expect, it } from 'vitest';
import { createFleet } from '../../src/demo/fleet.js';

const start = Date.UTC(2026, 0, 1);
const options = { seed: 7, vehicles: 100, start };
const at = (seconds: number) => start + seconds * 1000;

it('gives the same fixes however the time is cut, and others for another seed', () => {
  const whole = createFleet(options).fixesBetween(at(20), at(24));
  const fleet = createFleet(options);
  const later = fleet.fixesBetween(at(21.337), at(24));
  expect([...fleet.fixesBetween(at(20), at(21.337)), ...later]).toEqual(whole);
  expect(whole.map(({ time }) => time)).toEqual(whole.map(({ time }) => time).sort());
  expect(createFleet({ ...options, seed: 8 }).fixesBetween(at(20), at(24))).not.toEqual(whole);
});

it('has a rush within the first minute, and again later', () => {
  const rateAt = (second: number) => createFleet(options).fixesBetween(at(second), at(second + 1)).length;
  expect([0, 35, 80, 135].map(rateAt)).toEqual([20, 100, 20, 100]);
});

it('moves each vehicle as far as its speed says, and sometimes brakes hard', () => {
  const last = new Map();
  const drops = [];
  const errors = [];
  for (const fix of createFleet({ ...options, quietShare: 1 }).fixesBetween(at(0), at(200))) {
    const before = last.get(fix.vehicle);
    last.set(fix.vehicle, fix);
    if (!before) continue;
    // Along the roads, which run north and east.
    const metres = (Math.abs(fix.lat - before.lat) + Math.abs(fix.lon - before.lon) * 0.4973) * 111_320;
    errors.push(Math.abs(metres - (fix.speed + before.speed) / 2));
    drops.push(before.speed - fix.speed);
  }
  expect(errors).toHaveLength(100 * 199);
  expect(Math.max(...errors)).toBeLessThan(1.2);
  const harsh = drops.filter((drop) => drop >= 3).length;
  expect(harsh).toBeGreaterThan(10);
  expect(harsh).toBeLessThan(100);
});
