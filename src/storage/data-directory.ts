import { randomBytes } from 'node:crypto';
import { join, resolve } from 'node:path';
import { ContraflowError } from '../base/errors.js';
import { type Snapshot, takeSnapshot } from './backup/snapshot.js';
import { CheckpointThread } from './checkpoints.js';
import type { CheckpointChanges, DataDirectory, WorkflowStorage } from './contracts.js';
import { lockDirectory, type Unlock } from './directory-lock.js';
import { disk, writeAtomically } from './disk.js';
import { encodeDocument, readDocument } from './documents.js';
import { alreadyClosed, Damage, damaged, storageFailure } from './failures.js';
import { Keyring } from './keyring.js';
import { CHECKPOINT_FILE, checkLayout, INSTANCE_FILE, workflowPath } from './layout.js';
import { finishAll, TaskQueue } from './task-queue.js';
import { WorkflowFolder } from './workflow-folder.js';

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
