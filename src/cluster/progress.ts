import { addTally, emptyTally, type Tally } from '../runtime/index.js';
import type { OutboxCursor } from '../storage/outbox.js';
import type { ReaderSummary, SequencerSummary, TaskSummary } from './formats.js';
import type { Table } from './table.js';

export interface SinkCursor extends OutboxCursor {
  /** The message of the outbox that holds the next record. */
  offset: number;
}

export const SEQUENCER = 'sequencer';
export const taskKey = (task: string): string => `task/${task}`;
export const readerKey = (name: string): string => `reader/${name}`;
export const cursorKey = (sink: number | ''): string => `cursor/${sink}`;

/** How far the whole cluster has come, by what each part of it last committed. */
export class ClusterProgress {
  constructor(readonly table: Table) {}

  get sequencer(): SequencerSummary | undefined {
    return this.table.get(SEQUENCER);
  }

  task(name: string): TaskSummary | undefined {
    return this.table.get(taskKey(name));
  }

  cursor(sink: number): SinkCursor {
    return this.table.get(cursorKey(sink)) ?? { delivered: 0, offset: 0 };
  }

  /** The last epoch that all these tasks have finished. */
  through(tasks: string[]): number {
    return Math.min(...tasks.map((name) => this.task(name)?.through ?? -1));
  }

  /** By node id, since the workflow's first start. A source's totals count a message once it has passed the whole graph. */
  get totals(): Record<number, Tally> {
    const totals: Record<number, Tally> = {};
    for (const part of [this.sequencer, ...this.tasks]) {
      for (const [id, tally] of Object.entries(part?.totals ?? {})) {
        totals[Number(id)] = addTally(totals[Number(id)] ?? emptyTally(), tally);
      }
    }
    const finished = this.through(this.sequencer?.tasks ?? []);
    for (const { through, tallies } of this.sequencer?.rounds ?? []) {
      for (const id in through > finished ? tallies : {}) {
        totals[Number(id)].in -= tallies[Number(id)].in;
        totals[Number(id)].out -= tallies[Number(id)].out;
      }
    }
    return totals;
  }

  get keys(): Record<number, number> {
    const revision = this.sequencer?.revision;
    return sum(this.tasks.filter((task) => task.revision === revision).map((task) => task.keys));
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
