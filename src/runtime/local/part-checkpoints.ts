/**
 * The trunk and each branch take checkpoints at positions of their own. They share one store, whose summary is the
 * trunk's, with the branches' inside it. A table belongs to the part that has its service.
 */

import { Mutex } from '../../base/waiting.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { Checkpoint, CheckpointChanges, StateStore } from '../../storage/contracts.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import type { Outbox } from '../../storage/outbox.js';
import { type EncodedRecords, readOutputRecords, writeOutputRecord } from '../../storage/output-records.js';
import { NOTES_TABLE } from '../../storage/state-rows.js';
import { findBranch, TRUNK } from '../../workflow/branches.js';
import { isBackfilled } from '../../workflow/plan.js';
import { keyedTables } from '../../workflow/topology.js';
import type { Tally } from '../engine/outcome.js';
import type { OutputLog } from '../executor/committer.js';
import type { PlanSchedule } from '../executor/plan-log.js';
import { summaryOf, sumOfTotals } from '../executor/progress.js';

export interface BranchCheckpoint extends Checkpoint {
  /** The revision up to which new versions have overtaken its backlog. */
  overtaken?: number;
  /** The last entry whose results had left when it was overtaken. */
  passed?: number;
  /** No earlier dead letter is one that a replay would give again. */
  letters?: number;
}

interface Branches {
  branches: Record<number, BranchCheckpoint>;
  /** Of the branches that no plan has any more. */
  endedTotals: Record<number, Tally>;
}

const NO_CHECKPOINT: Checkpoint = { seq: 0, summary: JSON.stringify(summaryOf(undefined)) };

export class PartCheckpoints {
  /** The tables that have rows, though no stored plan has them yet. */
  readonly backfilling = new Set<number>();
  private stored: Branches;
  private readonly commits = new Mutex();

  constructor(
    private readonly storage: WorkflowStorage,
    private readonly plans: PlanSchedule,
    public trunk: Checkpoint | undefined,
  ) {
    const { branches = {}, endedTotals = {} } = summaryOf(trunk) as Partial<Branches>;
    this.stored = { branches, endedTotals };
  }

  /** A new branch stands just before the first plan that has it. */
  of(branch: number): BranchCheckpoint {
    const first = this.plans.stored.find(({ plan }) => findBranch(plan, branch));
    return this.stored.branches[branch] ?? { ...NO_CHECKPOINT, seq: (first?.seq ?? Infinity) - 1 };
  }

  seqOf(part: number): number {
    return part === TRUNK ? (this.trunk?.seq ?? 0) : this.of(part).seq;
  }

  /** What is stored of the totals of every branch but these. */
  totalsWithout(running: { has(branch: number): boolean }): Record<number, Tally>[] {
    const { branches, endedTotals } = this.stored;
    const others = Object.entries(branches).filter(([id]) => !running.has(Number(id)));
    return [endedTotals, ...others.map(([, checkpoint]) => summaryOf(checkpoint).totals)];
  }

  /** `noted` gives what a branch stores beside a checkpoint. */
  storeOf(part: number, noted?: (seq: number) => Partial<BranchCheckpoint>): StateStore {
    return {
      latest: async () => (part === TRUNK ? this.trunk : this.of(part)),
      rows: (table, groups) => this.storage.checkpoints.rows(table, groups),
      commit: (checkpoint) => this.commit(part, checkpoint, noted?.(checkpoint.seq)),
    };
  }

  /** From its checkpoint on, the branch runs the versions that overtake it up to this revision. */
  overtake(branch: number, revision: number, passed: number): Promise<void> {
    return this.commit(branch, { changes: [], tables: [] }, { overtaken: revision, passed });
  }

  /** Stores rows of a table that is `backfilling`. They are deleted at the next checkpoint once it is not, unless a plan has it. */
  addRows(table: number, rows: Uint8Array): Promise<void> {
    return this.commit(undefined, { changes: [{ table, rows }], tables: [] });
  }

  /** No checkpoint is stored during the work. */
  unchanged<T>(work: () => Promise<T>): Promise<T> {
    return this.commits.run(work);
  }

