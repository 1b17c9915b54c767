/**
 * The rule: a task passes over the epochs whose markers Kafka deleted from its inbox. An epoch's batches come after its
 * marker, so any other epoch is whole.
 */

import { counted } from '../../base/quantities.js';
import type { Deleted } from '../../kafka/follower.js';
import type { Outgoing } from '../../kafka/writers.js';
import type { Plan } from '../../workflow/plan.js';
import type { NodeContext } from '../context.js';
import type { SequencerSummary, TaskSummary } from '../formats.js';
import { reportGap } from '../gaps.js';
import { cutIntoStages, taskName } from '../stages.js';
import { Dispatch } from './dispatch.js';

export interface LostEpochs {
  zone: string;
  deleted: Deleted;
  /** As it stood when the task began to read, and the plan that it ran. */
  sequencer: SequencerSummary;
  plan: Plan;
  /** The last epoch whose marker is gone. */
  through: number;
}

/** Moves the summary on, and gives what must be committed with it: the report, and word for the stages that wait. */
export function passOver(context: NodeContext, summary: TaskSummary, lost: LostEpochs): Outgoing[] {
  const { zone, deleted, sequencer, plan, through } = lost;
  const name = taskName(zone, deleted.partition);
  const stages = cutIntoStages(plan, context.spec.partitions);
  const dispatch = new Dispatch(name, context.topics, stages, summary.totals);
  const held = `this task's part of the work on at most ${counted(messagesIn(sequencer, summary.through), 'message')}, and on timers`;
  if (summary.revision !== plan.revision) Object.assign(summary, { revision: plan.revision, keys: {}, stages: {} });
  for (const { id, zone: home, partitions } of stages.values()) {
    if (home !== zone || !partitions.includes(deleted.partition)) continue;
    summary.stages[id] = Math.max(summary.stages[id] ?? -1, through);
    const readers = [...stages.values()].filter(({ upstream }) => upstream.includes(id));
    for (const parcel of dispatch.parcelsFor(readers)) parcel.done.push([id, summary.stages[id]]);
  }
  summary.through = Math.min(...Object.values(summary.stages));
  summary.offset = deleted.last + 1;
  return [...dispatch.all(), ...reportGap(context, { ...deleted, node: `task ${name}`, held })];
}

function messagesIn({ rounds }: SequencerSummary, after: number): number {
  const tallies = rounds.flatMap(({ through, tallies }) => (through > after ? Object.values(tallies) : []));
  return tallies.reduce((sum, tally) => sum + tally.in, 0);
}
