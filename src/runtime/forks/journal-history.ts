/** What a replay needs of a workflow's past, whether that is on disk or in Kafka. */

import { ContraflowError } from '../../base/errors.js';
import { timeText } from '../../base/quantities.js';
import type { LogReader } from '../../storage/contracts.js';
import type { EncodedRecords } from '../../storage/output-records.js';
import type { TableStore } from '../../storage/table-store.js';
import type { Plan } from '../../workflow/plan.js';
import type { Skip } from '../engine/turn-tracker.js';
import type { PlacedPlan } from '../executor/plan-log.js';
import type { Bundle } from '../modules/bundle.js';
import type { HistoryStatus } from '../public/replay.js';
import type { ClockState } from '../time/clock.js';

/** A checkpoint is kept so many times within the span of the history, and what is older goes in as many steps. */
export const KEPT_CHECKPOINTS = 8;

/** An older checkpoint, from which a replay can start. */
export interface KeptCheckpoint {
  seq: number;
  /** No entry up to `seq` arrived later. In epoch milliseconds. */
  at: number;
  clock?: ClockState;
  /** By table, the entry up to which its kept state goes. A branch's is later than `seq`, and null if it was not kept. */
  tables: Record<number, number | null>;
  /** The same as `at`, for the last of its tables. Left out: some are missing. */
  completeAt?: number;
}

export interface HistoryReader extends Pick<LogReader, 'read'> {
  readonly checkpoint: KeptCheckpoint;
  /** From the plan that handles the entry after the checkpoint, up to that of the last `end`. */
  plans(): PlacedPlan[];
  /** The rows that a table had in the checkpoint, or else those that its backfill gave it. */
  state(table: number): AsyncIterable<Uint8Array>;
  bundle(hash: string): Promise<Bundle>;
  readonly tables: Pick<TableStore, 'changes'>;
  skipsFor(plan: Plan): Skip[];
  /** The last entry that has arrived, or the last that no later change can claim. It can be read up to there. */
  end(of: 'arrived' | 'handed-out'): Promise<number>;
  close(): void;
}

/** The way of a backfill's output into outboxes. */
export interface PastOutlet {
  /** The last entry whose live output these sinks have. A correction must come after what it corrects. */
  through(sinks: number[]): number;
  /** Resolves once the records are stored, and the sink has room for more. */
  append(sink: number, records: EncodedRecords, signal: AbortSignal): Promise<void>;
}

export interface JournalHistory {
  /** Undefined while it holds nothing. */
  readonly status: HistoryStatus | undefined;
  /** Throws unless it reaches back to that time. */
  open(since: number): Promise<HistoryReader>;
  /** Left out in a cluster, where only a sink's own task can write its outbox. */
  readonly outlet?: PastOutlet;
}

export function statusOf([oldest]: KeptCheckpoint[]): HistoryStatus | undefined {
  // The next whole second, so that it is accepted as it is shown.
  return (
    oldest &&
    (oldest.seq === 0
      ? { since: oldest.at, whole: true }
      : { since: oldest.at + 1000 - (oldest.at % 1000), whole: false })
  );
}

/** The newest that lies before that time. `hint` says how to keep more. */
export function checkpointFor<Kept extends KeptCheckpoint>(kept: Kept[], since: number, hint: string): Kept {
  const earlier = kept.filter(({ at, seq }) => at < since || seq === 0);
  const found = earlier.findLast(({ completeAt = Infinity, seq }) => completeAt < since || seq === 0) ?? earlier.at(-1);
  if (found) return found;
  const oldest = statusOf(kept)?.since;
  const reach = oldest && `${momentText(oldest)} (${timeText(Math.max(0, Date.now() - oldest))} ago)`;
  const message = reach
    ? `history goes back only to ${reach}, and what came before has been deleted`
    : 'this workflow holds no history';
  throw new ContraflowError('BAD_REQUEST', { message, hint });
}

/** To the second, in a form that `since` takes. */
export const momentText = (time: number): string => `${new Date(time).toISOString().slice(0, 19)}Z`;
