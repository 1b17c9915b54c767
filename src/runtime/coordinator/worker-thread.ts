import { type Transferable, Worker } from 'node:worker_threads';
import { ContraflowError, messageOf } from '../../errors.js';
import { packageFile } from '../../package-root.js';
import type { ToMain } from '../worker/protocol.js';
import type { Call, FromThread, ThreadCalls, ThreadData } from '../worker/thread.js';

export interface ThreadListener {
  message(message: ToMain): void;
  /** It ended without being told to. */
  died(error: Error): void;
}

type Args<M extends keyof ThreadCalls> = Parameters<ThreadCalls[M]>;
type Result<M extends keyof ThreadCalls> = Awaited<ReturnType<ThreadCalls[M]>>;

/** The main thread's end of a worker. */
export class WorkerThread {
  private readonly thread: Worker;
  private readonly waiting = new Map<number, { resolve(result: unknown): void; reject(error: Error): void }>();
  private calls = 0;
  private ended: Error | undefined;

  constructor(worker: number, listener?: ThreadListener) {
    const workerData: ThreadData = { worker };
    this.thread = new Worker(packageFile('dist', 'worker.cjs'), {
      workerData,
      execArgv: [],
      // Standard output belongs to the stdout sink, so what services print goes to standard error.
      stdout: true,
      resourceLimits: { maxYoungGenerationSizeMb: 24 },
    });
    this.thread.stdout.on('data', (text: Buffer) => process.stderr.write(text));
    const died = (error: Error): void => {
      if (this.end(error)) listener?.died(error);
    };
    this.thread.on('error', (error) => died(new ContraflowError('WORKER_FAILED', messageOf(error), { cause: error })));
    this.thread.on('exit', (code) => died(new ContraflowError('WORKER_FAILED', `the worker exited with code ${code}`)));
    this.thread.on('message', (message: FromThread) => {
      if (this.ended) return;
      if (message.type !== 'reply') return listener?.message(message);
      const caller = this.waiting.get(message.id);
      this.waiting.delete(message.id);
      if (message.error) caller?.reject(new ContraflowError(message.error.code, message.error.problems));
      else caller?.resolve(message.result);
    });
  }

  tell<M extends keyof ThreadCalls>(method: M, args: Args<M>, transfer: Transferable[] = []): void {
    this.thread.postMessage({ method, args } satisfies Call, transfer);
  }

  call<M extends keyof ThreadCalls>(method: M, args: Args<M>, transfer: Transferable[] = []): Promise<Result<M>> {
    return new Promise((resolve, reject) => {
      if (this.ended) return reject(this.ended);
      const id = this.calls++;
      this.waiting.set(id, { resolve: resolve as (result: unknown) => void, reject });
      this.thread.postMessage({ id, method, args } satisfies Call, transfer);
    });
  }

  async stop(): Promise<void> {
    this.end(new ContraflowError('UNAVAILABLE', 'the worker was stopped'));
    await this.thread.terminate();
  }

  private end(error: Error): boolean {
    if (this.ended) return false;
    this.ended = error;
    for (const { reject } of this.waiting.values()) reject(error);
    this.waiting.clear();
    return true;
  }
}
