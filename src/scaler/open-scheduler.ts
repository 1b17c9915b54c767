/**
 * Opens a scheduler by name or path. A user's module runs on a thread of its own for as long as it is open. A built-in
 * scheduler runs in place, and in a live workflow starts such a thread only for the length of a search.
 */

import { ContraflowError, type ErrorCode, messageOf, type Problem } from '../base/errors.js';
import { Thread } from '../base/threads.js';
import { Mutex } from '../base/waiting.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { compileScheduler } from '../runtime/modules/compile.js';
import { locateError, placeInCode } from '../runtime/modules/locate.js';
import type { Reach } from '../runtime/modules/seal.js';
import type { SchedulerCheck } from '../runtime/public/scaling.js';
import type { Decision, Scheduler, SchedulerOptions } from '../workflow/scheduler-contract.js';
import { isSchedulerModule } from '../workflow/scheduling.js';
import type { SchedulingSpec } from '../workflow/spec.js';
import type { PlugInPoint } from './framework.js';
import type { SchedulerCalls, SchedulerModule } from './scheduler-thread.js';
import { builtInScheduler, type Searches } from './schedulers/built-in.js';

const DEADLINE_MS = 10_000;
const SEARCH_DEADLINE_MS = 60_000;
const MEMORY_MB = 256;

interface OpenOptions extends Partial<SchedulerOptions> {
  /** The module as a plan stores it. Left out, it is compiled from the path. */
  bundle?: SchedulingSpec['bundle'];
  /** The module's loading ends where it would reach the outside world. */
  sealed?: boolean;
  /** The calling thread has other work, so a built-in scheduler must not search on it. */
  live?: boolean;
  /** For one decision of a module. Loading has at least the default, as it includes the start of a thread. */
  deadlineMs?: number;
  memoryMb?: number;
}

export interface OpenScheduler extends Scheduler {
  /** What ended the loading of a sealed module. */
  reach?: Reach;
  close(): Promise<void>;
}

/**
 * Throws MODULE_INVALID if a module does not compile or load. Later, a call that fails rejects with SCHEDULER_FAILED,
 * and the next call loads the module afresh.
 */
export async function openScheduler(nameOrPath: string, options: OpenOptions = {}): Promise<OpenScheduler> {
  const { params = {}, seed = 1, sealed, deadlineMs = DEADLINE_MS, memoryMb = MEMORY_MB } = options;
  const host = new SchedulerHost(memoryMb);
  const close = (): Promise<void> => host.close();
  if (!isSchedulerModule(nameOrPath)) {
    return { ...builtInScheduler(nameOrPath, { params, seed }, options.live ? host.searches : undefined), close };
  }
  const bundle = options.bundle ? { ...options.bundle, warnings: [] } : await compileScheduler(nameOrPath);
  const module = { bundle, options: { params, seed }, sealed, deadlineMs };
  return {
    reach: await host.load(module),
    plan: (model) => host.decide(module, 'plan', [model]),
    rateChanged: (...change) => host.decide(module, 'rateChanged', change),
    costChanged: (...change) => host.decide(module, 'costChanged', change),
    servicesAdded: (...change) => host.decide(module, 'servicesAdded', change),
    close,
  };
}

export const checkScheduler: SchedulerCheck = async (choice, preview) => {
  const { reach, close } = await openScheduler(choice.scheduler, { ...choice, sealed: preview });
  await close();
  return reach
    ? [{ message: `the scheduler was not loaded in full, because it ${reach.what}`, place: reach.place }]
    : [];
};

type SchedulerThread = Thread<SchedulerCalls, Problem>;
type Module = SchedulerModule & { deadlineMs: number };

/** Owns a scheduler's thread. Calls take turns, each ends by its deadline, and a failed one leaves no thread behind. */
class SchedulerHost {
  private thread: SchedulerThread | undefined;
  private readonly turns = new Mutex();
  private closed = false;

  readonly searches: Searches = {
    evolve: (...args) => this.search((thread) => thread.call('evolve', args)),
    planExactly: (...args) => this.search((thread) => thread.call('planExactly', args)),
    reviseExactly: (...args) => this.search((thread) => thread.call('reviseExactly', args)),
  };

