import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { Mutex } from '../../base/waiting.js';
import type { Bundle } from '../modules/bundle.js';
import { locateError, placeInCode } from '../modules/locate.js';
import { DEFAULT_MEMORY_MB, type Stall, watchProgress } from '../workers/stall-watch.js';
import { WorkerThread } from '../workers/worker-thread.js';
import type { TrialCalls } from './trial-protocol.js';

const LOADING_MS = 20_000;
const MAX_GROWTH_MB = 512;
const PING_MS = 250;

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
export async function onSpareWorker<T>(
  memoryMb: number | undefined,
  work: (spare: SpareWorker) => Promise<T>,
): Promise<T> {
  const spare = new SpareWorker(memoryMb);
  try {
    return await work(spare);
  } finally {
    spare.stop();
  }
}

/** A thread that starts when it is first needed, and again after a breakdown. */
export class SpareWorker {
  private current: { thread: WorkerThread<TrialCalls>; started: Promise<void> } | undefined;
  private readonly turns = new Mutex();
  private stopped = false;

  constructor(readonly memoryMb: number = DEFAULT_MEMORY_MB) {}

  /** Blames the bundle if the thread hangs or dies. */
  run<T>(bundle: Bundle, doing: string, call: (thread: WorkerThread<TrialCalls>) => Promise<T>): Promise<T> {
    return this.alone(() => this.watch(call, LOADING_MS)).catch((error) => {
      throw error instanceof Breakdown ? new ContraflowError('MODULE_INVALID', error.problemIn(bundle, doing)) : error;
    });
  }

  /** Users of the thread take turns, so that none is blamed for another's breakdown. */
  alone<T>(work: () => Promise<T>): Promise<T> {
    return this.turns.run(work);
  }

  /** Rejects with a Breakdown if the thread dies, or if `progress` stands still for `limitMs`. */
  async watch<T>(
    call: (thread: WorkerThread<TrialCalls>) => Promise<T>,
    limitMs: number,
    progress = (): number => 0,
  ): Promise<T> {
    if (this.stopped) throw new ContraflowError('UNAVAILABLE', 'the spare worker was stopped');
    this.current ??= startThread(this.memoryMb);
    const { thread } = this.current;
    await this.current.started;
    const growthMb = Math.min(MAX_GROWTH_MB, this.memoryMb / 4);
    let stopWatching = (): void => {};
    const stalled = new Promise<Stall>((resolve) => {
      stopWatching = watchProgress(
        () => ({ progress: progress(), limitMs, growthMb }),
        () => thread.memory(),
        resolve,
      );
    });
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
      stopWatching();
    }
  }

  stop(): void {
    this.stopped = true;
    this.discard();
  }

  /** The next call starts a new thread. */
  discard(): void {
    void this.current?.thread.stop();
    this.current = undefined;
  }
}

function startThread(memoryMb: number): { thread: WorkerThread<TrialCalls>; started: Promise<void> } {
  const thread = new WorkerThread<TrialCalls>(-1, undefined, { memoryMb });
  return { thread, started: thread.call('ping', []) };
}

async function diagnose(thread: WorkerThread<TrialCalls>, limitMs: number): Promise<Breakdown> {
  const seconds = limitMs / 1000;
  const answers = await Promise.race([thread.call('ping', []).then(() => true), sleep(PING_MS, false)]);
  if (answers) return new Breakdown(`it waited ${seconds} s for a call that did not finish`);
  return new Breakdown(`it made no progress for ${seconds} s, as in an endless loop`, await thread.stack());
}
