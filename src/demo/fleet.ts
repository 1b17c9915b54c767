/** A simulated fleet, with a rush hour. It keeps no state: a fix follows from the options and the time. */

import type { VehicleFix } from '../operators/geo.js';
import { BLOCK_METRES, chooseRound, positionOn, type Round } from './town.js';

interface FleetOptions {
  seed: number;
  /** How many are on the road at the peak of the rush. Each reports once a second. */
  vehicles: number;
  /** When the simulation begins, in epoch milliseconds. */
  start: number;
  /** The share of the vehicles that drive outside the rush. With 1, the message rate is steady. */
  quietShare?: number;
}

export interface Fleet {
  readonly start: number;
  /** The fixes from `from` up to but not including `to`, in order of time. Both are epoch milliseconds. */
  fixesBetween(from: number, to: number): VehicleFix[];
  /** 0 in quiet traffic, 1 at the peak of the rush. */
  rushAt(time: number): number;
}

interface Vehicle {
  index: number;
  id: string;
  round: Round;
  cruise: number;
  /** Seconds from one junction to the next, with the wait there. */
  blockTime: number;
  headStart: number;
  /** The millisecond of each second at which it reports. */
  phase: number;
}

// Metres a second squared.
const GENTLE = 1.5;
const HARSH = 7.5;
const HARSH_STOP_SHARE = 0.04;
const RUSH_SLOWDOWN = 0.55;
/** The rush rises and falls as one smooth wave, and recurs. These are seconds of the simulation. */
const RUSH = { firstAt: 10, lasts: 50, every: 100 };

export function createFleet({ seed, vehicles, start, quietShare = 0.2 }: FleetOptions): Fleet {
  const fleet = Array.from({ length: vehicles }, (_none, index) => createVehicle(seed, index));
  fleet.sort((a, b) => a.phase - b.phase);

  function fixOf(vehicle: Vehicle, elapsed: number): VehicleFix | undefined {
    const at = elapsed / 1000;
    const level = rushLevel(at);
    if (vehicle.index >= vehicles * (quietShare + (1 - quietShare) * level)) return undefined;
    // Congestion slows the vehicle's own clock, which keeps its speed and its position in agreement.
    const clock = vehicle.headStart + at - RUSH_SLOWDOWN * rushSoFar(at);
    const block = Math.floor(clock / vehicle.blockTime);
    const braking = draw(seed, vehicle.index, 1, block) < HARSH_STOP_SHARE ? HARSH : GENTLE;
    const { metres, speed } = driveBlock(vehicle.cruise, braking, clock - block * vehicle.blockTime);
    const { lat, lon, heading } = positionOn(vehicle.round, block * BLOCK_METRES + metres);
    return {
      vehicle: vehicle.id,
      time: start + elapsed,
      lat: Math.round(lat * 1e6) / 1e6,
      lon: Math.round(lon * 1e6) / 1e6,
      speed: Math.round(speed * (1 - RUSH_SLOWDOWN * level) * 100) / 100,
      heading,
    };
  }

  return {
    start,
    rushAt: (time) => rushLevel((time - start) / 1000),
    fixesBetween(from, to) {
      const fixes: VehicleFix[] = [];
      for (let second = Math.max(0, Math.floor((from - start) / 1000)); start + second * 1000 < to; second++) {
        for (const vehicle of fleet) {
          const elapsed = second * 1000 + vehicle.phase;
          const fix = start + elapsed >= from && start + elapsed < to ? fixOf(vehicle, elapsed) : undefined;
          if (fix) fixes.push(fix);
        }
      }
      return fixes;
    },
  };
}

function createVehicle(seed: number, index: number): Vehicle {
  let draws = 0;
  const random = (): number => draw(seed, index, 0, draws++);
  const cruise = 10 + random() * 5;
  return {
    index,
    id: `van-${String(index + 1).padStart(4, '0')}`,
    round: chooseRound(random),
    cruise,
    blockTime: BLOCK_METRES / cruise + cruise / GENTLE + 1 + random() * 5,
    headStart: random() * 3600,
    phase: Math.floor(random() * 1000),
  };
}

/** In °C. A fridge cycles around 4°, and that of every 60th van lets its cargo get too warm once in each cycle. */
export function cargoTemperature(vehicle: string, elapsedMs: number): number {
  const number = Number(/\d+$/.exec(vehicle));
  const cycle = Math.sin(2 * Math.PI * (elapsedMs / 90_000 + draw(number) * 0.6 - 0.6));
  return Math.round((number % 60 === 1 ? 6 + 3.5 * cycle : 4 + cycle) * 10) / 10;
}

/** Pulls away from one junction, cruises, and brakes to a stop at the next. */
function driveBlock(cruise: number, braking: number, seconds: number): { metres: number; speed: number } {
  const cruisesAt = cruise / GENTLE;
  if (seconds < cruisesAt) return { metres: (GENTLE * seconds ** 2) / 2, speed: GENTLE * seconds };
  const brakesFor = cruise / braking;
  const toStop = Math.max(0, BLOCK_METRES / cruise + (cruisesAt + brakesFor) / 2 - seconds);
  if (toStop > brakesFor) return { metres: cruise * (seconds - cruisesAt / 2), speed: cruise };
  return { metres: BLOCK_METRES - (braking * toStop ** 2) / 2, speed: braking * toStop };
}

/** 0 in quiet traffic, 1 at the peak. `at` is in seconds since the simulation began. */
function rushLevel(at: number): number {
  const { firstAt, lasts, every } = RUSH;
  const into = Math.min(Math.max(0, at - firstAt) % every, lasts);
  return (1 - Math.cos((2 * Math.PI * into) / lasts)) / 2;
}

/** The integral of `rushLevel` up to `at`, which gives a position without stepping through the time before it. */
function rushSoFar(at: number): number {
  const { firstAt, lasts, every } = RUSH;
  const since = Math.max(0, at - firstAt);
  const into = Math.min(since % every, lasts);
  const turn = (2 * Math.PI) / lasts;
  return (Math.floor(since / every) * lasts + into - Math.sin(turn * into) / turn) / 2;
}

/** A number from 0 up to 1 that follows from its arguments alone, so draws can be made in any order. */
function draw(...integers: number[]): number {
  let hash = 0x9e3779b9;
  for (const integer of integers) {
    hash = Math.imul(hash ^ integer, 0x85ebca6b);
    hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
    hash ^= hash >>> 16;
  }
  return (hash >>> 0) / 2 ** 32;
}
