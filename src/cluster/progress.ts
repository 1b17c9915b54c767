import { sumOfTotals, type Tally } from '../runtime/index.js';
import type { OutboxCursor } from '../storage/outbox.js';
import { TRUNK } from '../workflow/branches.js';
import type { ReaderSummary, SequencerSummary, TaskSummary } from './formats.js';
import type { Table } from './table.js';

export interface SinkCursor extends OutboxCursor {
  /** The message of the outbox that holds the next record. */
  offset: number;
}

export const sequencerKey = (part: number): string => (part === TRUNK ? 'sequencer' : `sequencer.${part}`);
export const overtakenKey = (branch: number): string => `overtaken/${branch}`;
export const taskKey = (task: string): string => `task/${task}`;
export const readerKey = (name: string): string => `reader/${name}`;
export const cursorKey = (sink: number | ''): string => `cursor/${sink}`;

/** How far the whole cluster has come, by what each part of it last committed. */
export class ClusterProgress {
  constructor(readonly table: Table) {}

  /** The trunk's. */
  get sequencer(): SequencerSummary | undefined {
    return this.sequencerOf(TRUNK);
  }

  sequencerOf(part: number): SequencerSummary | undefined {
    return this.table.get(sequencerKey(part));
  }

  /** Those that the trunk has begun, and that have not ended. */
  get branches(): number[] {
    const ids = new Set(this.sequencer?.switches?.flatMap(({ branches }) => branches));
    return [...ids].filter((id) => !this.sequencerOf(id)?.branch?.ended);
  }

  /** The one that it runs. It is 0 before the trunk has begun it, and Infinity once it has ended. */
  revisionOf(part: number): number {
    const first = this.sequencer?.switches?.find(({ branches }) => branches.includes(part));
    const summary = this.sequencerOf(part);
    return summary?.branch?.ended ? Infinity : ((summary ?? first)?.revision ?? 0);
  }

  /** No part can need a plan from before this one. */
  get oldestRevision(): number {
    return Math.min(...[TRUNK, ...this.branches].map((part) => this.revisionOf(part)));
  }

  /** The revision up to which new versions have overtaken the branch. */
  overtaken(branch: number): number {
    return this.table.get<number>(overtakenKey(branch)) ?? 0;
  }

  task(name: string): TaskSummary | undefined {
    return this.table.get(taskKey(name));
  }

  cursor(sink: number): SinkCursor {
    return this.table.get(cursorKey(sink)) ?? { delivered: 0, offset: 0 };
  }

  /** How many records a sink was given by other tasks than this one. */
  givenByOthers(sink: number, task: string): number {
    const others = this.table.list<TaskSummary>(taskKey('')).filter(({ key }) => key !== taskKey(task));
    return others.reduce((sum, { value }) => sum + (value.totals[sink]?.out ?? 0), 0);
  }

  /** The last epoch that all these tasks have finished. */
  through(tasks: string[]): number {
    return Math.min(...tasks.map((name) => this.task(name)?.through ?? -1));
  }

  /** By node id, since the workflow's first start. A source's totals count a message once it has passed the trunk. */
  get totals(): Record<number, Tally> {
    const sequencers = this.table.list<SequencerSummary>(sequencerKey(TRUNK)).map(({ value }) => value);
    const totals = sumOfTotals([...sequencers, ...this.tasks].map((summary) => summary.totals));
    for (const { tasks, rounds } of sequencers) {
      const finished = this.through(tasks);
      for (const { through, tallies } of rounds) {
        for (const id in through > finished ? tallies : {}) {
          totals[Number(id)].in -= tallies[Number(id)].in;
          totals[Number(id)].out -= tallies[Number(id)].out;
        }
      }
    }
    return totals;
  }

  get keys(): Record<number, number> {
    const current = this.tasks.filter(({ revision, part = TRUNK }) => revision === this.revisionOf(part));
    return sum(current.map((task) => task.keys));
  }

  /** Messages journalled, by source id. */
  get arrived(): Record<number, number> {
    const arrived = sum(this.table.list<ReaderSummary>(readerKey('')).map(({ value }) => value.arrived));
    const { repeats = {} } = this.sequencer ?? {};
    for (const id in arrived) arrived[id] -= repeats[id] ?? 0;
    return arrived;
  }

  private get tasks(): TaskSummary[] {
    return this.table.list<TaskSummary>(taskKey('')).map(({ value }) => value);
  }
}

function sum(parts: Record<number, number>[]): Record<number, number> {
  const total: Record<number, number> = {};
  for (const part of parts) for (const id in part) total[id] = (total[id] ?? 0) + part[id];
  return total;
}
