/** The order of durability: outboxes are synced, then the checkpoint is written, and only then is the journal trimmed. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { EntryRange, Outbox } from '../../storage/contracts.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import type { EpochCommit, EpochStore } from '../executor/epoch-store.js';

export class DiskStore implements EpochStore {
  private caughtUpAt = -Infinity;

  constructor(
    private readonly storage: WorkflowStorage,
    /** By sink id. It holds every sink of a plan before that plan is stored. */
    private readonly outboxes: ReadonlyMap<number, Outbox>,
  ) {}

  get available(): number {
    return this.storage.journal.synced;
  }

  /** Senders that wait for each answer bring many small syncs. Once caught up, it lets those gather into one epoch. */
  async read(from: number): Promise<EntryRange> {
    const { journal } = this.storage;
    const wait = this.caughtUpAt + journal.syncInterval / 2 - performance.now();
    if (wait > 0) await sleep(wait);
    const range = await journal.read(from);
    if (from + range.count > journal.synced) this.caughtUpAt = performance.now();
    return range;
  }

  outputMarks(): number[] {
    return [...this.outboxes.values()].map((outbox) => outbox.through);
  }

  stateRows(table: number, groups: number[]): Promise<Uint8Array> {
    return this.storage.checkpoints.rows(table, groups);
  }

  async commit({ last, outputs, checkpoint }: EpochCommit): Promise<void> {
    for (const [id, records] of outputs) {
      const outbox = this.outboxes.get(id) as Outbox;
      if (last > outbox.through) outbox.append(last, records);
    }
    if (!checkpoint) return;
    await Promise.all([...this.outboxes.values()].map((outbox) => outbox.sync()));
    // The workers count these rows as saved, so no later checkpoint would bring them again.
    await this.storage.space.persist('the checkpoint', () => this.storage.checkpoints.commit(checkpoint));
    await this.storage.journal.trim(checkpoint.seq);
  }
}
