import { DIRECTIONS } from './grid.js';
import { numberIn } from './numbers.js';
import type { Direction, SignalStatus } from './records.js';

export interface Junction {
  junction: string;
  lat: number;
  lon: number;
  phases: { name: string; directions: Direction[]; lanes: number }[];
}

export function readJunction(status: SignalStatus): Junction {
  const { junction, phases } = status;
  if (junction === undefined) throw new Error("the record is neither a cell's traffic nor a signal with a 'junction'");
  const lat = numberIn(status.lat);
  const lon = numberIn(status.lon);
  if (lat === undefined || lon === undefined) throw new Error(`junction ${junction} needs 'lat' and 'lon'`);
  if (!Array.isArray(phases) || phases.length === 0) throw new Error(`junction ${junction} needs a list of 'phases'`);
  return {
    junction: String(junction),
    lat,
    lon,
    phases: phases.map((phase, index) => {
      const place = `phase ${index + 1} of junction ${junction}`;
      const directions = phase?.directions;
      if (!Array.isArray(directions) || directions.some((direction) => !DIRECTIONS.includes(direction))) {
        throw new Error(`${place} needs 'directions', a list from ${DIRECTIONS.join(', ')}`);
      }
      const lanes = numberIn(phase.lanes) ?? 1;
      if (lanes <= 0) throw new Error(`${place} has ${lanes} lanes`);
      return { name: phase.name ?? directions.join(''), directions, lanes };
    }),
  };
}
