/**
 * The trunk and the branches of a cluster. Each has a sequencer, tasks and threads of its own, so each may run another
 * revision of the plan.
 */

import { type BranchReading, countsOf } from '../runtime/index.js';
import { findBranch, formerHolders, TRUNK } from '../workflow/branches.js';
import type { Plan } from '../workflow/plan.js';
import type { NodeContext } from './context.js';

/** A part is behind from this lag on. A record's way through Kafka takes about a second in any case. */
export const BEHIND_MS = 3000;

type Context = Pick<NodeContext, 'control' | 'progress'>;

export interface RunningPart {
  part: number;
  plan: Plan;
}

/** The trunk comes first. A part whose plan this node has yet to read is left out. */
export function runningParts({ control, progress }: Context): RunningPart[] {
  return [TRUNK, ...progress.branches].flatMap((part) => {
    const plan = control.plan(progress.revisionOf(part))?.plan;
    return plan ? [{ part, plan }] : [];
  });
}

/** The parts that had one of this part's nodes under the plan before have committed all of that plan's epochs. */
export function isHandedOver({ control, progress }: Context, plan: Plan, part: number): boolean {
  if (progress.oldestRevision >= plan.revision) return true;
  const before = control.plan(plan.revision - 1)?.plan;
  return !!before && formerHolders(before, plan, part).every((holder) => progress.revisionOf(holder) >= plan.revision);
}

export function branchReadings(context: Context & Pick<NodeContext, 'clock'>): BranchReading[] {
  const { control, progress, clock } = context;
  if (progress.branches.length === 0) return [];
  const [{ totals }, plans] = [progress, control.plans.map(({ plan }) => plan)];
  const readings: BranchReading[] = [];
  // A branch has more heads than those that it reads, and waits for them.
  const running = runningParts(context).flatMap(({ part, plan }) => {
    const branch = findBranch(plan, part);
    return branch ? [{ branch, revision: plan.revision }] : [];
  });
  for (const { branch, revision } of running.sort((a, b) => a.branch.heads.length - b.branch.heads.length)) {
    const { rounds = [], tasks = [] } = progress.sequencerOf(branch.id) ?? {};
    const [{ taken, backlog }, finished] = [countsOf(branch.id, plans, totals), progress.through(tasks)];
    const { at = Infinity } =
      rounds.find(({ through }) => through > finished) ?? (backlog > 0 ? rounds.at(-1) : {}) ?? {};
    const upstream = readings.flatMap((other) => (other.branch.id in branch.logs ? other.lagMs : []));
    const lagMs = Math.round(Math.max(0, clock.now() - at, ...upstream));
    readings.push({ branch, revision, overtaken: progress.overtaken(branch.id), taken, backlog, lagMs });
  }
  return readings;
}
