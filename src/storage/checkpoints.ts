/** Checkpoints on disk. LMDB blocks, so every call goes to a thread that the whole data directory shares. */

import { setImmediate as nextTurn } from 'node:timers/promises';
import { Thread } from '../base/threads.js';
import type { CheckpointCalls } from './checkpoint-thread.js';
import type { Checkpoint, CheckpointChanges, StateStore } from './contracts.js';
import { alreadyClosed, storageFailure } from './failures.js';

const COPIED_AT_ONCE = 4 << 20;

export class DiskCheckpoints implements StateStore {
  private used = false;
  private closed = false;

  constructor(
    private readonly thread: CheckpointThread,
    private readonly path: string,
  ) {}

  latest(): Promise<Checkpoint | undefined> {
    return this.call((thread) => thread.call('latest', [this.path]));
  }

  rows(table: number, groups: number[]): Promise<Uint8Array> {
    return this.call((thread) => thread.call('rows', [this.path, table, groups]));
  }

  /** The rows are copied, since a full disk has them sent again. Copying all of a large state at once would stop the output. */
  commit({ changes, ...head }: CheckpointChanges): Promise<void> {
    return this.call(async (thread) => {
      let copied = 0;
      for (const rows of changes) {
        thread.tell('stage', [this.path, rows]);
        copied += rows.rows.length;
        if (copied < COPIED_AT_ONCE) continue;
        copied = 0;
        await nextTurn();
      }
      return thread.call('commit', [this.path, head]);
    });
  }

  /** The whole checkpoint, as the one commit that would make it. */
  dump(): Promise<CheckpointChanges | undefined> {
    return this.call((thread) => thread.call('dump', [this.path]));
  }

  async close(): Promise<void> {
    this.closed = true;
    if (this.used) await this.thread.use(this.path, (thread) => thread.call('close', [this.path]));
  }

  private call<T>(send: Send<T>): Promise<T> {
    if (this.closed) return Promise.reject(alreadyClosed(this.path));
    this.used = true;
    return this.thread.use(this.path, send);
  }
}

type Send<T> = (thread: Thread<CheckpointCalls>) => Promise<T>;

/** Starts the thread at the first call, and again if it has died. */
export class CheckpointThread {
  private thread: Thread<CheckpointCalls> | undefined;

  /** If the thread ends first, that is reported as a failure of the file at `path`. */
  async use<T>(path: string, send: Send<T>): Promise<T> {
    if (!this.thread || this.thread.ended) {
      // Its objects die young, so a small nursery costs little time and saves tens of megabytes.
      const resourceLimits = { maxYoungGenerationSizeMb: 2 };
      this.thread = new Thread('checkpoint-thread.cjs', { quiet: true, resourceLimits });
    }
    const { thread } = this;
    try {
      return await send(thread);
    } catch (error) {
      if (error !== thread.ended) throw error;
      throw storageFailure(path, thread.ended?.cause ?? 'the checkpoint thread stopped');
    }
  }

  async stop(): Promise<void> {
    await this.thread?.stop();
  }
}
