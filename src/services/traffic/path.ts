import { h3Cell, h3EdgeM } from 'contraflow';
import { resolutionOf } from './grid.js';
import { clamp } from './numbers.js';

export interface Place {
  lat: number;
  lon: number;
  cell: string;
}

const MOST_STEPS = 64;

/** Shares a straight line of `metres` among the cells that it crosses. The shares add up to 1. */
export function cellsAlong(from: Place, to: Place, metres: number): Map<string, number> {
  const resolution = resolutionOf(to.cell);
  const steps = clamp(Math.ceil((4 * metres) / h3EdgeM(resolution)), 2, MOST_STEPS);
  const east = ((to.lon - from.lon + 540) % 360) - 180;
  const cellOf = (step: number): string => {
    if (step === 0) return from.cell;
    if (step === steps - 1) return to.cell;
    const along = (step + 0.5) / steps;
    const lon = ((from.lon + east * along + 540) % 360) - 180;
    return h3Cell({ lat: from.lat + (to.lat - from.lat) * along, lon }, resolution);
  };
  const shares = new Map<string, number>();
  for (let step = 0; step < steps; step++) {
    const cell = cellOf(step);
    shares.set(cell, (shares.get(cell) ?? 0) + 1 / steps);
  }
  return shares;
}
