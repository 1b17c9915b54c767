// Mean speed and density for each square of the map. A period is reported when the cell's next one begins.
import { defineService, keyedScan, type VehicleFix } from 'contraflow';
import { filter, map } from 'rxjs';

const CELL_KM = 0.5;
const CELL_DEGREES = CELL_KM / 111.32;

interface Period {
  cell: string;
  start: number;
  vehicles: string[];
  fixes: number;
  speedSum: number;
}

interface Cell {
  open?: Period;
  /** Set only by the fix that ends a period. */
  closed?: Period;
}

function cellOf({ lat, lon }: VehicleFix): string {
  if (lat === undefined || lon === undefined) return 'nowhere';
  const row = Math.floor(lat / CELL_DEGREES);
  // Meridians draw together towards the poles, so each row has a width in degrees of its own.
  const width = CELL_DEGREES / Math.cos(((row + 0.5) * CELL_DEGREES * Math.PI) / 180);
  return `${row}:${Math.floor(lon / width)}`;
}

function add({ open }: Cell, fix: VehicleFix, periodMs: number): Cell {
  const start = Math.floor(fix.time / periodMs) * periodMs;
  // A late fix counts towards the open period, because its own is already reported.
  const period = open && start <= open.start ? open : { cell: cellOf(fix), start, vehicles: [], fixes: 0, speedSum: 0 };
  const vehicles: string[] = period.vehicles;
  return {
    open: {
      ...period,
      vehicles: vehicles.includes(fix.vehicle) ? vehicles : [...vehicles, fix.vehicle],
      fixes: period.fixes + 1,
      speedSum: period.speedSum + (fix.speed ?? 0),
    },
    closed: period === open ? undefined : open,
  };
}

export default defineService({
  version: '1',
  key: cellOf,
  params: ({ seconds = 10 }) => {
    if (typeof seconds !== 'number' || seconds <= 0) throw new Error('seconds must be a number above 0');
    return { seconds };
  },
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      filter(({ lat, lon, speed }) => lat !== undefined && lon !== undefined && speed !== undefined),
      keyedScan(
        'period',
        (cell, fix) => add(cell, fix, params.seconds * 1000),
        (): Cell => ({}),
      ),
      map(({ closed }) => closed),
      filter((period) => period !== undefined),
      map(({ cell, start, vehicles, fixes, speedSum }) => ({
        cell,
        time: start,
        vehicles: vehicles.length,
        vehiclesPerKm2: vehicles.length / CELL_KM ** 2,
        meanKmh: Math.round((speedSum / fixes) * 3.6),
      })),
    ),
});
