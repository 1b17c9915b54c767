/** Feeds the map from taps that take turns to rest, so its cost does not grow with the rate. */
import type { TappedRecord, WorkflowHandle } from '../../runtime/public/handles.js';
import type { Alert, Cell, MapUpdate, Position, Vehicle } from './answers.js';

/** Records a second taken from a node, by the best that it has given. */
const ALLOWANCE = { vehicles: 500, events: 200, nothing: 10 };
const SMALLEST_TURN = 50;
const LONGEST_REST_MS = 30_000;
/** Sampling ends this long after the last request. */
const LEASE_MS = 6000;

interface Feed {
  name: string;
  isSource: boolean;
  gives: keyof typeof ALLOWANCE;
  /** Ends its tap or its rest. */
  stop(): void;
}

export class MapSampler {
  private readonly feeds = new Map<string, Feed>();
  private readonly vehicles = new Recent<Vehicle>(2000);
  private readonly cells = new Recent<Cell>(2000);
  private readonly alerts = new Recent<Alert>(50);
  private readonly lease: NodeJS.Timeout;
  /** Starts at the time, so that a page's cursor from an earlier sampler is behind this one's. */
  private cursor = Date.now();

  constructor(
    private readonly workflow: Pick<WorkflowHandle, 'graph' | 'tap'>,
    private readonly closed: () => void,
  ) {
    this.lease = setTimeout(() => this.close(), LEASE_MS).unref();
  }

  read(after: number): MapUpdate {
    this.lease.refresh();
    this.followGraph();
    const cursor = this.cursor;
    this.cursor = Math.max(cursor + 1, Date.now());
    const { vehicles, cells, alerts } = this;
    return { cursor, vehicles: vehicles.after(after), cells: cells.after(after), alerts: alerts.after(after) };
  }

  close(): void {
    clearTimeout(this.lease);
    for (const feed of this.feeds.values()) feed.stop();
    this.closed();
  }

  private followGraph(): void {
    const nodes = this.workflow.graph().nodes.filter(({ kind }) => kind !== 'sink');
    for (const feed of this.feeds.values()) {
      if (nodes.some(({ name }) => name === feed.name)) continue;
      feed.stop();
      this.feeds.delete(feed.name);
    }
    for (const { name, kind } of nodes) {
      if (this.feeds.has(name)) continue;
      const feed: Feed = { name, isSource: kind === 'source', gives: 'nothing', stop: () => {} };
      this.feeds.set(name, feed);
      this.takeTurn(feed);
    }
  }

  private takeTurn(feed: Feed): void {
    const started = performance.now();
    let taken = 0;
    try {
      feed.stop = this.workflow.tap(feed.name, (records) => {
        for (const record of records.slice(-ALLOWANCE.vehicles)) this.note(feed, record);
        taken += records.length;
        const allowance = ALLOWANCE[feed.gives];
        if (taken < Math.max(SMALLEST_TURN, allowance / 2)) return;
        feed.stop();
        // By a random factor, or a fleet that reports each second would always show the same vehicles.
        const dueMs = ((taken * 1000) / allowance) * (0.75 + Math.random() / 2);
        const restMs = Math.min(LONGEST_REST_MS, Math.max(0, dueMs - (performance.now() - started)));
        const rest = setTimeout(() => this.takeTurn(feed), restMs).unref();
        feed.stop = () => clearTimeout(rest);
      });
    } catch {
      // The node was removed during its rest, or the workflow is stopping. The next request looks again.
      this.feeds.delete(feed.name);
    }
  }

  private note(feed: Feed, { id, time, value }: TappedRecord): void {
    if (typeof value !== 'object' || value === null) return;
    const record = value as Record<string, unknown>;
    const [cell, alert] = [cellIn(record), alertIn(record)];
    if (cell) this.cells.set(`${cell.cell} ${cell.direction}`, cell, this.cursor);
    const vehicle = this.givesVehicles(feed) && (feed.isSource || !alert) ? vehicleIn(record) : undefined;
    if (vehicle) this.vehicles.set(vehicle.id, vehicle, this.cursor);
    if (alert) {
      const last = alert.vehicle === undefined ? undefined : this.vehicles.get(alert.vehicle);
      this.alerts.set(id, { lat: last?.lat, lon: last?.lon, ...alert, node: feed.name, time }, this.cursor);
    }
    if (vehicle) feed.gives = 'vehicles';
    else if (cell || alert) feed.gives = feed.gives === 'vehicles' ? 'vehicles' : 'events';
  }