  private commit(
    part: number | undefined,
    { changes, tables, ...head }: Omit<CheckpointChanges, keyof Checkpoint> & Partial<Checkpoint>,
    noted?: Partial<BranchCheckpoint>,
  ): Promise<void> {
    const { checkpoints, space, journal } = this.storage;
    return this.commits.run(async () => {
      const trunk = part === TRUNK ? (head as Checkpoint) : this.trunk;
      const stored = this.withoutEnded();
      if (part !== TRUNK && part !== undefined) stored.branches[part] = { ...this.of(part), ...head, ...noted };
      const { seq, summary } = trunk ?? NO_CHECKPOINT;
      const isAlone = Object.values(stored).every((held) => Object.keys(held).length === 0);
      const whole = isAlone ? summary : JSON.stringify({ ...JSON.parse(summary), ...stored });
      const isWhole = part === TRUNK && !this.plans.stored.some(({ plan }) => plan.branches);
      const planned = isWhole ? [...tables, ...this.allTables().filter(isBackfilled)] : this.allTables();
      const kept = [...planned, ...this.backfilling];
      // The workers count these rows as saved, so no later checkpoint would bring them again.
      await space.persist('the checkpoint', () => checkpoints.commit({ seq, summary: whole, changes, tables: kept }));
      [this.trunk, this.stored] = [trunk, stored];
      if (part === TRUNK) await journal.trim(seq);
    });
  }

  private withoutEnded(): Branches {
    const isPlanned = (id: number): boolean => this.plans.stored.some(({ plan }) => findBranch(plan, id));
    const planned = Object.entries(this.stored.branches).filter(([id]) => isPlanned(Number(id)));
    return { branches: Object.fromEntries(planned), endedTotals: sumOfTotals(this.totalsWithout({ has: isPlanned })) };
  }

  /** Some part may yet run any of the stored plans. */
  private allTables(): number[] {
    return [NOTES_TABLE, ...new Set(this.plans.stored.flatMap(({ plan }) => keyedTables(plan)))];
  }
}

/**
 * A branch's way into the dead letters. Their outbox has one mark, which is the trunk's. So a branch signs its letters,
 * and at a start it finds its own mark from the last one that it signed.
 */
export class BranchLetters implements OutputLog {
  through = 0;
  /** Where each append since the checkpoint begins. */
  private appends: { through: number; position: number; count: number }[] = [];

  constructor(
    private readonly outbox: Outbox,
    private readonly branch: number,
  ) {}

  async recover({ letters = 0 }: BranchCheckpoint): Promise<void> {
    const { outbox } = this;
    for (let position = Math.max(letters, outbox.cursor.delivered); position < outbox.readable; ) {
      for (const { id, route } of await outbox.read(position)) {
        if (route === String(this.branch)) this.note(Number.parseInt(id, 10), position, 1);
        position++;
      }
    }
  }

  append(through: number, { count, bytes }: EncodedRecords): void {
    const out = new ByteWriter(bytes.length);
    for (const { id, payload } of readOutputRecords(bytes)) writeOutputRecord(out, id, String(this.branch), payload);
    this.note(through, this.outbox.appended, count);
    this.outbox.append(this.outbox.through, { count, bytes: out.bytes() });
  }

  sync(): Promise<void> {
    return this.outbox.sync();
  }

  countAfter(seq: number): number {
    return this.appends.reduce((sum, { through, count }) => sum + (through > seq ? count : 0), 0);
  }

  /** These entries have their results, so a replay of them makes no letter. */
  pass(through: number): void {
    this.through = Math.max(this.through, through);
  }

  /** Where a start from a checkpoint at this entry has to look. */
  positionAfter(seq: number): number {
    this.appends = this.appends.filter(({ through }) => through > seq);
    return Math.min(this.appends[0]?.position ?? Infinity, this.outbox.synced);
  }

  private note(through: number, position: number, count: number): void {
    this.pass(through);
    this.appends.push({ through, position, count });
  }
}
