/**
 * The trunk and the branches of a workflow on one machine. Each has its own supervisor, threads and position. This
 * starts and ends them as the plans ask, and adds up what they report.
 */

import type { Outbox } from '../../storage/outbox.js';
import { findBranch, formerHolders, logsOf, TRUNK } from '../../workflow/branches.js';
import type { Plan } from '../../workflow/plan.js';
import { withTrailer } from '../executor/branch-log.js';
import type { Coordinator } from '../executor/coordinator.js';
import { type Progress, Samples, sumOfTotals } from '../executor/progress.js';
import type { BranchReading } from '../observe/branches.js';
import type { Lifecycle } from '../observe/lifecycle.js';
import type { Layout } from '../public/scaling.js';
import { BranchRun } from './branch-run.js';
import type { StoredWorkflow } from './stored-workflow.js';
import { Supervisor, type SupervisorOptions } from './supervisor.js';

/** A part counts as behind from this lag on. */
export const BEHIND_MS = 1000;
const REVIEW_MS = 100;
/** How long a change waits for a branch that is not behind, or that it overtakes. */
const SWITCH_MS = 10_000;

export type Counts = Pick<Progress, 'totals' | 'keys' | 'samples'>;

export class Parts {
  readonly trunk: Supervisor;
  private readonly branches = new Map<number, BranchRun>();
  private readonly endings = new Set<Promise<void>>();
  private readonly heard = new WeakSet<Outbox>();
  /** The one that the branches were last given. */
  private layout: Layout | undefined;
  private stopped = false;

  constructor(
    readonly stored: StoredWorkflow,
    readonly lifecycle: Lifecycle,
    private readonly optionsFor: (part: number) => SupervisorOptions,
  ) {
    const { checkpoints, plans, outboxes, storage } = stored;
    const options = optionsFor(TRUNK);
    this.trunk = new Supervisor(TRUNK, stored, lifecycle, {
      ...options,
      state: checkpoints.storeOf(TRUNK),
      open: () => ({ checkpoint: checkpoints.trunk, plans, outboxes }),
      end: () => storage.journal.readable,
      mayTake: (seq) => this.mayTake(TRUNK, seq),
      progressed: () => {
        if (this.branches.size > 0 && this.layout !== this.trunk.coordinator.layout) this.shareLayout();
        options.progressed();
      },
      checkpointed: (seq) => {
        this.review();
        options.checkpointed?.(seq);
      },
    });
  }

  get all(): Supervisor[] {
    return [this.trunk, ...[...this.branches.values()].map(({ supervisor }) => supervisor)];
  }

  get coordinators(): Coordinator[] {
    return this.all.map(({ coordinator }) => coordinator);
  }

  get recovering(): boolean {
    return this.all.some(({ recovering }) => recovering);
  }

  /** That of the branch which is furthest behind. */
  get lagMs(): number {
    return Math.max(0, ...[...this.branches.values()].map(({ lagMs }) => lagMs));
  }

  /** No part can need an entry or a plan from before this one. */
  get checkpointSeq(): number {
    return Math.min(...[TRUNK, ...this.unfinished()].map((part) => this.stored.checkpoints.seqOf(part)));
  }

  get counts(): Counts {
    const { progress } = this.trunk.coordinator;
    if (this.stored.plans.latest.nextBranchId === undefined) return progress;
    const all = this.coordinators.map((coordinator) => coordinator.progress);
    return {
      totals: sumOfTotals([
        ...all.map(({ totals }) => totals),
        ...this.stored.checkpoints.totalsWithout(this.branches),
      ]),
      keys: Object.assign({}, ...all.map(({ keys }) => keys)),
      samples: Samples.of(all.map(({ samples }) => samples)),
    };
  }

  /** A branch that is behind may yet set timers, so for it every tick counts. */
  get needsTickInMs(): number {
    const { needsTickInMs } = this.trunk.coordinator;
    if (this.branches.size === 0) return needsTickInMs;
    const needs = [...this.branches.values()].map(({ lagMs, supervisor }) =>
      lagMs > BEHIND_MS ? 0 : supervisor.coordinator.needsTickInMs,
    );
    return Math.min(needsTickInMs, ...needs);
  }

  /** `heldBy` says which budget holds a part back. */
  readings({ totals }: Counts, heldBy: (part: number) => string | undefined): BranchReading[] {
    return [...this.branches.values()].map((run) => ({ ...run.read(totals), held: heldBy(run.id) }));
  }

  /** Resolves once the workers have their plans, but for those of a branch that must wait for another. */
  async start(): Promise<void> {
    this.trunk.launch();
    this.review();
    const isReady = ({ part, coordinator }: Supervisor): boolean =>
      coordinator.setup !== undefined || !this.mayTake(part, coordinator.position);
    await this.lifecycle.until(() => !this.recovering && this.all.every(isReady));
  }

  /** Call it when a plan is stored, and now and then. */
  review(): void {
    if (this.stopped || this.stored.plans.latest.nextBranchId === undefined) return;
    const unfinished = this.unfinished();
    for (const [id, run] of this.branches) if (!unfinished.includes(id)) this.end(run);
    for (const id of unfinished) if (!this.branches.has(id)) this.begin(id);
    const { totals } = this.counts;
    for (const run of this.branches.values()) run.review(totals);
    this.reviewLogs();
  }

