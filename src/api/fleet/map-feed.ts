/**
 * What the map shows, while a page asks for it. Vehicles come from the views that show positions, or without one from
 * a sample of passing records. Traffic cells always come from that sample.
 */

import { Mutex } from '../../base/waiting.js';
import type { WorkflowHandle } from '../../runtime/public/handles.js';
import { timedView, untimedSources } from './clock.js';
import { supersedes } from './fields.js';
import { type Heard, LatestPositions, MOST_VEHICLES, positionViews, type Vehicle } from './positions.js';
import { type Cell, Sampler } from './sampler.js';

/** What was seen after the cursor that the request gave. */
export interface MapUpdate {
  cursor: number;
  /** The runtime's clock, by which ages are told. */
  now: number;
  /** No view shows positions. */
  isSample: boolean;
  /** The sources of what is shown that map no time. */
  untimed: string[];
  vehicles: (Vehicle | Heard)[];
  cells: Cell[];
}

const MOST_CELLS = 2000;
/** It ends this long after the last request. */
const LEASE_MS = 6000;

export class MapFeed {
  private vehicles = new Recent<Vehicle | Heard>(MOST_VEHICLES);
  private readonly cells = new Recent<Cell>(MOST_CELLS);
  private readers: LatestPositions[] = [];
  /** The views that the readers are for. */
  private followed = '[]';
  private readonly sampler: Sampler;
  private readonly reading = new Mutex();
  private readonly lease: NodeJS.Timeout;
  private isClosed = false;
  /** Starts at the time, so that a page's cursor from an earlier feed is behind this one's. */
  private cursor = Date.now();

  constructor(
    private readonly workflow: Pick<WorkflowHandle, 'graph' | 'source' | 'tap' | 'service' | 'views'>,
    private readonly closed: () => void,
  ) {
    this.lease = setTimeout(() => this.close(), LEASE_MS).unref();
    this.sampler = new Sampler(workflow, {
      vehicle: (vehicle) => this.move(vehicle),
      cell: (cell) => this.cells.set(`${cell.cell} ${cell.direction}`, cell, this.cursor),
    });
  }

  read(after: number): Promise<MapUpdate> {
    this.lease.refresh();
    return this.reading.run(async () => {
      const isSample = !this.followViews();
      if (!this.isClosed) this.sampler.followGraph(isSample);
      for (const reader of this.readers) for await (const vehicle of reader.news()) this.move(vehicle);
      const [cursor, now] = [this.cursor, Date.now()];
      this.cursor = Math.max(cursor + 1, now);
      const shown = this.workflow.views.list().flatMap(({ name, show }) => (show ? [name] : []));
      const untimed = untimedSources(this.workflow, [...shown, ...this.sampler.placing]);
      return { cursor, now, isSample, untimed, vehicles: this.vehicles.after(after), cells: this.cells.after(after) };
    });
  }

  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    clearTimeout(this.lease);
    this.sampler.close();
    this.closed();
  }

  /** Gives whether any view shows positions. */
  private followViews(): boolean {
    const { views } = this.workflow;
    const timed = positionViews(views).map(({ name }) => timedView(this.workflow, name));
    if (JSON.stringify(timed) !== this.followed) {
      this.followed = JSON.stringify(timed);
      this.readers = timed.map((view) => new LatestPositions(views, view));
      this.vehicles = new Recent(MOST_VEHICLES);
    }
    return timed.length > 0;
  }

  private move(vehicle: Vehicle | Heard): void {
    if (supersedes(vehicle, this.vehicles.get(vehicle.id), Date.now()))
      this.vehicles.set(vehicle.id, vehicle, this.cursor);
  }
}

/** The newest value of each key, for a bounded number of keys. */
class Recent<T> {
  private readonly entries = new Map<string, { value: T; cursor: number }>();

  constructor(private readonly most: number) {}

  get(key: string): T | undefined {
    return this.entries.get(key)?.value;
  }

  set(key: string, value: T, cursor: number): void {
    this.entries.delete(key);
    this.entries.set(key, { value, cursor });
    if (this.entries.size > this.most) this.entries.delete(this.entries.keys().next().value as string);
  }

  after(cursor: number): T[] {
    return [...this.entries.values()].filter((entry) => entry.cursor > cursor).map(({ value }) => value);
  }
}
