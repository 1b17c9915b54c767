/** What one cell saw in one window. Only movements add distance and time; a class says only what a vehicle is. */
import type { ClassifiedVehicle, Direction, Movement } from './records.js';

export interface Travel {
  vehicles: readonly string[];
  metres: number;
  seconds: number;
  /** Speed squared, times seconds. */
  squares: number;
  stoppedSeconds: number;
  longestStop: Movement | undefined;
}

export interface Tally {
  start: number;
  end: number;
  travel: Record<Direction, Travel | undefined>;
  /** The latest for each vehicle. */
  classes: readonly Pick<ClassifiedVehicle, 'vehicle' | 'class' | 'pcu'>[];
}

const NO_TRAVEL: Travel = {
  vehicles: [],
  metres: 0,
  seconds: 0,
  squares: 0,
  stoppedSeconds: 0,
  longestStop: undefined,
};

export function emptyTally(start: number, end: number): Tally {
  return { start, end, travel: { N: undefined, E: undefined, S: undefined, W: undefined }, classes: [] };
}

export function withMovement({ start, end, travel, classes }: Tally, movement: Movement): Tally {
  const { vehicle, direction, metres, seconds, band, stoppedFor } = movement;
  const before = travel[direction] ?? NO_TRAVEL;
  const all = { ...travel };
  all[direction] = {
    vehicles: before.vehicles.includes(vehicle) ? before.vehicles : [...before.vehicles, vehicle],
    metres: before.metres + metres,
    seconds: before.seconds + seconds,
    squares: before.squares + metres ** 2 / seconds,
    stoppedSeconds: before.stoppedSeconds + (band === 'stopped' ? seconds : 0),
    longestStop: stoppedFor > (before.longestStop?.stoppedFor ?? 0) ? movement : before.longestStop,
  };
  return { start, end, travel: all, classes };
}

export function withClass(tally: Tally, { vehicle, class: found, pcu }: ClassifiedVehicle): Tally {
  const others = tally.classes.filter((known) => known.vehicle !== vehicle);
  return { ...tally, classes: [...others, { vehicle, class: found, pcu }] };
}
