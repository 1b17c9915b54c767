import { ContraflowError } from '../../base/errors.js';
import { Thread } from '../../base/threads.js';
import { type LongTurn, Phase, TurnTracker } from '../engine/turn-tracker.js';
import type { EpochEvent } from '../executor/exchange.js';
import type { Worker } from '../executor/worker.js';
import type { StartWorker, WorkerListener } from '../executor/worker-group.js';
import { DEFAULT_MEMORY_MB, type Stall, type Watch, type WorkerLimits, watchForStalls } from './stall-watch.js';
import type { ThreadCalls, ThreadData } from './thread.js';

const DEFAULT_STALL_MS = 10_000;
const LONG_TURN_MS = 2000;

/** The main thread's end of a worker. */
export class WorkerThread<Further = object> extends Thread<Worker & ThreadCalls & Further, EpochEvent> {
  readonly tracker: TurnTracker;
  private readonly watch: Watch | undefined;

  /** With a listener, it is watched for stalls. */
  constructor(partition: number, listener?: WorkerListener, limits: Partial<WorkerLimits> = {}) {
    const { stallMs = DEFAULT_STALL_MS, memoryMb = DEFAULT_MEMORY_MB } = limits;
    const workerData: ThreadData = { partition, tracker: TurnTracker.allocate() };
    const tracker = new TurnTracker(workerData.tracker);
    super('worker.cjs', {
      workerData,
      resourceLimits: { maxYoungGenerationSizeMb: 24, maxOldGenerationSizeMb: memoryMb },
      event: listener?.event,
      died: (error) => listener?.died({ error, reading: tracker.read() }),
    });
    this.tracker = tracker;
    const stalled = async (stall: Stall): Promise<void> => {
      const cause = stall === 'time' ? `it ran for ${stallMs / 1000} s without finishing` : 'it kept taking memory';
      const error = new ContraflowError('WORKER_FAILED', cause);
      const death = { error, reading: tracker.read(), stalled: stall, stack: await this.stack() };
      if (this.end(error)) listener?.died(death);
    };
    if (listener) this.watch = watchForStalls(tracker, { stallMs, memoryMb }, () => this.memory(), stalled);
  }

  expectWork(busy: boolean): void {
    this.watch?.expectWork(busy);
  }

  /** It is read from shared memory, since a thread that is blocked answers no call. */
  longTurn(): LongTurn | undefined {
    const ms = this.watch?.stillMs() ?? 0;
    if (ms < LONG_TURN_MS) return undefined;
    const { phase, turn } = this.tracker.read();
    return phase === Phase.inTurn && turn ? { node: turn.node, ms } : undefined;
  }

  override end(error: Error): boolean {
    this.watch?.stop();
    return super.end(error);
  }
}

/** Starts each worker on a thread of its own, with a port to every other. */
export function workersOnThreads(limits: Partial<WorkerLimits>): StartWorker {
  const threads = new Map<number, WorkerThread>();
  return (partition, listener) => {
    const thread = new WorkerThread(partition, listener, limits);
    threads.delete(partition);
    for (const [peer, other] of threads) {
      if (other.ended) continue;
      const { port1, port2 } = new MessageChannel();
      other.tell('connect', [partition, port1], [port1]);
      thread.tell('connect', [peer, port2], [port2]);
    }
    threads.set(partition, thread);
    return thread;
  };
}
