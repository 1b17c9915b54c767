/** How the traffic services divide the road, by H3 cell and compass direction, and the keys that follow from that. */

import type { Detection, Direction, Measures } from './records.js';

export const DIRECTIONS: readonly Direction[] = ['N', 'E', 'S', 'W'];

/** Hexagons about 350 m across. */
export const DEFAULT_RESOLUTION = 9;

export function directionOf(heading: number): Direction {
  return DIRECTIONS[Math.round(heading / 90) & 3];
}

/** The second hexadecimal digit of an H3 index is its resolution. */
export function resolutionOf(cell: string): number {
  return Number.parseInt(cell[1], 16);
}

/** The key of the services that follow one direction of one cell. */
export function roadKey({ cell, direction }: Measures): string {
  if (typeof cell !== 'string' || direction === undefined) {
    throw new Error('the record has no cell and direction; this service reads what traffic-analysis emits');
  }
  return `${cell}/${direction}`;
}

/** The key of the services that follow one vehicle. */
export function requireDetection({ vehicle, cell }: Detection): string {
  if (vehicle === undefined || typeof cell !== 'string') {
    throw new Error('the record has no vehicle and cell; this service reads what vehicle-detection emits');
  }
  return vehicle;
}
