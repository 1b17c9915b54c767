/** What the map shows: the updates so far, less what has grown old. */

import { supersedes } from '../../src/api/fleet/fields.js';
import type { MapUpdate } from '../../src/api/fleet/map-feed.js';
import { type Heard, hasPosition, type Vehicle } from '../../src/api/fleet/positions.js';
import type { Cell } from '../../src/api/fleet/sampler.js';
import { folded } from '../../src/api/fleet/units.js';

const TRAIL_POINTS = 6;
const CELL_LIFETIME_MS = 120_000;
const MOST = { vehicles: 10_000, cells: 2000 };

export type Tracked = Vehicle & { trail: [number, number][] };

export const isTracked = (vehicle: Tracked | Heard): vehicle is Tracked => 'trail' in vehicle;

export class Scene {
  cursor = 0;
  private isSample?: boolean;
  readonly vehicles = new Map<string, Tracked>();
  /** Those that have sent no position. */
  readonly unplaced = new Map<string, Heard>();
  untimed: string[] = [];
  private readonly cells = new Map<string, Cell & { seenAt: number }>();
  /** How far the runtime's clock is ahead of the browser's, which may be wrong. */
  private skew = 0;

  add({ cursor, now, isSample, untimed, vehicles, cells }: MapUpdate): void {
    if (isSample !== this.isSample) for (const known of [this.vehicles, this.unplaced]) known.clear();
    Object.assign(this, { cursor, isSample, untimed, skew: now - Date.now() });
    for (const vehicle of vehicles) {
      const known = this.vehicles.get(vehicle.id);
      if (!supersedes(vehicle, known ?? this.unplaced.get(vehicle.id), now)) continue;
      if (!hasPosition(vehicle)) {
        renew(this.unplaced, vehicle.id, vehicle, MOST.vehicles);
        continue;
      }
      this.unplaced.delete(vehicle.id);
      const trail = known?.trail.slice(1 - TRAIL_POINTS) ?? [];
      renew(this.vehicles, vehicle.id, { ...vehicle, trail: [...trail, [vehicle.lat, vehicle.lon]] }, MOST.vehicles);
    }
    for (const cell of cells) renew(this.cells, `${cell.cell} ${cell.direction}`, { ...cell, seenAt: now }, MOST.cells);
    for (const [key, { seenAt }] of this.cells) if (seenAt < now - CELL_LIFETIME_MS) this.cells.delete(key);
  }

  get now(): number {
    return Date.now() + this.skew;
  }

  /** Those whose names hold the text, in the order of their names, with an exact match first. */
  matching(text: string): (Tracked | Heard)[] {
    const wanted = folded(text.trim());
    const found = [...this.vehicles.values(), ...this.unplaced.values()].filter(({ id }) =>
      folded(id).includes(wanted),
    );
    found.sort((a, b) => BY_NAME.compare(a.id, b.id));
    const exact = found.findIndex(({ id }) => folded(id) === wanted);
    return exact > 0 ? [...found.splice(exact, 1), ...found] : found;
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

const BY_NAME = new Intl.Collator(undefined, { numeric: true });

function renew<T>(entries: Map<string, T>, key: string, value: T, most: number): void {
  entries.delete(key);
  entries.set(key, value);
  if (entries.size > most) entries.delete(entries.keys().next().value as string);
}
