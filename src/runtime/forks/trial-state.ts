import { messageOf } from '../../base/errors.js';
import { deepFreeze } from '../engine/frozen.js';
import { type KeyEntry, KeyedState } from '../engine/keyed-state.js';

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
  constructor(private readonly onFlaw: (state: string, problem: string) => void) {
    super();
  }

  override get(key: string): KeyEntry | undefined {
    const began = performance.now();
    const entry = super.get(key);
    for (const cell of entry?.cells ?? []) deepFreeze(cell.value);
    this.checkMs += performance.now() - began;
    return entry;
  }

  override load(rows: Uint8Array): void {
    super.load(rows);
    for (const cell of this.broadcast.cells) deepFreeze(cell.value);
  }

  override check(name: string, value: unknown, old?: unknown): void {
    try {
      super.check(name, value, old);
    } catch (error) {
      this.onFlaw(name, messageOf(error));
      throw error;
    }
    const began = performance.now();
    deepFreeze(value);
    this.checkMs += performance.now() - began;
  }
}
