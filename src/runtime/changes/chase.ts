/**
 * A branch takes a change at the change's place in the journal, so that its results are those of keeping up. But a
 * version that mends a stuck or hopelessly slow service would then never run. This decides when it takes over instead.
 */

import { lastOvertaking } from '../../workflow/branches.js';
import type { Plan } from '../../workflow/plan.js';

/** A branch that needs no longer than this to reach the change is left to do so. */
const PATIENCE_MS = 60_000;

export interface ChasedBranch {
  id: number;
  /** The plan that it runs, and the revision up to which it has been overtaken. */
  plan: Plan;
  overtaken: number;
  /** How many records it has ever taken, and how many wait for it. */
  taken: number;
  backlog: number;
  /** It has epochs in flight, so it waits for nothing but its own services. */
  working: boolean;
  /** It is giving output again that has left before. */
  replaying?: boolean;
}

export class Chase {
  /** A plan may overtake the branch, and its pace is yet to be judged. */
  undecided = false;
  private window: { revision: number; at: number; taken: number; working: boolean } | undefined;

  /** It judges the branch's pace over windows of this length. */
  constructor(private readonly windowMs: number) {}

  /** Gives the revision that is to overtake the branch now, or 0. `plans` are in a row, oldest first. */
  review({ id, plan, overtaken, taken, backlog, working, replaying }: ChasedBranch, plans: Plan[]): number {
    const [{ revision = 0, rollback } = {}, at, { window }] = [
      lastOvertaking(plan, plans, id),
      performance.now(),
      this,
    ];
    if (revision <= overtaken || rollback === 'urgent') {
      [this.undecided, this.window] = [false, undefined];
      return revision > overtaken ? revision : 0;
    }
    const isNew = window?.revision !== revision;
    if (!isNew && at - window.at < this.windowMs) return 0;
    [this.undecided, this.window] = [isNew && working, { revision, at, taken, working }];
    if (isNew || !working || !window.working || (replaying && taken > window.taken)) return 0;
    return backlog * (at - window.at) >= PATIENCE_MS * (taken - window.taken) ? revision : 0;
  }
}
