/** A node runs an epoch once it has a batch from every sender, and passes its epochs on in order. */

import { Batch } from '../engine/batch.js';
import type { Outcome } from '../engine/outcome.js';
import { NO_TIME, type NodeTime } from '../time/node-time.js';
import type { EpochHeader } from './exchange.js';

/** All that a node needs to run one epoch. */
export interface ReadyEpoch {
  header: EpochHeader;
  /** Its inputs, merged in path order. */
  input: Batch;
  time: NodeTime;
  /** Where the epoch's tick takes it. */
  nextTime?: NodeTime;
}

export interface InboxOptions {
  /** How many batches make an epoch's input whole. */
  senders: number;
  nextEpoch: number;
  /** Left out: the node needs no ticks. */
  time?: NodeTime;
  /** Several epochs may be running at once, and may end in any order. */
  run(epoch: ReadyEpoch, done: (outcome: Outcome) => void): void;
  finished(epoch: number, outcome: Outcome): void;
}

interface Slot {
  header?: EpochHeader;
  batches: Batch[];
  extraBatches: number;
  time?: NodeTime;
  nextTime?: NodeTime;
  outcome?: Outcome;
}

/** The input of one node on one partition. Headers, batches and ticks may come in any order. */
export class Inbox {
  private readonly slots = new Map<number, Slot>();
  private nextToRun: number;
  private nextToFinish: number;
  private time: NodeTime;

  constructor(private readonly options: InboxOptions) {
    this.nextToRun = this.nextToFinish = options.nextEpoch;
    this.time = options.time ?? NO_TIME;
  }

  begin(header: EpochHeader, extraBatches: number, time: NodeTime | undefined): void {
    Object.assign(this.slot(header.epoch), { header, extraBatches, time });
    this.runReady();
  }

  receive(epoch: number, batch: Batch): void {
    this.slot(epoch).batches.push(batch);
    this.runReady();
  }

  tick(epoch: number, time: NodeTime | undefined): void {
    if (!this.options.time) return;
    this.slot(epoch).nextTime = time;
    this.runReady();
  }

  private slot(epoch: number): Slot {
    let slot = this.slots.get(epoch);
    if (!slot) {
      slot = { batches: [], extraBatches: 0 };
      this.slots.set(epoch, slot);
    }
    return slot;
  }

  private runReady(): void {
    for (;;) {
      const slot = this.slots.get(this.nextToRun);
      if (!slot?.header || slot.batches.length < this.options.senders + slot.extraBatches) return;
      const { header, nextTime, time = this.time } = slot;
      if (header.tick && this.options.time && !nextTime) return;
      if (nextTime && nextTime.horizon < Infinity) this.time = nextTime;
      else if (nextTime?.tables) this.time = { ...this.time, tables: nextTime.tables };
      this.nextToRun++;
      const input = Batch.merge(slot.batches.splice(0));
      this.options.run({ header, input, time, nextTime }, (outcome) => {
        slot.outcome = outcome;
        this.finishReady();
      });
    }
  }

  private finishReady(): void {
    for (let done = this.slots.get(this.nextToFinish); done?.outcome; done = this.slots.get(this.nextToFinish)) {
      this.slots.delete(this.nextToFinish);
      this.options.finished(this.nextToFinish++, done.outcome);
    }
  }
}
