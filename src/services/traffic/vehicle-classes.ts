/** The classes of vehicle, and how each is told from a stated kind or a length. */

import type { VehicleClass } from './records.js';

/** Passenger car units: how much of a green light each takes, compared with a car. */
export const PCU: Record<VehicleClass, number> = {
  'two-wheeler': 0.4,
  car: 1,
  van: 1,
  bus: 2,
  truck: 2.3,
  tram: 3,
  unknown: 1,
};

export const HEAVY: readonly VehicleClass[] = ['bus', 'truck', 'tram'];

const NAMES: [VehicleClass, string[]][] = [
  ['two-wheeler', ['two-wheeler', 'bicycle', 'bike', 'moped', 'motorbike', 'motorcycle', 'scooter']],
  ['car', ['car', 'passenger', 'suv', 'taxi']],
  ['van', ['van', 'delivery', 'minibus', 'pickup']],
  ['bus', ['bus', 'coach', 'trolleybus']],
  ['truck', ['truck', 'hgv', 'lorry', 'trailer']],
  ['tram', ['tram', 'streetcar']],
];
const BY_NAME = new Map(NAMES.flatMap(([kind, names]) => names.map((name) => [name, kind] as const)));

export function classOfKind(kind: string | undefined): VehicleClass | undefined {
  return kind === undefined ? undefined : BY_NAME.get(kind.trim().toLowerCase());
}

/** Length alone cannot tell a bus from a truck. */
export function classOfLength(metres: number): VehicleClass {
  if (metres < 2.8) return 'two-wheeler';
  if (metres < 5.3) return 'car';
  return metres < 7.5 ? 'van' : 'truck';
}
