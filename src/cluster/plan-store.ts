/**
 * Where a change takes effect in a cluster. The node that was asked checks it and publishes its plan in the control
 * topic. The sequencer then gives the plan its journal position.
 */

import { ContraflowError, messageOf } from '../base/errors.js';
import { Mutex } from '../base/waiting.js';
import {
  type Backfill,
  type BranchReading,
  BundleStore,
  lateRemark,
  type NextPlan,
  Overtaken,
  type PlanStore,
  type Switched,
} from '../runtime/index.js';
import { overtakers } from '../workflow/branches.js';
import { type Plan, tableToBackfill } from '../workflow/plan.js';
import type { NodeContext } from './context.js';
import { handOver } from './history/handover.js';
import { retentionRemarks } from './io/views.js';
import { BEHIND_MS, branchReadings } from './parts.js';
import { refuseReroutedSinks } from './stages.js';

const TRIES = 5;
const SWITCH_MS = 120_000;
/** Long enough for the leader to judge whether a version is to overtake a branch. */
const BRANCH_MS = 3 * BEHIND_MS;

export class KafkaPlanStore implements PlanStore {
  readonly bundleStore: BundleStore;
  private readonly turns = new Mutex();
  /** The plan that the change in progress started from. It does not move with the other nodes' changes. */
  private base: NextPlan | undefined;
  private pauses = 0;

  constructor(private readonly context: NodeContext) {
    this.bundleStore = new BundleStore({
      get: async <T>(hash: string) => context.control.bundle(hash) as T,
      names: async () => [],
      // A bundle is published with the plan that uses it.
      put: async () => {},
      delete: async () => {},
    });
  }

  get last(): NextPlan | undefined {
    return this.base ?? this.context.control.last;
  }

  get latest(): Plan {
    return (this.last as NextPlan).plan;
  }

  /** While this holds, a sequencer on this node sends nothing new. */
  get isPaused(): boolean {
    return this.pauses > 0;
  }

  async store(next: NextPlan, _trials?: unknown, backfill?: Backfill): Promise<Switched> {
    const { progress, lifecycle } = this.context;
    const before = this.latest;
    refuseReroutedSinks(before, next.plan);
    const table = tableToBackfill(before, next.plan);
    if (!backfill || table === undefined) await this.publish(next);
    else
      await handOver(this.context, { running: this.last as NextPlan, next, table }, backfill, (plan) =>
        this.publish(plan),
      );
    this.base = next;
    const live = (): boolean => (progress.sequencer?.revision ?? 0) >= next.plan.revision;
    await lifecycle.changed.until(() => lifecycle.ending || live(), SWITCH_MS);
    if (!live()) {
      const hint = 'The change is stored, and applies when it has. `contraflow status` shows the nodes.';
      await lifecycle.refuseIfEnding(hint);
      throw new ContraflowError('UNAVAILABLE', { message: 'Some task has not finished its records in flight.', hint });
    }
    const { since: seq = 0, pausedMs = 0 } = progress.sequencer ?? {};
    return {
      seq,
      pausedMs,
      remarks: [
        ...(await this.lateBranches(before, next.plan)).map((late) => lateRemark(late, next.plan)),
        ...retentionRemarks(this.context.topics, before, next.plan),
      ],
    };
  }

  /** Waits for the branches to take the plan, and gives those that are too far behind for that. */
  private async lateBranches(before: Plan, plan: Plan): Promise<BranchReading[]> {
    const { context } = this;
    const late = (): BranchReading[] => branchReadings(context).filter(({ revision }) => revision < plan.revision);
    // During a pause no branch gets any further.
    const isAwaited = ({ branch, overtaken, lagMs }: BranchReading): boolean =>
      overtakers(before, plan, branch.id).length > 0 ? overtaken < plan.revision : lagMs <= BEHIND_MS && !this.isPaused;
    const isOver = (): boolean => context.lifecycle.ending || !late().some(isAwaited);
    await context.changed.until(isOver, BRANCH_MS);
    return late();
  }

  /** Stores the plan without waiting for it to run. Throws `Overtaken` if another plan has won its revision. */
  async publish(next: NextPlan): Promise<void> {
    const { control, topics } = this.context;
    await this.bundleStore.store(next.plan);
    await topics.createForPlan(next.plan);
    if (!(await this.reached(control.publish(next, (hash) => this.bundleStore.get(hash))))) throw new Overtaken();
  }

  /** A node's file counts only when it founds the cluster or is applied, so no later start compares it. */
  async refile(): Promise<void> {}

  /** Work that another node's change overtakes is done again on top of that. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.turns.run(async () => {
      for (let tries = 1; ; tries++) {
        await this.reached(this.context.control.catchUp());
        this.base = this.context.control.last;
        try {
          return await work();
        } catch (error) {
          if (!(error instanceof Overtaken) || tries === TRIES) throw error;
        } finally {
          await this.bundleStore.keepOnly([]);
          this.base = undefined;
        }
      }
    });
  }

  paused<T>(work: () => Promise<T>): Promise<T> {
    this.pauses++;
    return this.exclusively(work).finally(() => {
      this.pauses--;
      this.context.changed.notify();
    });
  }

  idle(): Promise<void> {
    return this.turns.idle();
  }

  private reached<T>(work: Promise<T>): Promise<T> {
    return work.catch((cause) => {
      if (cause instanceof ContraflowError) throw cause;
      const hint = 'It may have been made all the same. See whether the revision in `contraflow status` has risen.';
      throw new ContraflowError(
        'UNAVAILABLE',
        { message: `Kafka did not confirm it: ${messageOf(cause)}`, hint },
        { cause },
      );
    });
  }
}
