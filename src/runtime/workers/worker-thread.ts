import { ContraflowError } from '../../base/errors.js';
import { Thread } from '../../base/threads.js';
import { type TrackerReading, TurnTracker } from '../engine/turn-tracker.js';
import type { ToMain } from '../executor/exchange.js';
import { DEFAULT_MEMORY_MB, type Stall, type WorkerLimits, watchForStalls } from './stall-watch.js';
import type { ThreadCalls, ThreadData } from './thread.js';

export interface Death {
  error: Error;
  reading?: TrackerReading;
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

/** The main thread's end of a worker. */
export class WorkerThread<Calls = ThreadCalls> extends Thread<Calls, ToMain> {
  private readonly stopWatching: (() => void) | undefined;

  /** With a listener, it is watched for stalls. */
  constructor(worker: number, listener?: ThreadListener, limits: Partial<WorkerLimits> = {}) {
    const { stallMs = DEFAULT_STALL_MS, memoryMb = DEFAULT_MEMORY_MB } = limits;
    const workerData: ThreadData = { worker, tracker: TurnTracker.allocate() };
    const tracker = new TurnTracker(workerData.tracker);
    super('worker.cjs', {
      workerData,
      resourceLimits: { maxYoungGenerationSizeMb: 24, maxOldGenerationSizeMb: memoryMb },
      event: listener?.message,
      died: (error) => listener?.died({ error, reading: tracker.read() }),
    });
    const stalled = async (stall: Stall): Promise<void> => {
      const cause = stall === 'time' ? `it ran for ${stallMs / 1000} s without finishing` : 'it kept taking memory';
      const error = new ContraflowError('WORKER_FAILED', cause);
      const death = { error, reading: tracker.read(), stalled: stall, stack: await this.stack() };
      if (this.end(error)) listener?.died(death);
    };
    if (listener) this.stopWatching = watchForStalls(tracker, { stallMs, memoryMb }, () => this.memory(), stalled);
  }

  override end(error: Error): boolean {
    this.stopWatching?.();
    return super.end(error);
  }
}
