/** Opens a scheduler by name or path. A built-in one runs in place; a user's runs on a thread of its own. */

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { ContraflowError, messageOf, type Problem } from '../base/errors.js';
import { packageFile } from '../base/machine.js';
import { redact } from '../base/redaction.js';
import { stackOfThread } from '../base/threads.js';
import { Turns } from '../base/waiting.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { compileScheduler } from '../runtime/modules/compile.js';
import { locateError } from '../runtime/modules/locate.js';
import { placeInCode } from '../runtime/modules/place-in-code.js';
import type { Reach } from '../runtime/modules/seal.js';
import type { SchedulerCheck } from '../runtime/public/scaling.js';
import type { Decision, Scheduler, SchedulerOptions } from '../workflow/scheduler-contract.js';
import { isSchedulerModule } from '../workflow/scheduling.js';
import type { SchedulingSpec } from '../workflow/spec.js';
import { builtIn } from './public.js';

export interface OpenOptions extends Partial<SchedulerOptions>, SchedulerLimits {
  /** The module as a plan stores it. Left out: it is compiled from the path. */
  bundle?: SchedulingSpec['bundle'];
  /** Its loading ends where it would reach the outside world. */
  sealed?: boolean;
}

export interface OpenScheduler extends Scheduler {
  /** What ended the loading of a sealed one. */
  reach?: Reach;
  close(): Promise<void>;
}

/**
 * For a workflow: `openScheduler(scheduling.scheduler, scheduling)`. It throws MODULE_INVALID if a module does not
 * compile or load. Later, a call that fails rejects with SCHEDULER_FAILED, and the next loads the module afresh.
 */
export async function openScheduler(nameOrPath: string, options: OpenOptions = {}): Promise<OpenScheduler> {
  const { params = {}, seed = 1 } = options;
  if (!isSchedulerModule(nameOrPath)) return { ...builtIn(nameOrPath, { params, seed }), close: async () => {} };

  const bundle = options.bundle ? { ...options.bundle, warnings: [] } : await compileScheduler(nameOrPath);
  const host = new SchedulerHost({ bundle, options: { params, seed }, sealed: options.sealed }, options);
  await host.call('load');
  return {
    reach: host.reach,
    plan: (model) => host.call('plan', model),
    rateChanged: (...change) => host.call('rateChanged', ...change),
    costChanged: (...change) => host.call('costChanged', ...change),
    servicesAdded: (...change) => host.call('servicesAdded', ...change),
    close: () => host.close(),
  };
}

export const checkScheduler: SchedulerCheck = async (choice, preview) => {
  const { reach, close } = await openScheduler(choice.scheduler, { ...choice, sealed: preview });
  await close();
  return reach
    ? [{ message: `the scheduler was not loaded in full, because it ${reach.what}`, place: reach.place }]
    : [];
};

/** The rule: whatever a user's scheduler does, a call ends by its deadline, and a failed one leaves no thread behind. */

const DEADLINE_MS = 10_000;
const MEMORY_MB = 256;
const TERMINATE_MS = 2000;

export interface SchedulerLimits {
  /** For one decision. Loading has at least the default, as it includes the start of a thread. */
  deadlineMs?: number;
  memoryMb?: number;
}

interface Thread {
  worker: Worker;
  name: string;
  step?: Step;
  answer?: (reply: Reply) => void;
  /** Why it can take no further request. */
  fault?: Problem;
}

export class SchedulerHost {
  /** What a sealed scheduler tried to do. */
  reach: Reach | undefined;
  private thread: Thread | undefined;
  private readonly turns = new Turns();
  private closed = false;

  constructor(
    private readonly setup: SchedulerSetup,
    private readonly limits: SchedulerLimits,
  ) {}

  /** Calls take turns. The thread has checked the answer, which is undefined only where the contract allows that. */
  call(step: Step, ...args: unknown[]): Promise<Decision> {
    return this.turns.run(() => this.attempt({ step, args }));
  }

  async close(): Promise<void> {
    this.closed = true;
    this.thread?.answer?.({});
    await this.turns.idle();
    await this.stop();
  }