  /** Services mostly repeat their sources' positions, so one is used only if nothing else has any. */
  private givesVehicles(feed: Feed): boolean {
    if (feed.isSource) return true;
    for (const other of this.feeds.values()) {
      if (other === feed || other.gives !== 'vehicles') continue;
      if (feed.gives === 'vehicles') feed.gives = 'nothing';
      return false;
    }
    return true;
  }
}

/** The newest value of each key, for a bounded number of keys. */
export class Recent<T> {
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
    const values: T[] = [];
    for (const entry of this.entries.values()) if (entry.cursor > cursor) values.push(entry.value);
    return values;
  }
}

/** Tells from its fields whether a record belongs on the map. */

type Fields = Record<string, unknown>;

const LONGEST_TEXT = 120;
const IDS = ['vehicle', 'vehicleId', 'vehicle_id', 'device', 'deviceId', 'device_id', 'imei', 'tid', 'id'];
const LATITUDES = ['lat', 'latitude'];
const LONGITUDES = ['lon', 'lng', 'long', 'longitude'];
const LEVELS = ['free', 'slow', 'congested', 'jammed'];
const ALARMING = /alert|alarm|warning|incident|harsh|speeding|idling|geofence|silent/i;

function textIn(record: Fields, names: string[]): string | undefined {
  for (const name of names) {
    const value = record[name];
    if (typeof value === 'number' || (typeof value === 'string' && value)) return String(value).slice(0, LONGEST_TEXT);
  }
  return undefined;
}

/** CSV files and some trackers give numbers as text. */
function numberIn(record: Fields, names: string[]): number {
  for (const name of names) {
    const value = record[name];
    if (typeof value === 'number' || (typeof value === 'string' && value.trim())) return Number(value);
  }
  return Number.NaN;
}

function ownPosition(record: unknown): Position | undefined {
  if (typeof record !== 'object' || record === null) return undefined;
  const lat = numberIn(record as Fields, LATITUDES);
  const lon = numberIn(record as Fields, LONGITUDES);
  // Trackers with no fix report 0, 0.
  if (!(Math.abs(lat) <= 90 && Math.abs(lon) <= 180) || (lat === 0 && lon === 0)) return undefined;
  return { lat: Math.round(lat * 1e6) / 1e6, lon: Math.round(lon * 1e6) / 1e6 };
}

function positionOf(record: Fields): Position | undefined {
  return ownPosition(record) ?? ownPosition(record.position) ?? ownPosition(record.location);
}

export function vehicleIn(record: Fields): Vehicle | undefined {
  const id = textIn(record, IDS);
  const position = id === undefined ? undefined : positionOf(record);
  if (id === undefined || !position) return undefined;
  const speed = Math.round(numberIn(record, ['speed']) * 10) / 10;
  return { id, lat: position.lat, lon: position.lon, speed: Number.isFinite(speed) ? speed : undefined };
}

export function cellIn(record: Fields): Cell | undefined {
  const { cell, level } = record;
  if (typeof level !== 'string' || !LEVELS.includes(level)) return undefined;
  if (typeof cell !== 'string' || !/^8[0-9a-f]{14}$/.test(cell)) return undefined;
  return { cell, level, direction: textIn(record, ['direction']) ?? '' };
}

export function alertIn(record: Fields): Omit<Alert, 'node' | 'time'> | undefined {
  const type = textIn(record, ['type']) ?? '';
  const named = textIn(record, ['alert', 'alarm']);
  if (named === undefined && !ALARMING.test(type)) return undefined;
  if (record.phase === 'end' || type.endsWith('-end')) return undefined;
  return { what: named ?? textIn(record, ['event']) ?? type, vehicle: textIn(record, IDS), ...positionOf(record) };
}
