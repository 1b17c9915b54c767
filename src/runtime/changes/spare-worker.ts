import { totalmem } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf, type Problem } from '../../errors.js';
import { WorkerThread } from '../coordinator/worker-thread.js';
import type { Bundle } from '../modules/bundle.js';
import { locateError } from '../modules/locate.js';
import { placeInCode } from '../modules/place-in-code.js';

const LOADING_MS = 20_000;
const POLL_MS = 50;
const MAX_GROWTH_BYTES = Math.min(2 ** 29, totalmem() / 8);
const PING_MS = 250;

type Stall = 'time' | 'memory';

/** The spare thread hung or died. If it was caught in a loop, `frames` says where. */
export class Breakdown extends Error {
  constructor(
    message: string,
    private readonly frames = '',
  ) {
    super(message);
  }

  /** Whether it was caught inside that bundle's code. */
  isIn(bundle: Bundle): boolean {
    return locateError({ stack: this.frames }, bundle) !== undefined;
  }

  problemIn(bundle: Bundle, doing: string): Problem {
    const place = locateError({ stack: this.frames }, bundle) ?? placeInCode(bundle);
    return { message: `${doing}: ${this.message}`, place };
  }
}

/** Runs code that is not yet trusted to finish on a thread of its own, which is ended afterwards. */
export async function onSpareWorker<T>(work: (spare: SpareWorker) => Promise<T>): Promise<T> {
  const spare = new SpareWorker();
  try {
    return await work(spare);
  } finally {
    spare.stop();
  }
}

/** A thread that starts when it is first needed, and again after a breakdown. */
export class SpareWorker {
  private current: { thread: WorkerThread; started: Promise<void> } | undefined;
  private queue: Promise<unknown> = Promise.resolve();
  private stopped = false;

  /** Blames the bundle if the thread hangs or dies. */
  run<T>(bundle: Bundle, doing: string, call: (thread: WorkerThread) => Promise<T>): Promise<T> {
    return this.alone(() => this.watch(call, LOADING_MS)).catch((error) => {
      throw error instanceof Breakdown ? new ContraflowError('MODULE_INVALID', error.problemIn(bundle, doing)) : error;
    });
  }

  /** Users of the thread take turns, so that none is blamed for another's breakdown. */
  alone<T>(work: () => Promise<T>): Promise<T> {
    const result = this.queue.then(work);
    this.queue = result.catch(() => {});
    return result;
  }

  /** Rejects with a Breakdown if the thread dies, or if `progress` stands still for `limitMs`. */
  async watch<T>(call: (thread: WorkerThread) => Promise<T>, limitMs: number, progress = (): number => 0): Promise<T> {
    if (this.stopped) throw new ContraflowError('UNAVAILABLE', 'the spare worker was stopped');
    this.current ??= startThread();
    const { thread } = this.current;
    await this.current.started;
    const ended = new AbortController();
    const stalled = standstill(progress, limitMs, ended.signal);
    try {
      const answer = await Promise.race([call(thread).then((result) => ({ result })), stalled]);
      if (typeof answer === 'object') return answer.result;
      if (answer === 'memory') throw new Breakdown('it kept taking memory', await thread.stack());
      throw await diagnose(thread, limitMs);
    } catch (error) {
      if (error instanceof ContraflowError && error.code !== 'WORKER_FAILED') throw error;
      this.discard();
      if (error instanceof Breakdown) throw error;
      const message = messageOf(error);
      throw new Breakdown(/out of memory|memory limit/.test(message) ? 'it ran out of memory' : message);
    } finally {
      ended.abort();
    }
  }

  stop(): void {
    this.stopped = true;
    this.discard();
  }

  private discard(): void {
    void this.current?.thread.stop();
    this.current = undefined;
  }
}

function startThread(): { thread: WorkerThread; started: Promise<void> } {
  const thread = new WorkerThread(-1);
  return { thread, started: thread.call('ping', []) };
}

async function diagnose(thread: WorkerThread, limitMs: number): Promise<Breakdown> {
  const seconds = limitMs / 1000;
  const answers = await Promise.race([thread.call('ping', []).then(() => true), sleep(PING_MS, false)]);
  if (answers) return new Breakdown(`it waited ${seconds} s for a call that did not finish`);
  return new Breakdown(`it made no progress for ${seconds} s, as in an endless loop`, await thread.stack());
}

/** Resolves once a thread has stood still too long, or has taken too much memory while standing still. */
function standstill(progress: () => number, limitMs: number, signal: AbortSignal): Promise<Stall> {
  return new Promise((resolve) => {
    let [seen, polls, resident] = [progress(), 0, process.memoryUsage.rss()];
    const timer = setInterval(() => {
      if (progress() !== seen) [seen, polls, resident] = [progress(), 0, process.memoryUsage.rss()];
      // Counting polls, not time, keeps a pause of the whole process from looking like a stall.
      else if (++polls * POLL_MS >= limitMs) resolve('time');
      // V8's own limit misses buffers, and tells nothing of where the thread was.
      else if (process.memoryUsage.rss() - resident > MAX_GROWTH_BYTES) resolve('memory');
    }, POLL_MS);
    signal.addEventListener('abort', () => clearInterval(timer));
  });
}
