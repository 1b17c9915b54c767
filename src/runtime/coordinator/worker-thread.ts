import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Transferable, Worker } from 'node:worker_threads';
import { ContraflowError, messageOf } from '../../errors.js';
import { packageFile } from '../../package-root.js';
import { redact } from '../../redaction.js';
import { Turns } from '../../turns.js';
import { Beacon, type Sighting } from '../engine/beacon.js';
import { DEFAULT_MEMORY_MB, type Stall, type WorkerLimits, watchForStalls } from '../watchdog/stall-watch.js';
import { memoryOfThread, stackOfThread } from '../watchdog/stuck-stack.js';
import type { ToMain } from '../worker/protocol.js';
import type { Call, FromThread, ThreadCalls, ThreadData } from '../worker/thread.js';

export interface Death {
  error: Error;
  sighting?: Sighting;
  /** The watchdog ended it. `stack` says where it was. */
  stalled?: Stall;
  stack?: string;
}

export interface ThreadListener {
  message(message: ToMain): void;
  /** It ended without being told to. */
  died(death: Death): void;
}

const DEFAULT_STALL_MS = 10_000;
const TERMINATE_MS = 2000;

type Args<F> = F extends (...args: infer A) => unknown ? A : never;
type Result<F> = F extends (...args: never[]) => infer R ? Awaited<R> : never;

/** The main thread's end of a worker. */
export class WorkerThread<Calls = ThreadCalls> {
  private readonly thread: Worker;
  private readonly waiting = new Map<number, { resolve(result: unknown): void; reject(error: Error): void }>();
  private calls = 0;
  /** Questions through the inspector. One that is being answered would swallow a termination. */
  private readonly inspections = new Turns();
  private ended: Error | undefined;

  private readonly name = `contraflow-${randomUUID()}`;
  private readonly stopWatching: (() => void) | undefined;

  /** With a listener, it is watched for stalls. */
  constructor(worker: number, listener?: ThreadListener, limits: Partial<WorkerLimits> = {}) {
    const { stallMs = DEFAULT_STALL_MS, memoryMb = DEFAULT_MEMORY_MB } = limits;
    const workerData: ThreadData = { worker, beacon: Beacon.allocate() };
    const beacon = new Beacon(workerData.beacon);
    this.thread = new Worker(packageFile('dist', 'worker.cjs'), {
      name: this.name,
      workerData,
      execArgv: [],
      // Standard output belongs to the stdout sink, so what services print goes to standard error.
      stdout: true,
      stderr: true,
      resourceLimits: { maxYoungGenerationSizeMb: 24, maxOldGenerationSizeMb: memoryMb },
    });
    for (const printed of [this.thread.stdout, this.thread.stderr]) {
      printed.setEncoding('utf8').on('data', (text: string) => process.stderr.write(redact(text)));
    }
    const died = (error: Error, stall?: Omit<Death, 'error'>): void => {
      if (this.end(error)) listener?.died({ error, sighting: beacon.read(), ...stall });
    };
    const stalled = async (stall: Stall): Promise<void> => {
      const cause = stall === 'time' ? `it ran for ${stallMs / 1000} s without finishing` : 'it kept taking memory';
      const sighting = beacon.read();
      died(new ContraflowError('WORKER_FAILED', cause), { sighting, stalled: stall, stack: await this.stack() });
    };
    if (listener) this.stopWatching = watchForStalls(beacon, { stallMs, memoryMb }, () => this.memory(), stalled);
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

  tell<M extends keyof Calls & string>(method: M, args: Args<Calls[M]>, transfer: Transferable[] = []): void {
    this.thread.postMessage({ method, args } satisfies Call, transfer);
  }

  call<M extends keyof Calls & string>(
    method: M,
    args: Args<Calls[M]>,
    transfer: Transferable[] = [],
  ): Promise<Result<Calls[M]>> {
    return new Promise((resolve, reject) => {
      if (this.ended) return reject(this.ended);
      const id = this.calls++;
      this.waiting.set(id, { resolve: resolve as (result: unknown) => void, reject });
      this.thread.postMessage({ id, method, args } satisfies Call, transfer);
    });
  }

  /** Where the thread is now, even in an endless loop. */
  stack(): Promise<string | undefined> {
    return this.inspections.run(() => stackOfThread(this.name));
  }

  /** The bytes of its own heap and buffers, even in an endless loop. */
  memory(): Promise<number | undefined> {
    return this.inspections.run(() => memoryOfThread(this.name));
  }

  async stop(): Promise<void> {
    this.end(new ContraflowError('UNAVAILABLE', 'the worker was stopped'));
    await this.inspections.idle();
    // A thread that is blocked in a system call ends only when that returns.
    await Promise.race([this.thread.terminate(), sleep(TERMINATE_MS, undefined, { ref: false })]);
  }

  private end(error: Error): boolean {
    if (this.ended) return false;
    this.ended = error;
    this.stopWatching?.();
    for (const { reject } of this.waiting.values()) reject(error);
    this.waiting.clear();
    return true;
  }
}
