/** The order in which an epoch becomes durable: the journal first, then the outboxes, and last the checkpoint. */

import type { CheckpointChanges, SyncedLog } from '../../storage/contracts.js';
import type { Outbox } from '../../storage/outbox.js';
import type { EpochReport } from './exchange.js';
import { DEAD_LETTERS, type EpochCommit } from './progress.js';
import type { EpochInFlight } from './sequencer.js';
import type { WorkerGroupOptions } from './worker-group.js';

/** What is needed of an outbox. */
export type OutputLog = Pick<Outbox, 'through' | 'append' | 'sync'>;

export interface CommitterOptions extends Pick<WorkerGroupOptions, 'state'> {
  log: SyncedLog;
  /** By id. It holds those of every sink and log of a plan before that plan is stored. */
  outboxes: { get(id: number): OutputLog | undefined; values(): Iterable<OutputLog> };
  storageFailed(error: Error): void;
}

export class Committer {
  /** The last entry whose output each outbox held at the start. A replayed epoch must not straddle one. */
  readonly replayMarks: number[];
  /** The last entry for which it has asked the log to answer. */
  private answering = 0;

  /** `synced` is called when an epoch that had to wait may land. */
  constructor(
    private readonly options: CommitterOptions,
    private readonly synced: () => void,
  ) {
    this.replayMarks = [...options.outboxes.values()].map((outbox) => outbox.through);
  }

  /** This entry lies behind output that may have left. */
  isAnswered(seq: number): boolean {
    return seq <= this.options.log.answered || this.replayMarks.some((mark) => mark >= seq);
  }

  /** Nothing that an entry has caused may leave or be stored before the entry is. An epoch that caused nothing need not wait. */
  mayLand({ last, checkpoint, reports }: EpochInFlight): boolean {
    const { log, storageFailed } = this.options;
    if (last <= log.synced || !(checkpoint || reports.some(hasOutput))) return true;
    if (last <= this.answering) return false;
    this.answering = last;
    log.answer(last).then(this.synced).catch(storageFailed);
    return false;
  }

  /** Output that an outbox already holds is dropped. */
  storeOutput({ last, outputs }: EpochCommit, isRepeatable: boolean): void {
    const { outboxes, log } = this.options;
    const repeatable = last <= log.answered && isRepeatable;
    for (const [id, records] of outputs) {
      const outbox = outboxes.get(id) as OutputLog;
      if (last > outbox.through) outbox.append(last, records, repeatable && id !== DEAD_LETTERS);
    }
  }

  /** `owed` gives the changes that did not come with the epoch, or nothing if a worker has died. Says whether it is stored. */
  async storeCheckpoint(
    checkpoint: CheckpointChanges,
    owed: Promise<CheckpointChanges['changes'] | undefined>,
  ): Promise<boolean> {
    const { outboxes, state } = this.options;
    const [rest] = await Promise.all([owed, ...[...outboxes.values()].map((outbox) => outbox.sync())]);
    if (rest) await state.commit({ ...checkpoint, changes: [...checkpoint.changes, ...rest] });
    return rest !== undefined;
  }
}

function hasOutput({ outputs, deadLetters }: EpochReport): boolean {
  return deadLetters.length > 0 || Object.keys(outputs).length > 0;
}
