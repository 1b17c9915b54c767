/** What the map shows: the updates so far, less what has grown old. */
import type { Alert, Cell, MapUpdate, Vehicle } from '../../src/api/routes/dashboard-map.js';

const TRAIL_POINTS = 6;
const LIFETIME_MS = { vehicle: 600_000, cell: 120_000, alert: 120_000 };
const MOST = { vehicles: 2000, cells: 2000, alerts: 30 };

type Seen<T> = T & { seenAt: number };
export type Track = Seen<Vehicle> & { trail: [number, number][] };

export class Scene {
  cursor = 0;
  readonly vehicles = new Map<string, Track>();
  readonly cells = new Map<string, Seen<Cell>>();
  readonly alerts = new Map<string, Seen<Alert>>();

  add({ cursor, vehicles, cells, alerts }: MapUpdate, seenAt: number): void {
    this.cursor = cursor;
    for (const vehicle of vehicles) {
      const trail = this.vehicles.get(vehicle.id)?.trail.slice(1 - TRAIL_POINTS) ?? [];
      renew(this.vehicles, vehicle.id, { ...vehicle, seenAt, trail: [...trail, [vehicle.lat, vehicle.lon]] });
    }
    for (const cell of cells) renew(this.cells, `${cell.cell} ${cell.direction}`, { ...cell, seenAt });
    for (const alert of alerts)
      renew(this.alerts, `${alert.what} ${alert.vehicle} ${alert.time}`, { ...alert, seenAt });
    prune(this.vehicles, MOST.vehicles, seenAt - LIFETIME_MS.vehicle);
    prune(this.cells, MOST.cells, seenAt - LIFETIME_MS.cell);
    prune(this.alerts, MOST.alerts, seenAt - LIFETIME_MS.alert);
  }

  /** Each cell that is not free, at the level of its worst direction. */
  worstCells(): Cell[] {
    const worst = new Map<string, Cell>();
    for (const level of ['slow', 'congested', 'jammed']) {
      for (const cell of this.cells.values()) if (cell.level === level) worst.set(cell.cell, cell);
    }
    return [...worst.values()];
  }
}

function renew<T>(entries: Map<string, T>, key: string, value: T): void {
  entries.delete(key);
  entries.set(key, value);
}

function prune(entries: Map<string, { seenAt: number }>, most: number, oldest: number): void {
  for (const [key, { seenAt }] of entries) if (entries.size > most || seenAt < oldest) entries.delete(key);
}