  private async attempt(request: Request): Promise<Decision> {
    let reply: Reply = {};
    if (!this.thread && request.step !== 'load') reply = await this.ask({ step: 'load', args: [] });
    if (!reply.problem) reply = await this.ask(request);
    if (this.closed) throw new ContraflowError('UNAVAILABLE', 'the scheduler was closed');
    if (!reply.problem) return reply.decision as Decision;
    await this.stop();
    const { bundle } = this.setup;
    const written = request.step === 'load' ? [] : [new RegExp(`\\b${request.step}\\b`)];
    const place = reply.problem.place ?? placeInCode(bundle, ...written, /_default\d* = /);
    const code = request.step === 'load' ? 'MODULE_INVALID' : 'SCHEDULER_FAILED';
    throw new ContraflowError(code, { ...reply.problem, place });
  }

  private async ask(request: Request): Promise<Reply> {
    if (this.closed) return {};
    this.thread ??= this.start();
    const { thread } = this;
    if (thread.fault) return { problem: thread.fault };
    const { deadlineMs = DEADLINE_MS } = this.limits;
    const limit = request.step === 'load' ? Math.max(deadlineMs, DEADLINE_MS) : deadlineMs;
    let timer: NodeJS.Timeout | undefined;
    const reply = await new Promise<Reply | 'late'>((resolve) => {
      thread.worker.postMessage(request);
      thread.step = request.step;
      thread.answer = resolve;
      // An answer that came while this thread was itself held up is read first.
      timer = setTimeout(() => setImmediate(resolve, 'late'), limit);
    });
    clearTimeout(timer);
    thread.step = thread.answer = undefined;
    if (reply !== 'late') return reply;
    const stack = await stackOfThread(thread.name, () => thread.worker.postMessage('wake'));
    const message = `the scheduler failed ${during(request.step)}: it gave no answer within ${limit / 1000} s`;
    const hint = 'Look for an endless loop, or a promise that never settles.';
    return { problem: { message, hint, place: locateError({ stack }, this.setup.bundle) } };
  }

  private start(): Thread {
    const { memoryMb = MEMORY_MB } = this.limits;
    const name = `contraflow-scheduler-${randomUUID()}`;
    const worker = new Worker(packageFile('dist', 'scheduler-thread.cjs'), {
      name,
      workerData: this.setup,
      execArgv: [],
      // Standard output belongs to the stdout sink, and to --json.
      stdout: true,
      stderr: true,
      resourceLimits: { maxYoungGenerationSizeMb: 16, maxOldGenerationSizeMb: memoryMb },
    });
    for (const printed of [worker.stdout, worker.stderr]) {
      printed.setEncoding('utf8').on('data', (text: string) => process.stderr.write(redact(text)));
    }
    const thread: Thread = { worker, name };
    const heard = (reply: Reply): void => {
      thread.fault ??= reply.problem;
      if (!reply.problem) this.reach ??= reply.reach;
      thread.answer?.(reply);
    };
    const died = (cause: string): void =>
      heard({ problem: { message: `the scheduler failed ${during(thread.step)}: ${cause}` } });
    worker.on('message', heard);
    worker.on('exit', (code) => died(`its thread ended with code ${code}`));
    worker.on('error', (error: NodeJS.ErrnoException) =>
      died(error.code === 'ERR_WORKER_OUT_OF_MEMORY' ? `it took more than ${memoryMb} MB of memory` : messageOf(error)),
    );
    return thread;
  }

  private async stop(): Promise<void> {
    const worker = this.thread?.worker;
    this.thread = undefined;
    // A thread that is blocked in a system call ends only when that returns.
    if (worker) await Promise.race([worker.terminate(), sleep(TERMINATE_MS, undefined, { ref: false })]);
  }
}

/** What passes between a user's scheduler and the thread that asks it. One request is open at a time. */

export interface SchedulerSetup {
  bundle: Bundle;
  options: SchedulerOptions;
  sealed?: boolean;
}

export type Step = 'load' | keyof Scheduler;

export interface Request {
  step: Step;
  args: unknown[];
}

/** A problem may also come unasked, from a timer that the module left running. */
export type Reply = { decision?: Decision; reach?: Reach; problem?: undefined } | { problem: Problem };

/** Completes a sentence that starts with "the scheduler failed". */
export function during(step: Step | undefined): string {
  if (step === undefined) return 'between two decisions';
  return step === 'load' ? 'while loading' : `in ${step}`;
}
