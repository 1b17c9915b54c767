/** Asks a workflow's scheduler, and keeps whatever goes wrong with it away from the workflow. */
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import type { Notice } from '../../runtime/public/scaling.js';
import type { Allocation, Model } from '../../workflow/scheduler-contract.js';
import type { SchedulingSpec } from '../../workflow/spec.js';
import { differ } from '../capacity.js';
import { admitting, faultOf, withinLimits } from '../constraints.js';
import { Framework, type Revision } from '../framework.js';
import { type OpenScheduler, openScheduler } from '../open-scheduler.js';

const MODULE_ANSWER_MS = 3000;
/** A scheduler that fails now and then has one problem, not many. */
const RECOVERED_MS = 10_000;

type SchedulerChoice = Pick<SchedulingSpec, 'scheduler' | 'bundle' | 'params'>;
export type SchedulerOpener = (choice: SchedulerChoice) => Promise<OpenScheduler>;

interface Allocated {
  /** As the scheduler saw it. */
  model: Model;
  /** What was held, within the limits. */
  kept: Allocation;
  after: Allocation;
  /** The scheduler's answer, if that changed anything. */
  revision: Revision | undefined;
}

export class GuardedScheduler {
  /** What was wrong with its last answers. */
  problem: string | undefined;
  private choice: SchedulerChoice | undefined;
  private open: { scheduler: OpenScheduler; framework: Framework } | undefined;
  private failedAt = 0;
  private restUntil = 0;
  private closed = false;

  constructor(
    private readonly notify: (notice: Notice) => void,
    private readonly opener: SchedulerOpener = (choice) =>
      openScheduler(choice.scheduler, { ...choice, live: true, deadlineMs: MODULE_ANSWER_MS }),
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

  /** Brings what is held within the model's limits, and asks the scheduler what to change about that. */
  async allocate(limited: Model, held: Allocation, question: 'plan' | 'revise' | 'none'): Promise<Allocated> {
    const kept = withinLimits(limited, held);
    const model = admitting(limited, kept);
    const deployed = Object.fromEntries(Object.entries(kept).filter(([name]) => Object.hasOwn(held, name)));
    const revision =
      question === 'none' ? undefined : await this.ask(model, question === 'plan' ? undefined : deployed);
    const after = revision?.allocation ?? kept;
    return { model, kept, after, revision: differ(kept, after) ? revision : undefined };
  }

  async close(): Promise<void> {
    const { open } = this;
    this.closed = true;
    this.open = undefined;
    await open?.scheduler.close();
  }

  /** Gives only feasible answers, and never rejects. */
  private async ask(model: Model, current: Allocation | undefined): Promise<Revision | undefined> {
    const began = performance.now();
    if (!this.open || began < this.restUntil) return undefined;
    try {
      const revision = await this.open.framework.revise(model, current);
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

  private fail(problem: string, at: number): void {
    const known = this.problem !== undefined;
    this.problem = problem;
    this.failedAt = at;
    if (known) return;
    const summary = `the scheduler ${this.choice?.scheduler} failed, and the last good plan stays`;
    this.notify({ action: 'scheduler', summary, reason: problem });
  }
}
