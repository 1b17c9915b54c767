import type { LogUsage } from './contracts.js';
import type { SegmentLog } from './segment-log.js';

/** What the journal and the outboxes say alike about their log. */
export abstract class LogOwner implements LogUsage {
  protected constructor(protected readonly log: SegmentLog) {}

  get appended(): number {
    return this.log.appended;
  }

  get synced(): number {
    return this.log.synced;
  }

  get bytes(): number {
    return this.log.bytes;
  }

  get stalled(): boolean {
    return this.log.stalled;
  }

  fit(budget: number): void {
    this.log.fit(budget);
  }

  onSynced(listener: () => void): () => void {
    return this.log.onSynced(listener);
  }
}
