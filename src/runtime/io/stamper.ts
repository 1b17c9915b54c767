import type { JournalEnd } from '../../storage/contracts.js';
import { EntryKind, type RawMessage, type Tick } from '../../storage/entries.js';
import { RETRIES } from '../engine/retry.js';
import type { NumberSet } from '../number-set.js';

/** A tick also names the file that had the last turn, so that a restart carries on in the same order. */
export interface IntakeTick extends Tick {
  turn?: number;
}

/** Standing still instead would hold every arrival-time window and timer open for as long as the step. */
const CATCH_UP_PACE = 0.9;

/** Appends entries under a wall clock that never goes back: it runs slow until a clock that was set back meets it. */
export class Stamper {
  private latest: number;
  private readAt = performance.now();

  constructor(
    private readonly journal: JournalEnd,
    public lastTick: IntakeTick | undefined,
  ) {
    this.latest = lastTick?.wall ?? 0;
  }

  message(
    source: number,
    { topic, payload, arrival, retained, tombstone, line, fault }: RawMessage,
    traceparent?: string,
  ): void {
    const stamped = { topic, payload, arrival: arrival ?? this.now(), retained, tombstone, line, fault, traceparent };
    this.journal.append(EntryKind.message, source, stamped);
  }

  retry(node: number, { payload }: RawMessage): void {
    this.journal.append(EntryKind.retry, node, { payload, arrival: this.now() });
  }

  retriedLetters({ runs }: NumberSet): void {
    this.retry(RETRIES, { payload: JSON.stringify(runs) });
  }

  tick(sources: Tick['sources'], turn: number | undefined): void {
    const tick: IntakeTick = { wall: this.now(), sources, turn };
    this.journal.append(EntryKind.tick, 0, { payload: JSON.stringify(tick), arrival: tick.wall });
    this.lastTick = tick;
  }

  private now(): number {
    const readAt = performance.now();
    this.latest = Math.max(this.latest + (readAt - this.readAt) * CATCH_UP_PACE, Date.now());
    this.readAt = readAt;
    return Math.floor(this.latest);
  }
}
