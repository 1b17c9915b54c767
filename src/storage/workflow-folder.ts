import { join } from 'node:path';
import { type CheckpointThread, DiskCheckpoints } from './checkpoints.js';
import { DEAD_LETTER_OUTBOX, type Outbox, type WorkflowStorage } from './contracts.js';
import { disk, isMissing, prepareFolder, TEMPORARY_SUFFIX } from './disk.js';
import { DiskSpace, unlessDiskFull } from './disk-space.js';
import { DocumentFolder } from './documents.js';
import { alreadyClosed } from './failures.js';
import { toFileName } from './file-names.js';
import { DiskJournal } from './journal.js';
import { DiskOutbox } from './outbox.js';
import { scrubLetters } from './scrub-letters.js';
import { finishAll, TaskQueue } from './task-queue.js';

export class WorkflowFolder implements WorkflowStorage {
  closing: Promise<void> | undefined;
  private readonly outboxes = new Map<string, DiskOutbox>();
  private readonly queue: TaskQueue;

  private constructor(
    private readonly folder: string,
    readonly journal: DiskJournal,
    readonly checkpoints: DiskCheckpoints,
    readonly plans: DocumentFolder,
    readonly bundles: DocumentFolder,
    readonly space: DiskSpace,
    private readonly onFailure: (error: Error) => void,
  ) {
    this.queue = new TaskQueue(folder);
  }

  static async open(
    folder: string,
    thread: CheckpointThread,
    onFailure: (error: Error) => void,
  ): Promise<WorkflowFolder> {
    await prepareFolder(join(folder, 'outboxes'));
    const plans = await DocumentFolder.open(join(folder, 'plans'));
    const bundles = await DocumentFolder.open(join(folder, 'bundles'));
    const space = new DiskSpace();
    const journal = await DiskJournal.open(join(folder, 'journal'), { onFailure, space });
    const checkpoints = new DiskCheckpoints(thread, join(folder, 'checkpoint.mdb'));
    return new WorkflowFolder(folder, journal, checkpoints, plans, bundles, space, onFailure);
  }

  room(): Promise<{ free: number; total: number }> {
    return disk.room(this.folder);
  }

  outbox(name: string): Promise<Outbox> {
    return this.whileOpen(async () => {
      const opened = this.outboxes.get(name);
      if (opened) return opened;
      if (name === DEAD_LETTER_OUTBOX) await scrubLetters(this.outboxPath(name));
      const outbox = await DiskOutbox.open(this.outboxPath(name), { onFailure: this.onFailure, space: this.space });
      this.outboxes.set(name, outbox);
      return outbox;
    });
  }

  deleteOutbox(name: string): Promise<void> {
    return this.whileOpen(async () => {
      const outbox = this.outboxes.get(name);
      this.outboxes.delete(name);
      await outbox?.close();
      // Renamed first, so that a crash cannot leave half an outbox under its name.
      const path = this.outboxPath(name);
      try {
        await disk.rename(path, path + TEMPORARY_SUFFIX);
      } catch (error) {
        if (!isMissing(error)) throw error;
      }
      await disk.remove(path + TEMPORARY_SUFFIX);
    });
  }

  close(): Promise<void> {
    this.space.giveUp();
    this.closing ??= this.queue.run(() => {
      const parts = [this.journal, ...this.outboxes.values(), this.checkpoints];
      return finishAll([
        ...parts.map((part) => part.close().catch(unlessDiskFull)),
        this.plans.idle(),
        this.bundles.idle(),
      ]);
    });
    return this.closing;
  }

  private whileOpen<T>(task: () => Promise<T>): Promise<T> {
    return this.closing ? Promise.reject(alreadyClosed(this.folder)) : this.queue.run(task);
  }

  private outboxPath(name: string): string {
    return join(this.folder, 'outboxes', toFileName(name));
  }
}
