import { Worker } from 'node:worker_threads';
import { ContraflowError, type ErrorCode, type Problem } from '../base/errors.js';
import { packageFile } from '../base/machine.js';
import type { Checkpoint, CheckpointChanges, StateStore } from './contracts.js';
import { alreadyClosed, storageFailure } from './failures.js';

interface PendingCall {
  path: string;
  resolve: (result: unknown) => void;
  reject: (error: Error) => void;
}

/** One thread for a whole data directory, started at the first call. It keeps the process alive only while busy. */
export class CheckpointThread {
  private worker: Worker | undefined;
  private readonly pending = new Map<number, PendingCall>();
  private nextId = 0;

  call<T>(path: string, call: CheckpointCall): Promise<T> {
    return new Promise((resolve, reject) => {
      this.worker ??= this.start();
      const id = this.nextId++;
      this.worker.postMessage({ id, path, call } satisfies CheckpointRequest);
      this.pending.set(id, { path, resolve: (result) => resolve(result as T), reject });
      this.worker.ref();
    });
  }

  async stop(): Promise<void> {
    await this.worker?.terminate();
  }

  private start(): Worker {
    const worker = new Worker(packageFile('dist', 'checkpoint-thread.cjs'), {
      execArgv: [],
      // Its objects die young, so a small nursery costs little time and saves tens of megabytes.
      resourceLimits: { maxYoungGenerationSizeMb: 2 },
    });
    let cause: unknown = 'the checkpoint thread stopped';
    worker.on('message', (reply: CheckpointReply) => this.settle(reply));
    worker.on('error', (error) => {
      cause = error;
    });
    worker.on('exit', () => {
      this.worker = undefined;
      for (const { path, reject } of this.pending.values()) reject(storageFailure(path, cause));
      this.pending.clear();
    });
    return worker;
  }

  private settle({ id, result, failure }: CheckpointReply): void {
    const call = this.pending.get(id);
    this.pending.delete(id);
    if (this.pending.size === 0) this.worker?.unref();
    if (failure) call?.reject(new ContraflowError(failure.code, failure.problems));
    else call?.resolve(result);
  }
}

export class DiskCheckpoints implements StateStore {
  private used = false;
  private closed = false;

  constructor(
    private readonly thread: CheckpointThread,
    private readonly path: string,
  ) {}

  latest(): Promise<Checkpoint | undefined> {
    return this.call({ type: 'latest' });
  }

  rows(table: number, groups: number[]): Promise<Uint8Array> {
    return this.call({ type: 'rows', table, groups });
  }

  commit(changes: CheckpointChanges): Promise<void> {
    return this.call({ type: 'commit', changes });
  }

  async close(): Promise<void> {
    this.closed = true;
    if (this.used) await this.thread.call(this.path, { type: 'close' });
  }

  private call<T>(call: CheckpointCall): Promise<T> {
    if (this.closed) return Promise.reject(alreadyClosed(this.path));
    this.used = true;
    return this.thread.call(this.path, call);
  }
}

export type CheckpointCall =
  | { type: 'latest' }
  | { type: 'rows'; table: number; groups: number[] }
  | { type: 'commit'; changes: CheckpointChanges }
  | { type: 'dump' }
  | { type: 'close' };

export interface CheckpointRequest {
  id: number;
  /** The database file, opened at its first call. */
  path: string;
  call: CheckpointCall;
}

export interface CheckpointReply {
  id: number;
  result?: unknown;
  failure?: { code: ErrorCode; problems: Problem[] };
}
