/** A data directory holds the instance's id, its keys, and a folder for each workflow. One process has it at a time. */

import { randomBytes } from 'node:crypto';
import { join, resolve } from 'node:path';
import { ContraflowError } from '../base/errors.js';
import { finishAll } from '../base/waiting.js';
import { CheckpointThread, DiskCheckpoints } from './checkpoints.js';
import { DEAD_LETTER_OUTBOX } from './contracts.js';
import { lockDirectory, type Unlock } from './directory-lock.js';
import { DiskSpace, disk, ifThere, prepareFolder, TEMPORARY_SUFFIX, unlessDiskFull, writeAtomically } from './disk.js';
import { DocumentFolder, encodeDocument, readDocument } from './documents.js';
import { alreadyClosed, Damage, damaged, FileMutex, storageFailure } from './failures.js';
import { Journal } from './journal.js';
import { CHECKPOINT_FILE, checkLayout, fromFileName, INSTANCE_FILE, outboxPath, workflowPath } from './layout.js';
import { Outbox, scrubLetters } from './outbox.js';
import { Keyring } from './plan-documents.js';
import { type Snapshot, takeSnapshot } from './snapshot.js';
import { VIEWS_FOLDER } from './views/files.js';
import { ViewStore } from './views/store.js';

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
    return new DataDirectory(folder, instanceId, await Keyring.open(folder), unlock);
  } catch (error) {
    await unlock?.();
    throw storageFailure(folder, error);
  }
}

export class DataDirectory {
  private readonly thread = new CheckpointThread();
  private readonly workflows = new Map<string, WorkflowStorage>();
  private readonly mutex: FileMutex;
  private closing: Promise<void> | undefined;

  constructor(
    readonly path: string,
    /** Random, and made when the directory is. */
    readonly instanceId: string,
    readonly keys: Keyring,
    private readonly unlock: Unlock,
  ) {
    this.mutex = new FileMutex(path);
  }

  /** `onFailure` is told of a write that failed in the background. Nothing after it counts as synced. */
  workflow(name: string, onFailure: (error: Error) => void): Promise<WorkflowStorage> {
    if (this.closing) return Promise.reject(alreadyClosed(this.path));
    return this.mutex.run(async () => {
      const earlier = this.workflows.get(name);
      if (earlier && !earlier.closing) {
        throw new ContraflowError('DATA_DIR_IN_USE', `A workflow named "${name}" is already open in ${this.path}`);
      }
      await Promise.allSettled([earlier?.closing]);
      const folder = workflowPath(this.path, name);
      await checkLayout(folder);
      const workflow = await WorkflowStorage.open(folder, this.thread, onFailure);
      this.workflows.set(name, workflow);
      return workflow;
    });
  }

  /** A workflow's files as of now, whether it is open or not. No plan may be stored or pruned meanwhile. */
  snapshot(name: string): Promise<Snapshot> {
    if (this.closing) return Promise.reject(alreadyClosed(this.path));
    const folder = workflowPath(this.path, name);
    const checkpoints = new DiskCheckpoints(this.thread, join(folder, CHECKPOINT_FILE));
    return this.mutex.run(async () => {
      await checkLayout(folder);
      try {
        return await takeSnapshot(folder, () => checkpoints.dump(), this.workflows.get(name)?.views);
      } finally {
        if (!this.workflows.has(name)) await checkpoints.close();
      }
    });
  }

  /** Gives up the lock. */
  close(): Promise<void> {
    this.closing ??= this.mutex.run(async () => {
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

/** One workflow's folder, while it is open. */
export class WorkflowStorage {
  closing: Promise<void> | undefined;
  readonly views: ViewStore;
  private readonly outboxes = new Map<string, Outbox>();
  private readonly mutex: FileMutex;

  private constructor(
    readonly folder: string,
    readonly journal: Journal,
    readonly checkpoints: DiskCheckpoints,
    readonly plans: DocumentFolder,
    readonly bundles: DocumentFolder,
    readonly tables: DocumentFolder,
    /** Logs and cursors wait here when the disk is full. Documents and checkpoints fail, unless their writer uses it. */
    readonly space: DiskSpace,
    private readonly onFailure: (error: Error) => void,
  ) {
    this.mutex = new FileMutex(folder);
    this.views = new ViewStore(join(folder, VIEWS_FOLDER));
  }

  static async open(
    folder: string,
    thread: CheckpointThread,
    onFailure: (error: Error) => void,
  ): Promise<WorkflowStorage> {
    await prepareFolder(join(folder, 'outboxes'));
    const plans = await DocumentFolder.open(join(folder, 'plans'));
    const bundles = await DocumentFolder.open(join(folder, 'bundles'));
    const tables = await DocumentFolder.open(join(folder, 'tables'));
    const space = new DiskSpace();
    const journal = await Journal.open(join(folder, 'journal'), { onFailure, space });
    const checkpoints = new DiskCheckpoints(thread, join(folder, CHECKPOINT_FILE));
    return new WorkflowStorage(folder, journal, checkpoints, plans, bundles, tables, space, onFailure);
  }

  /** In bytes, of the whole disk. */
  room(): Promise<{ free: number; total: number }> {
    return disk.room(this.folder);
  }

  /** Opens or creates it. The same name gives the same object. */
  outbox(name: string): Promise<Outbox> {
    return this.whileOpen(async () => {
      const opened = this.outboxes.get(name);
      if (opened) return opened;
      if (name === DEAD_LETTER_OUTBOX) await scrubLetters(outboxPath(this.folder, name));
      const outbox = await Outbox.open(outboxPath(this.folder, name), {
        onFailure: this.onFailure,
        space: this.space,
      });
      this.outboxes.set(name, outbox);
      return outbox;
    });
  }

  async outboxNames(): Promise<string[]> {
    const folders = await disk.list(join(this.folder, 'outboxes'));
    return folders.flatMap((folder) => (!folder.includes('.') && fromFileName(folder)) || []);
  }

  deleteOutbox(name: string): Promise<void> {
    return this.whileOpen(async () => {
      const outbox = this.outboxes.get(name);
      this.outboxes.delete(name);
      await outbox?.close();
      // Renamed first, so that a crash cannot leave half an outbox under its name.
      const path = outboxPath(this.folder, name);
      await ifThere(disk.rename(path, path + TEMPORARY_SUFFIX));
      await disk.remove(path + TEMPORARY_SUFFIX);
    });
  }

  /** Syncs and closes everything. */
  close(): Promise<void> {
    this.space.giveUp();
    this.closing ??= this.mutex.run(() => {
      const parts = [this.journal, ...this.outboxes.values(), this.checkpoints];
      return finishAll([
        ...parts.map((part) => part.close().catch(unlessDiskFull)),
        this.plans.idle(),
        this.bundles.idle(),
        this.tables.idle(),
        this.views.close(),
      ]);
    });
    return this.closing;
  }

  private whileOpen<T>(work: () => Promise<T>): Promise<T> {
    return this.closing ? Promise.reject(alreadyClosed(this.folder)) : this.mutex.run(work);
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
