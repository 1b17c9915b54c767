/** What a sequencer cuts its epochs from: for the trunk the journal, and for a branch its logs. */

import type { Outgoing } from '../../kafka/writers.js';
import {
  BranchCutter,
  type Cut,
  type Cutter,
  EpochCutter,
  type EpochTelemetry,
  type NextPlan,
} from '../../runtime/index.js';
import { findBranch } from '../../workflow/branches.js';
import type { Branch, Plan } from '../../workflow/plan.js';
import type { Attempt } from '../attempt.js';
import type { NodeContext } from '../context.js';
import type { BranchPosition, Marker, SequencerSummary } from '../formats.js';
import { KafkaOutbox } from '../io/outbox.js';
import { KafkaLogReader, recountAfterGaps, TickMerger } from './journal-reader.js';

const SAVE_MS = 1000;

export interface SequencerInput extends Pick<Cutter, 'hasEntries' | 'loaded' | 'load'> {
  follow(plan: Plan): void;
  /** The last entries of the running plan have been cut. */
  isDue(next: Plan): boolean;
  /** The epoch that ends the input of the services which the next plan removes, if that is the sequencer's to make. */
  flush(next: NextPlan): Cut | undefined;
  /** A branch keeps its state where the trunk did. */
  cut(room: number): Cut & Pick<Marker, 'keep'>;
  /** Moves the summary past all that was cut. Gives what is to be committed with it. */
  pass(): Outgoing[];
  /** That summary is stored. */
  committed?(): void;
}

export function journalInput(
  context: NodeContext,
  attempt: Attempt,
  summary: SequencerSummary,
  telemetry: EpochTelemetry,
): SequencerInput {
  const log = new KafkaLogReader(context, attempt, summary, (...entry) => telemetry.journalled(...entry));
  const [cutter, ticks] = [new EpochCutter(log, summary.seq), new TickMerger(summary)];
  let running: Plan;
  recountAfterGaps(context, summary.totals, attempt).catch(attempt.fail);
  return {
    get hasEntries() {
      return cutter.hasEntries;
    },
    get loaded() {
      return cutter.loaded;
    },
    load: () => cutter.load(),
    follow(plan) {
      running = plan;
    },
    isDue: () => true,
    flush: ({ flush }) => (flush?.length ? { ...cutter.cut(0, Infinity), flush } : undefined),
    cut(room) {
      const cut = cutter.cut(room, Infinity);
      ticks.merge(cut, running);
      return cut;
    },
    pass: () => log.passTo(cutter.next),
  };
}

/** A branch changes its plan where the trunk did. Each of the trunk's epochs says under which revision it ran. */
export class BranchInput implements SequencerInput {
  private readonly position: BranchPosition;
  private readonly cutter: BranchCutter;
  private readonly logs = new Map<number, KafkaOutbox>();
  private stored: BranchPosition['logs'];
  private savedAt = 0;

  constructor(
    private readonly context: NodeContext,
    private readonly attempt: Attempt,
    private readonly summary: SequencerSummary,
    private readonly id: number,
  ) {
    this.position = summary.branch as BranchPosition;
    this.stored = this.position.logs;
    this.cutter = new BranchCutter((log) => this.open(log), this.position.through, this.stored);
  }

  get hasEntries(): boolean {
    return this.cutter.loaded ? this.loaded : this.cutter.hasEntries;
  }

  get loaded(): boolean {
    return this.cutter.loaded && this.cutter.head?.marker?.revision === this.summary.revision;
  }

  load(): Promise<boolean> {
    return this.cutter.load();
  }

  follow(plan: Plan): void {
    this.cutter.follow(findBranch(plan, this.id) as Branch);
  }

  isDue({ revision }: Plan): boolean {
    const found = this.context.progress.sequencer?.switches?.find((other) => other.revision === revision);
    if (!found) return false;
    // Kafka's retention may have taken the last epochs before it.
    return this.position.epoch >= found.sinceEpoch || (this.cutter.head?.marker?.revision ?? 0) >= revision;
  }

  flush(): undefined {}

  cut(room: number): Cut & Pick<Marker, 'keep'> {
    const { head } = this.cutter;
    const cut = this.cutter.cut(room, Infinity);
    if (!head?.marker || head === this.cutter.head) return cut;
    this.position.epoch = head.marker.epoch + 1;
    return { ...cut, keep: head.marker.keep };
  }

  pass(): Outgoing[] {
    const { cutter } = this;
    Object.assign(this.position, { through: cutter.through, logs: cutter.positions });
    this.summary.seq = cutter.next;
    return [];
  }

  /** A cursor only says at which offset to look for the summary's position, so it may lag. */
  committed(): void {
    this.stored = this.position.logs;
    for (const id of this.logs.keys()) this.advance(id);
    if (performance.now() - this.savedAt < SAVE_MS) return;
    this.savedAt = performance.now();
    for (const log of this.logs.values()) log.saveCursor().catch(this.attempt.fail);
  }

  private open(id: number): KafkaOutbox {
    const { context, summary } = this;
    const [name] = (findBranch(context.control.plan(summary.revision)?.plan as Plan, this.id) as Branch).members;
    const log = new KafkaOutbox(context, { id, name }, this.attempt);
    this.logs.set(id, log);
    // So that it does not fill up with what the branch has done already.
    log.onProgress(() => this.advance(id));
    return log;
  }

  private advance(id: number): void {
    const log = this.logs.get(id) as KafkaOutbox;
    log.advance({ ...log.cursor, delivered: Math.max(log.cursor.delivered, this.stored[id] ?? 0) });
  }
}
