/** The rule: a node runs an epoch once every upstream has finished it, and passes epochs on in order. */
import { Batch } from '../engine/batch.js';
import type { Outcome } from '../engine/outcome.js';
import { NO_TIME, type NodeTime } from '../time/node-time.js';
import type { EpochHeader } from './exchange.js';

export interface StationEpoch {
  header: EpochHeader;
  input: Batch;
  time: NodeTime;
  /** Where the epoch's tick takes it. */
  nextTime?: NodeTime;
}

export interface Processor {
  process(epoch: StationEpoch, done: (outcome: Outcome) => void): void;
}

interface Inbox {
  header?: EpochHeader;
  batches: Batch[];
  extraSenders: number;
  nextTime?: NodeTime;
  outcome?: Outcome;
}

export interface StationOptions {
  /** How many batches make an epoch's input whole. */
  senders: number;
  nextEpoch: number;
  /** Left out: it needs no ticks. */
  time?: NodeTime;
  processor: Processor;
  finished(epoch: number, outcome: Outcome): void;
}

/** One node's presence on one worker, for the life of one installed plan. */
export class Station {
  private readonly inboxes = new Map<number, Inbox>();
  private nextToRun: number;
  private nextToFinish: number;
  private time: NodeTime;

  constructor(private readonly options: StationOptions) {
    this.nextToRun = this.nextToFinish = options.nextEpoch;
    this.time = options.time ?? NO_TIME;
  }

  /** `extraSenders` send a batch in this epoch alone. */
  begin(header: EpochHeader, extraSenders = 0): void {
    Object.assign(this.inbox(header.epoch), { header, extraSenders });
    this.run();
  }

  receive(epoch: number, batch: Batch): void {
    this.inbox(epoch).batches.push(batch);
    this.run();
  }

  tick(epoch: number, time: NodeTime | undefined): void {
    if (!this.options.time) return;
    this.inbox(epoch).nextTime = time;
    this.run();
  }

  private inbox(epoch: number): Inbox {
    let inbox = this.inboxes.get(epoch);
    if (!inbox) {
      inbox = { batches: [], extraSenders: 0 };
      this.inboxes.set(epoch, inbox);
    }
    return inbox;
  }

  private run(): void {
    for (;;) {
      const inbox = this.inboxes.get(this.nextToRun);
      if (!inbox?.header || inbox.batches.length < this.options.senders + inbox.extraSenders) return;
      const { header, nextTime } = inbox;
      if (header.tick && this.options.time && !nextTime) return;
      const { time } = this;
      if (nextTime && nextTime.horizon < Infinity) this.time = nextTime;
      this.nextToRun++;
      const input = Batch.merge(inbox.batches.splice(0));
      this.options.processor.process({ header, input, time, nextTime }, (outcome) => {
        inbox.outcome = outcome;
        this.finish();
      });
    }
  }

  private finish(): void {
    for (let done = this.inboxes.get(this.nextToFinish); done?.outcome; done = this.inboxes.get(this.nextToFinish)) {
      this.inboxes.delete(this.nextToFinish);
      this.options.finished(this.nextToFinish++, done.outcome);
    }
  }
}