  /** Waits for the branches to take the latest plan, and gives those that are too far behind for that. */
  async switched(): Promise<BranchReading[]> {
    const { lifecycle } = this;
    const began = performance.now();
    for (const { supervisor } of this.branches.values()) supervisor.coordinator.hurryFor(undefined);
    const late = (): BranchRun[] => [...this.branches.values()].filter(({ supervisor }) => supervisor.coordinator.busy);
    const isAwaited = (run: BranchRun): boolean =>
      run.isChased || run.supervisor.recovering || !this.isBehind(run, performance.now() - began);
    const isOver = (): boolean => lifecycle.ending || !late().some(isAwaited) || performance.now() - began > SWITCH_MS;
    for (this.review(); !isOver(); this.review()) await lifecycle.changed.until(isOver, REVIEW_MS);
    return late().map((run) => run.read(this.counts.totals));
  }

  /** The trunk goes first, since it feeds the branches. */
  async drain(limitMs: number, stopsWhenHeld = false): Promise<void> {
    const deadline = performance.now() + limitMs;
    const drain = (supervisor: Supervisor): Promise<void> =>
      supervisor.drain(deadline - performance.now(), () => stopsWhenHeld && supervisor.coordinator.held);
    await drain(this.trunk);
    await Promise.all(this.all.slice(1).map(drain));
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await Promise.all([...this.all.map((supervisor) => supervisor.stop()), ...this.endings]);
  }

  /** A new branch has no lag of its own while it waits for an earlier one. */
  private isBehind({ id, lagMs, supervisor: { coordinator } }: BranchRun, waitedMs: number): boolean {
    return lagMs > BEHIND_MS || (waitedMs > BEHIND_MS && !this.mayTake(id, coordinator.position));
  }

  /** The branches that have entries left before the plan that drops them. */
  private unfinished(): number[] {
    const { plans, checkpoints } = this.stored;
    const ids = new Set(plans.stored.flatMap(({ plan }) => plan.branches?.map(({ id }) => id) ?? []));
    return [...ids].filter((id) => {
      const dropped = plans.stored[plans.stored.findLastIndex(({ plan }) => findBranch(plan, id)) + 1];
      return !dropped || checkpoints.seqOf(id) < dropped.seq - 1;
    });
  }

  private mayTake(part: number, seq: number): boolean {
    const { plans, checkpoints } = this.stored;
    const [before, plan] = [plans.at(seq - 1), plans.at(seq)];
    if (part !== TRUNK && !findBranch(plan, part)) return false;
    return formerHolders(before, plan, part).every((holder) => checkpoints.seqOf(holder) >= seq - 1);
  }

  private begin(id: number): void {
    const { stored, lifecycle } = this;
    const options = this.optionsFor(id);
    const run: BranchRun = new BranchRun(id, stored, (input) => {
      return new Supervisor(id, stored, lifecycle, {
        ...options,
        ...input,
        mayTake: (seq) => this.mayTake(id, seq),
        layoutFor: (plan) => run.narrow(this.layoutFor(plan, options), plan),
        progressed: () => {
          run.progressed(options.reject);
          options.progressed();
        },
        checkpointed: (seq) => {
          run.trimLogs().then(() => options.checkpointed?.(seq), lifecycle.fail);
          this.review();
        },
      });
    });
    this.branches.set(id, run);
    run.supervisor.launch();
    run.trimLogs().catch(lifecycle.fail);
  }

  private end({ id, supervisor }: BranchRun): void {
    this.branches.delete(id);
    const ending = supervisor.stop().finally(() => this.endings.delete(ending));
    this.endings.add(ending);
    this.lifecycle.changed.notify();
  }

  /** The scaler plans for the newest plan alone, and a branch that is behind makes do with that layout. */
  private layoutFor(plan: Plan, { layoutFor }: SupervisorOptions): Layout {
    const { setup, layout } = this.trunk.coordinator;
    const { latest } = this.stored.plans;
    return layout && (setup?.plan === latest || plan !== latest) ? layout : layoutFor(latest, layout);
  }

  private shareLayout(): void {
    this.layout = this.trunk.coordinator.layout;
    for (const run of this.branches.values()) if (this.layout) run.supervisor.coordinator.wish(run.narrow(this.layout));
  }

  private reviewLogs(): void {
    const { plans, outboxes, checkpoints } = this.stored;
    for (const id of plans.stored.flatMap(({ plan }) => logsOf(plan))) {
      const log = outboxes.get(id) as Outbox;
      if (!this.heard.has(log)) log.onProgress(() => this.lifecycle.changed.notify());
      this.heard.add(log);
    }
    // The entries that a full journal gave up were in no epoch, and a branch must get past them too.
    const last = checkpoints.seqOf(TRUNK);
    for (const { logs } of plans.at(last).branches ?? []) {
      const log = outboxes.get(logs[TRUNK]) as Outbox;
      if (log.through < last) log.append(last, withTrailer(undefined, { last }, []));
    }
  }
}
