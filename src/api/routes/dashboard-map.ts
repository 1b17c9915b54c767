/**
 * Finds vehicles, traffic cells and alerts for the map, by the fields of tapped records. Each tap pauses after a
 * number of records, so the cost does not grow with the rate.
 */

import type { TappedRecord, WorkflowHandle } from '../../runtime/public/handles.js';
import { isRecord } from '../../workflow/field-reader.js';

interface Position {
  lat: number;
  lon: number;
}

export interface Vehicle extends Position {
  id: string;
  /** Metres a second. */
  speed?: number;
}

export interface Cell {
  cell: string;
  direction: string;
  level: string;
}

export interface Alert extends Partial<Position> {
  what: string;
  vehicle?: string;
  node: string;
  time: number;
}

/** What was seen after the cursor that the request gave. */
export interface MapUpdate {
  cursor: number;
  vehicles: Vehicle[];
  cells: Cell[];
  alerts: Alert[];
}

/** How many records a second are taken from a node, by the most useful kind that it has given. */
const ALLOWANCE = { vehicles: 500, events: 200, nothing: 10 };
const SMALLEST_SAMPLE = 50;
const LONGEST_PAUSE_MS = 30_000;
/** Sampling ends this long after the last request. */
const LEASE_MS = 6000;

interface NodeTap {
  name: string;
  isSource: boolean;
  gives: keyof typeof ALLOWANCE;
  /** Ends the tap, or its pause. */
  stop(): void;
}

export class MapSampler {
  private readonly taps = new Map<string, NodeTap>();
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
    for (const tap of this.taps.values()) tap.stop();
    this.closed();
  }

  private followGraph(): void {
    const nodes = this.workflow.graph().nodes.filter(({ kind }) => kind !== 'sink');
    for (const tap of this.taps.values()) {
      if (nodes.some(({ name }) => name === tap.name)) continue;
      tap.stop();
      this.taps.delete(tap.name);
    }
    for (const { name, kind } of nodes) {
      if (this.taps.has(name)) continue;
      const tap: NodeTap = { name, isSource: kind === 'source', gives: 'nothing', stop: () => {} };
      this.taps.set(name, tap);
      this.resume(tap);
    }
  }

  private resume(tap: NodeTap): void {
    const started = performance.now();
    let taken = 0;
    try {
      tap.stop = this.workflow.tap(tap.name, (records) => {
        for (const record of records.slice(-ALLOWANCE.vehicles)) this.note(tap, record);
        taken += records.length;
        const allowance = ALLOWANCE[tap.gives];
        if (taken < Math.max(SMALLEST_SAMPLE, allowance / 2)) return;
        tap.stop();
        // The pause varies at random, or a fleet that reports each second would always show the same vehicles.
        const dueMs = ((taken * 1000) / allowance) * (0.75 + Math.random() / 2);
        const pauseMs = Math.min(LONGEST_PAUSE_MS, Math.max(0, dueMs - (performance.now() - started)));
        const pause = setTimeout(() => this.resume(tap), pauseMs).unref();
        tap.stop = () => clearTimeout(pause);
      });
    } catch {
      // The node was removed during its pause, or the workflow is stopping. The next request looks again.
      this.taps.delete(tap.name);
    }
  }

  private note(tap: NodeTap, { id, time, value: record }: TappedRecord): void {
    if (!isRecord(record)) return;
    const [cell, alert] = [cellIn(record), alertIn(record)];
    if (cell) this.cells.set(`${cell.cell} ${cell.direction}`, cell, this.cursor);
    const vehicle = this.givesVehicles(tap) && (tap.isSource || !alert) ? vehicleIn(record) : undefined;
    if (vehicle) this.vehicles.set(vehicle.id, vehicle, this.cursor);
    if (alert) {
      const last = alert.vehicle === undefined ? undefined : this.vehicles.get(alert.vehicle);
      this.alerts.set(id, { lat: last?.lat, lon: last?.lon, ...alert, node: tap.name, time }, this.cursor);
    }
    if (vehicle) tap.gives = 'vehicles';
    else if ((cell || alert) && tap.gives === 'nothing') tap.gives = 'events';
  }

  /** Services mostly repeat their sources' positions, so one is used only if nothing else has any. */
  private givesVehicles(tap: NodeTap): boolean {
    if (tap.isSource) return true;
    for (const other of this.taps.values()) {
      if (other === tap || other.gives !== 'vehicles') continue;
      if (tap.gives === 'vehicles') tap.gives = 'nothing';
      return false;
    }
    return true;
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
  if (!isRecord(record)) return undefined;
  const lat = numberIn(record, LATITUDES);
  const lon = numberIn(record, LONGITUDES);
  // Trackers with no fix report 0, 0.
  if (!(Math.abs(lat) <= 90 && Math.abs(lon) <= 180) || (lat === 0 && lon === 0)) return undefined;
  return { lat: Math.round(lat * 1e6) / 1e6, lon: Math.round(lon * 1e6) / 1e6 };
}

function positionOf(record: Fields): Position | undefined {
  return ownPosition(record) ?? ownPosition(record.position) ?? ownPosition(record.location);
}

export function vehicleIn(record: Fields): Vehicle | undefined {
  const id = textIn(record, IDS);
  const position = id && positionOf(record);
  if (!position) return undefined;
  const speed = Math.round(numberIn(record, ['speed']) * 10) / 10;
  return { id, ...position, speed: Number.isFinite(speed) ? speed : undefined };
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
