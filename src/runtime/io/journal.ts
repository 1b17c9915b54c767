/** The end of the journal: where an earlier run left it, and appending to it under a clock that never goes back. */

import { isDeepStrictEqual } from 'node:util';
import { NumberSet } from '../../base/number-set.js';
import type { Checkpoint, JournalEnd } from '../../storage/contracts.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import { EntryCursor, EntryKind, LONGEST_TICK_GAP_MS, type RawMessage, type Tick } from '../../storage/entries.js';
import { readNotes } from '../../storage/state-rows.js';
import { RETRIES } from '../engine/decode.js';
import { surveyEntries } from '../executor/epochs.js';
import { summaryOf } from '../executor/progress.js';
import { notesFrom, type SourceNotes } from './once/source-notes.js';

/** Standing still instead would hold every arrival-time window and timer open for as long as the step. */
const CATCH_UP_PACE = 0.9;
/** A link that keeps breaking gives a tick each time. */
const MOST_DEFERRED = 100;

/** The journal entry that tries a dead letter again. */
export interface RetryEntry {
  kind: typeof EntryKind.message | typeof EntryKind.retry;
  node: number;
  message: RawMessage;
}

/** If the system's clock is set back, its own runs slow until they meet. */
export class Stamper {
  private latest: number;
  private readAt = performance.now();
  private wall = 0;
  /** Ticks that are journalled only ahead of another entry. */
  private readonly deferred: Tick[] = [];
  /** The newest version of each table, which every tick lists. */
  tables: Tick['tables'];

  constructor(
    private readonly journal: JournalEnd,
    public lastTick: Tick | undefined,
    private readonly systemTime: () => number = () => Date.now(),
  ) {
    this.latest = lastTick?.wall ?? 0;
    this.tables = lastTick?.tables;
  }

  /** Since the last tick a table has changed, the runtime has stood still, or its clock has been set forward. */
  get tickIsOverdue(): boolean {
    return this.tablesHaveChanged || this.now() - (this.lastTick?.wall ?? 0) > LONGEST_TICK_GAP_MS;
  }

  get tablesHaveChanged(): boolean {
    return this.tables !== this.lastTick?.tables;
  }

  message(
    { id, revision }: { id: number; revision?: number },
    { topic, payload, arrival, retained, tombstone, file, line, fault }: RawMessage,
    traceparent?: string,
  ): void {
    if (this.deferred.length > 0) this.appendDeferred();
    const stamped = {
      topic,
      payload,
      arrival: arrival ?? this.now(),
      retained,
      tombstone,
      file,
      line,
      fault,
      revision,
      traceparent,
    };
    this.journal.append(EntryKind.message, id, stamped);
  }

  /** Messages that another thread has made entries of. Gives their number. */
  entries({ id, revision = 0 }: { id: number; revision?: number }, entries: Buffer): number {
    this.appendDeferred();
    const now = this.now();
    let count = 0;
    for (const entry = new EntryCursor(entries); entry.next(); count++) {
      entry.setSource(id, revision);
      if (Number.isNaN(entry.arrival)) entry.arrival = now;
    }
    this.journal.appendEntries(entries, count);
    return count;
  }

  /** The entries that try dead letters again, behind the mark on those letters. */
  retries(entries: RetryEntry[], { runs }: NumberSet): void {
    this.appendDeferred();
    this.retry(RETRIES, { payload: JSON.stringify(runs) });
    for (const { kind, node, message } of entries) {
      if (kind === EntryKind.message) this.message({ id: node, revision: message.revision }, message);
      else this.retry(node, message);
    }
  }

  tick(sources: Tick['sources'], turn: number | undefined): void {
    this.defer(sources, turn);
    this.appendDeferred();
  }

  /** A tick that can wait. Of a run of like ones, the first and the last say it all, so an idle workflow writes nothing. */
  defer(sources: Tick['sources'], turn: number | undefined): void {
    const { deferred } = this;
    const tick: Tick = { wall: this.now(), sources, turn, ...(this.tables && { tables: this.tables }) };
    if (deferred.length > 0 && !this.tickIsOverdue && isDeepStrictEqual(sources, this.lastTick?.sources)) {
      if (deferred.at(-1)?.unbroken) deferred.pop();
      tick.unbroken = true;
    }
    this.lastTick = tick;
    if (deferred.push(tick) > MOST_DEFERRED) this.appendDeferred();
  }

  appendDeferred(): void {
    for (const tick of this.deferred.splice(0)) {
      this.journal.append(EntryKind.tick, 0, { payload: JSON.stringify(tick), arrival: tick.wall });
    }
  }

  private retry(node: number, { payload }: RawMessage): void {
    this.journal.append(EntryKind.retry, node, { payload, arrival: this.now() });
  }

  private now(): number {
    const wall = this.systemTime();
    if (wall !== this.wall) {
      const readAt = performance.now();
      this.latest = Math.max(this.latest + (readAt - this.readAt) * CATCH_UP_PACE, wall);
      this.readAt = readAt;
      this.wall = wall;
    }
    return Math.floor(this.latest);
  }
}

export interface JournalTail {
  lastTick: Tick | undefined;
  /** By source id, how many messages were ever journalled. */
  arrived: Record<number, number>;
  /** The numbers of the dead letters that were ever retried. */
  retried: NumberSet;
  notes: (source: string) => SourceNotes;
}

/** Reads what the journal holds past the checkpoint, to learn where the sources had got to. */
export async function readJournalTail(
  { journal, checkpoints }: WorkflowStorage,
  checkpoint: Checkpoint | undefined,
): Promise<JournalTail> {
  const { totals, dropped = {}, lastTick, retried } = summaryOf(checkpoint);
  const next = (checkpoint?.seq ?? 0) + 1;
  const tail = await surveyEntries(journal, next, journal.synced);
  const arrived: Record<number, number> = { ...dropped };
  for (const [id, count] of tail.messages) arrived[id] = (arrived[id] ?? 0) + count;
  for (const id in totals) arrived[id] = (arrived[id] ?? 0) + totals[id].in;
  const notes = notesFrom(await readNotes(checkpoints, tail.notes), journal);
  return { notes, lastTick: tail.lastTick ?? lastTick, arrived, retried: new NumberSet(retried).with(tail.letters) };
}
