import { isBranch } from '../../operators/list.js';
import { deepFreeze } from '../engine/frozen.js';
import { type Cell, type KeyEntry, KeyedState } from '../engine/keyed-state.js';

const PLAIN = new Set<unknown>([null, ...[Object, Array, Map, Set, Date, RegExp].map((kind) => kind.prototype)]);

/** Fires the timers of one key at a time, so that a trial can compare them and stop when its time is up. */
export class TrialState extends KeyedState {
  firing = '';
  /** Time spent on checks, which is no part of a version's cost. */
  checkMs = 0;

  override takeDue(): KeyEntry[] {
    const entry = this.get(this.firing);
    return entry ? [entry] : [];
  }

  dueOf(key: string): number {
    return super.get(key)?.due ?? Infinity;
  }
}

/** Freezes every value, and reports those that a checkpoint would not bring back as they are. */
export class CheckedState extends TrialState {
  private readonly plain = new WeakSet<object>();

  constructor(private readonly onFlaw: (state: string, flaw: string) => void) {
    super();
  }

  override get(key: string): KeyEntry | undefined {
    const began = performance.now();
    const entry = super.get(key);
    for (const cell of entry?.cells ?? []) deepFreeze(cell.value);
    this.checkMs += performance.now() - began;
    return entry;
  }

  override set(entry: KeyEntry, name: string, cell: Cell | undefined): void {
    if (cell) this.check(cell);
    super.set(entry, name, cell);
  }

  override load(rows: Uint8Array): void {
    super.load(rows);
    for (const cell of this.broadcast.cells) deepFreeze(cell.value);
  }

  check({ name, value }: Cell): void {
    const began = performance.now();
    const flaw = this.flawOf(value, new Set());
    if (flaw) this.onFlaw(name, flaw);
    else deepFreeze(value);
    this.checkMs += performance.now() - began;
  }

  private flawOf(value: unknown, within: Set<object>): string | undefined {
    if (typeof value === 'function' || typeof value === 'symbol') return `a ${typeof value}`;
    if (typeof value !== 'object' || value === null || this.plain.has(value)) return undefined;
    if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) return undefined;
    if (within.has(value)) return 'a cycle';
    if (!PLAIN.has(Object.getPrototypeOf(value)) && !isBranch(value))
      return `an instance of ${value.constructor?.name || 'a class'}`;
    within.add(value);
    const parts = value instanceof Map ? [...value].flat() : value instanceof Set ? value : Object.values(value);
    for (const part of parts) {
      const flaw = this.flawOf(part, within);
      if (flaw) return flaw;
    }
    within.delete(value);
    this.plain.add(value);
    return undefined;
  }
}
