import { randomBytes } from 'node:crypto';
import { join, resolve } from 'node:path';
import { ContraflowError } from '../base/errors.js';
import { CheckpointThread, DiskCheckpoints } from './checkpoints.js';
import {
  type CheckpointChanges,
  type DataDirectory,
  DEAD_LETTER_OUTBOX,
  type Outbox,
  type WorkflowStorage,
} from './contracts.js';
import { lockDirectory, type Unlock } from './directory-lock.js';
import {
  DiskSpace,
  disk,
  isMissing,
  prepareFolder,
  TEMPORARY_SUFFIX,
  unlessDiskFull,
  writeAtomically,
} from './disk.js';
import { DocumentFolder, encodeDocument, readDocument } from './documents.js';
import { alreadyClosed, Damage, damaged, finishAll, storageFailure, TaskQueue } from './failures.js';
import { DiskJournal } from './journal.js';
import { CHECKPOINT_FILE, checkLayout, INSTANCE_FILE, toFileName, workflowPath } from './layout.js';
import { DiskOutbox, scrubLetters } from './outbox.js';
import { Keyring } from './plan-documents.js';
import { type Snapshot, takeSnapshot } from './snapshot.js';

/** Creates the directory if need be, and holds it against other processes until `close`. */
export async function openDataDirectory(path: string): Promise<DataDirectory> {
  const folder = resolve(path);
  let unlock: Unlock | undefined;
  try {
    await disk.makeFolder(folder);
    // A folder that holds other things keeps its mode; what is written inside is private anyway.
    if ((await disk.list(folder)).length === 0) await disk.makePrivate(folder).catch(ignoreIfNotOwner);
    unlock = await lockDirectory(folder);
    const instanceId = await loadInstanceId(join(folder, INSTANCE_FILE)).catch(adviseOnLostId);
    return new LockedDirectory(folder, instanceId, await Keyring.open(folder), unlock);
  } catch (error) {
    await unlock?.();
    throw storageFailure(folder, error);
  }
}

/** A mounted volume is often writable by a user who does not own it. */
function ignoreIfNotOwner(error: NodeJS.ErrnoException): void {
  if (error.code !== 'EPERM') throw error;
}

async function loadInstanceId(path: string): Promise<string> {
  const stored = await readDocument<{ id?: unknown } | null>(path);
  if (stored) {
    if (typeof stored.document?.id !== 'string') throw damaged(path, 'it holds no id');
    return stored.document.id;
  }
  const id = randomBytes(6).toString('hex');
  await writeAtomically(path, encodeDocument('instance', { id }));
  return id;
}

/** The id belongs to no workflow, so the usual advice would give up their data for nothing. */
function adviseOnLostId(error: unknown): never {
  if (!(error instanceof Damage)) throw error;
  const hint = 'Move this file aside. The workflows keep their data, but MQTT sessions without a clientId start anew.';
  throw new Damage('STORAGE_CORRUPT', { ...error.problems[0], hint });
}

class LockedDirectory implements DataDirectory {
  private readonly thread = new CheckpointThread();
  private readonly workflows = new Map<string, WorkflowFolder>();
  private readonly queue: TaskQueue;
  private closing: Promise<void> | undefined;

  constructor(
    readonly path: string,
    readonly instanceId: string,
    readonly keys: Keyring,
    private readonly unlock: Unlock,
  ) {
    this.queue = new TaskQueue(path);
  }

  workflow(name: string, onFailure: (error: Error) => void): Promise<WorkflowStorage> {
    if (this.closing) return Promise.reject(alreadyClosed(this.path));
    return this.queue.run(async () => {
      const earlier = this.workflows.get(name);
      if (earlier && !earlier.closing) {
        throw new ContraflowError('DATA_DIR_IN_USE', `A workflow named "${name}" is already open in ${this.path}`);
      }
      await Promise.allSettled([earlier?.closing]);
      const folder = workflowPath(this.path, name);
      await checkLayout(folder);
      const workflow = await WorkflowFolder.open(folder, this.thread, onFailure);
      this.workflows.set(name, workflow);
      return workflow;
    });
  }

  snapshot(name: string): Promise<Snapshot> {
    if (this.closing) return Promise.reject(alreadyClosed(this.path));
    const folder = workflowPath(this.path, name);
    const path = join(folder, CHECKPOINT_FILE);
    return this.queue.run(async () => {
      await checkLayout(folder);
      try {
        return await takeSnapshot(folder, () =>
          this.thread.call<CheckpointChanges | undefined>(path, { type: 'dump' }),
        );
      } finally {
        if (!this.workflows.has(name)) await this.thread.call(path, { type: 'close' });
      }
    });
  }

  close(): Promise<void> {
    this.closing ??= this.queue.run(async () => {
      try {
        await finishAll([...this.workflows.values()].map((workflow) => workflow.close()));
      } finally {
        await this.thread.stop();
        await this.unlock();
      }
    });
    return this.closing;
  }
}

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
