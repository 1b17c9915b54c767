/**
 * Finds vehicles and traffic cells by the fields of tapped records. Each tap pauses after a number of records, so the
 * cost does not grow with the rate.
 */

import type { TappedRecord, WorkflowHandle } from '../../runtime/public/handles.js';
import { isRecord } from '../../workflow/field-reader.js';
import { upstreamOf } from './clock.js';
import { type Fields, numberIn, textIn, timeIn, vehicleIn } from './fields.js';
import { fixOf, type Heard, type Vehicle } from './positions.js';

export interface Cell {
  cell: string;
  direction: string;
  level: string;
}

/** How many records a second are taken from a node, by the most useful kind that it has given. */
const ALLOWANCE = { vehicles: 500, cells: 200, nothing: 10 };
const SMALLEST_SAMPLE = 50;
const LONGEST_PAUSE_MS = 30_000;
const LONGEST_TEXT = 120;
const LEVELS = ['free', 'slow', 'congested', 'jammed'];

interface NodeTap {
  name: string;
  /** Services mostly repeat their sources' positions, so a `spare` is used only if nothing else has any. */
  positions: 'used' | 'spare' | 'ignored';
  gives: keyof typeof ALLOWANCE;
  /** Ends the tap, or its pause. */
  stop(): void;
}

export class Sampler {
  private readonly taps = new Map<string, NodeTap>();

  constructor(
    private readonly workflow: Pick<WorkflowHandle, 'graph' | 'tap' | 'service'>,
    private readonly found: { vehicle(vehicle: Vehicle | Heard): void; cell(cell: Cell): void },
  ) {}

  followGraph(wantsVehicles: boolean): void {
    const nodes = this.workflow.graph().nodes.filter(({ kind }) => kind === 'source' || kind === 'service');
    for (const tap of this.taps.values()) {
      if (nodes.some(({ name }) => name === tap.name)) continue;
      tap.stop();
      this.taps.delete(tap.name);
    }
    const cleaners = nodes.filter(
      ({ name, kind }) => kind === 'service' && this.workflow.service(name).use === 'cleaning',
    );
    // What is still to be cleaned holds fixes that will be rejected, so its cleaner alone speaks for it.
    const raw = new Set(cleaners.flatMap(({ name }) => upstreamOf(name, nodes)));
    for (const node of nodes) {
      const { name, kind } = node;
      const tap: NodeTap = this.taps.get(name) ?? { name, positions: 'ignored', gives: 'nothing', stop: () => {} };
      const cleans = cleaners.includes(node);
      const isRaw = [name, ...(cleans ? [] : upstreamOf(name, nodes))].some((each) => raw.has(each));
      tap.positions = !wantsVehicles || isRaw ? 'ignored' : kind === 'source' || cleans ? 'used' : 'spare';
      if (this.taps.has(name)) continue;
      this.taps.set(name, tap);
      this.resume(tap);
    }
  }

  /** The nodes in whose records it has found positions. */
  get placing(): string[] {
    return [...this.taps.values()].filter(({ gives }) => gives === 'vehicles').map(({ name }) => name);
  }

  close(): void {
    for (const tap of this.taps.values()) tap.stop();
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

  private note(tap: NodeTap, { time, value: record }: TappedRecord): void {
    if (!isRecord(record)) return;
    const cell = cellIn(record);
    const id = this.givesVehicles(tap) ? vehicleIn(record)?.slice(0, LONGEST_TEXT) : undefined;
    // The news of a silence repeats the last position.
    const heard = record.type === 'vehicle-silent' ? numberIn(record, ['lastSeen']) : timeIn(record);
    const vehicle = id === undefined ? undefined : fixOf(id, heard ?? time, record);
    if (cell) this.found.cell(cell);
    if (vehicle) this.found.vehicle(vehicle);
    // With no position beside it, a plain `id` is no sign of a vehicle.
    else if (id !== undefined && vehicleIn({ ...record, id: undefined }))
      this.found.vehicle({ id, time: heard ?? time });
    if (vehicle) tap.gives = 'vehicles';
    else if (cell && tap.gives === 'nothing') tap.gives = 'cells';
  }

  private givesVehicles(tap: NodeTap): boolean {
    if (tap.positions === 'used') return true;
    let isNeeded = tap.positions === 'spare';
    for (const other of this.taps.values()) isNeeded &&= other === tap || other.gives !== 'vehicles';
    if (!isNeeded && tap.gives === 'vehicles') tap.gives = 'nothing';
    return isNeeded;
  }
}

export function cellIn(record: Fields): Cell | undefined {
  const { cell, level } = record;
  if (typeof level !== 'string' || !LEVELS.includes(level)) return undefined;
  if (typeof cell !== 'string' || !/^8[0-9a-f]{14}$/.test(cell)) return undefined;
  return { cell, level, direction: textIn(record, ['direction'])?.slice(0, LONGEST_TEXT) ?? '' };
}
