/** Asks a workflow's scheduler, and keeps whatever goes wrong with it away from the workflow. */
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import type { Notice } from '../../runtime/public/scaling.js';
import type { Allocation, Model } from '../../workflow/scheduler-contract.js';
import type { SchedulingSpec } from '../../workflow/spec.js';
import { faultOf } from '../constraints.js';
import { Framework, type Revision } from '../framework.js';
import { type OpenScheduler, openScheduler } from '../open-scheduler.js';

/** A module's own thread is given less, and says more. This is for whatever that misses. */
const ANSWER_MS = 20_000;
const MODULE_ANSWER_MS = 3000;
/** A scheduler that fails now and then has one problem, not many. */
const RECOVERED_MS = 10_000;

export type SchedulerChoice = Pick<SchedulingSpec, 'scheduler' | 'bundle' | 'params'>;
export type Opener = (choice: SchedulerChoice) => Promise<OpenScheduler>;

export class Adviser {
  /** What was wrong with its last answers. */
  problem: string | undefined;
  private choice: SchedulerChoice | undefined;
  private open: { scheduler: OpenScheduler; framework: Framework } | undefined;
  private failedAt = 0;
  private restUntil = 0;
  private closed = false;
  private abandon = (): void => {};

  constructor(
    private readonly notify: (notice: Notice) => void,
    private readonly opener: Opener = (choice) =>
      openScheduler(choice.scheduler, { ...choice, deadlineMs: MODULE_ANSWER_MS }),
  ) {}

  /** Opens another scheduler if the choice has changed. */
  async follow({ scheduler, bundle, params }: SchedulerChoice): Promise<void> {
    const choice = { scheduler, bundle, params };
    if (this.closed || isDeepStrictEqual(choice, this.choice)) return;
    let problem: string | undefined;
    const opened = await this.opener(choice).catch((error) => {
      problem = `it did not load: ${messageOf(error)}`;
    });
    await this.open?.scheduler.close();
    this.choice = choice;
    this.open = opened ? { scheduler: opened, framework: new Framework(opened) } : undefined;
    this.problem = undefined;
    this.restUntil = 0;
    if (problem) this.fail(problem, 0);
    if (this.closed) await this.close();
  }

  /** Gives only feasible answers, and never rejects. */
  async ask(model: Model, current: Allocation | undefined): Promise<Revision | undefined> {
    const began = performance.now();
    if (!this.open || began < this.restUntil) return undefined;
    try {
      const revision = await this.inTime(this.open.framework.revise(model, current));
      if (!revision) return undefined;
      const fault = faultOf(model, revision.allocation);
      if (fault) throw new Error(`its answer to ${revision.point} is infeasible: ${fault}`);
      if (model.at - this.failedAt >= RECOVERED_MS) this.problem = undefined;
      return revision;
    } catch (error) {
      // One that hangs is left alone for as long again, so that changes need not always wait for it.
      const tookMs = performance.now() - began;
      if (tookMs > 500) this.restUntil = began + 2 * tookMs;
      if (!this.closed) this.fail(messageOf(error), model.at);
      return undefined;
    }
  }

  async close(): Promise<void> {
    const { open } = this;
    this.closed = true;
    this.open = undefined;
    this.abandon();
    await open?.scheduler.close();
  }

  private inTime<T>(answer: Promise<T>): Promise<T | undefined> {
    let timer: NodeJS.Timeout;
    const late = new Promise<undefined>((resolve, reject) => {
      this.abandon = () => resolve(undefined);
      timer = setTimeout(reject, ANSWER_MS, new Error(`it gave no answer within ${ANSWER_MS / 1000} s`));
    });
    return Promise.race([answer, late]).finally(() => clearTimeout(timer));
  }

  private fail(problem: string, at: number): void {
    const known = this.problem !== undefined;
    this.problem = problem;
    this.failedAt = at;
    if (known) return;
    const summary = `the scheduler ${this.choice?.scheduler} failed, and the last good plan stays`;
    this.notify({ action: 'scheduler', summary, reason: problem });
  }
}