  constructor(private readonly memoryMb: number) {}

  load(module: Module, code: ErrorCode = 'MODULE_INVALID'): Promise<Reach | undefined> {
    const limitMs = Math.max(module.deadlineMs, DEADLINE_MS);
    return this.ask((thread) => thread.call('load', [module]), limitMs, module.bundle).catch((error) => {
      throw this.failure(code, error, 'while loading', module.bundle);
    });
  }

  /** The thread has checked the answer, which is undefined only where the contract allows that. */
  decide(module: Module, point: PlugInPoint, args: unknown[]): Promise<Decision> {
    return this.turns.run(async () => {
      if (!this.thread) await this.load(module, 'SCHEDULER_FAILED');
      const when = this.thread?.ended ? 'between two decisions' : `in ${point}`;
      try {
        const call = (thread: SchedulerThread): Promise<Decision | undefined> => thread.call('decide', [point, args]);
        return (await this.ask(call, module.deadlineMs, module.bundle)) as Decision;
      } catch (error) {
        throw this.failure('SCHEDULER_FAILED', error, when, module.bundle, new RegExp(`\\b${point}\\b`));
      }
    });
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.stop();
    await this.turns.idle();
  }

  /** A search keeps nothing between calls, so its thread ends with it. */
  private search<T>(call: (thread: SchedulerThread) => Promise<T>): Promise<T> {
    return this.turns.run(() => this.ask(call, SEARCH_DEADLINE_MS).finally(() => this.stop()));
  }

  private async ask<T>(call: (thread: SchedulerThread) => Promise<T>, limitMs: number, bundle?: Bundle): Promise<T> {
    if (this.closed) throw closedError();
    this.thread ??= this.start();
    const { thread } = this;
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise<undefined>((resolve) => {
      // An answer that came while this thread was itself held up is read first.
      timer = setTimeout(() => setImmediate(resolve, undefined), limitMs);
    });
    try {
      const answered = await Promise.race([call(thread).then((answer) => ({ answer })), late]);
      if (answered) return answered.answer;
      const message = `it gave no answer within ${limitMs / 1000} s`;
      if (!bundle) throw new ContraflowError('SCHEDULER_FAILED', message);
      const place = locateError({ stack: await thread.stack(() => thread.tell('wake', [])) }, bundle);
      const hint = 'Look for an endless loop, or a promise that never settles.';
      throw new ContraflowError('SCHEDULER_FAILED', { message, hint, place });
    } catch (error) {
      await this.stop();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  /** Says when a module failed, and where: at the line that threw, or else at the function or the default export. */
  private failure(code: ErrorCode, error: unknown, when: string, bundle: Bundle, ...written: RegExp[]): Error {
    if (this.closed) return closedError();
    const [problem]: Problem[] = error instanceof ContraflowError ? error.problems : [{ message: messageOf(error) }];
    const thrown = (error as Error).cause as NodeJS.ErrnoException | undefined;
    const outOfMemory = thrown?.code === 'ERR_WORKER_OUT_OF_MEMORY';
    const cause = outOfMemory ? `it took more than ${this.memoryMb} MB of memory` : problem.message;
    const place = problem.place ?? placeInCode(bundle, ...written, /_default\d* = /);
    return new ContraflowError(code, { ...problem, message: `the scheduler failed ${when}: ${cause}`, place });
  }

  private start(): SchedulerThread {
    const thread: SchedulerThread = new Thread('scheduler-thread.cjs', {
      resourceLimits: { maxYoungGenerationSizeMb: 16, maxOldGenerationSizeMb: this.memoryMb },
      // A timer that the module left running has thrown. That fails the open call, or else the next.
      event: (problem) => void thread.end(new ContraflowError('SCHEDULER_FAILED', problem)),
    });
    return thread;
  }

  private async stop(): Promise<void> {
    const { thread } = this;
    this.thread = undefined;
    await thread?.stop();
  }
}

function closedError(): ContraflowError {
  return new ContraflowError('UNAVAILABLE', 'the scheduler was closed');
}
