/** A checkpoint costs disk writes and saves only a replay, so it is taken when that replay would do harm. */

import type { Tally } from '../engine/outcome.js';

const LONGEST_REPLAY_MS = 500;
/** What an epoch and an entry cost in a replay, beside the time that their nodes report. */
const EPOCH_MS = 0.3;
const ENTRY_MS = 0.002;
/** This bounds what a service that only logs or counts does twice. A quiet workflow takes none. */
const REPEATABLE_MS = 60_000;
/** A replay would repeat calls, or could differ. */
const UNREPEATABLE_MS = 5000;
/** Under full load, more frequent ones would write the same keys over and over. */
const SHORTEST_MS = 1500;

export class CheckpointTiming {
  private since = performance.now();
  private replayMs = 0;
  private soon = false;

  /** With `everyMs`, it goes by the clock alone. */
  constructor(private readonly everyMs: number | undefined) {}

  /** One is due before long, even if no message comes. */
  get isOwed(): boolean {
    return this.soon || this.everyMs !== undefined;
  }

  isDue(hasMessages: boolean): boolean {
    const age = performance.now() - this.since;
    if (this.everyMs !== undefined) return age >= this.everyMs;
    if (this.soon && age >= UNREPEATABLE_MS) return true;
    return (this.replayMs >= LONGEST_REPLAY_MS && age >= SHORTEST_MS) || (hasMessages && age >= REPEATABLE_MS);
  }

  /** Something has happened that a replay should not go through again. */
  owe(): void {
    this.soon = true;
  }

  landed(entries: number, tallies: Map<number, Tally>): void {
    this.replayMs += EPOCH_MS + entries * ENTRY_MS;
    for (const { cpuMs } of tallies.values()) this.replayMs += cpuMs;
  }

  launched(): void {
    this.replayMs = 0;
    this.soon = false;
  }

  stored(): void {
    this.since = performance.now();
  }
}
