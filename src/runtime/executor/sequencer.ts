import type { Clock } from '../time/clock.js';
import { hasEarly } from '../time/senders.js';
import type { EpochTelemetry } from './epoch-telemetry.js';
import type { Cut } from './epochs.js';
import type { EpochHeader, NodeOutput, ToMain } from './exchange.js';
import type { EpochInFlight } from './progress.js';
import type { Setup, WorkerGroup } from './worker-group.js';

export interface EpochObserver {
  /** The outputs of which the next epoch is to bring back a copy. */
  watched(setup: Setup): NodeOutput[] | undefined;
  landed(epoch: EpochInFlight): void;
}

/** The epochs that the workers have and have not all finished. They land in the order in which they left. */
export class Sequencer {
  nextEpoch = 0;
  messages = 0;
  /** How many ticks wait for their epochs to be decoded. */
  waitingTicks = 0;
  private readonly epochs: EpochInFlight[] = [];
  /** The first epoch whose event times the clock has yet to see. */
  private nextToClock = 0;

  constructor(
    private readonly workers: WorkerGroup,
    private readonly clock: Clock,
    private readonly landed: (epoch: EpochInFlight) => void,
    private readonly observer?: EpochObserver,
    private readonly telemetry?: EpochTelemetry,
  ) {}

  get size(): number {
    return this.epochs.length;
  }

  launch(cut: Cut, checkpoint: boolean, setup: Setup): void {
    const { first, last, messages, entries, tick, retries, notes, flush, gap } = cut;
    const { decoders, pools } = setup.assignment;
    const epoch = this.nextEpoch++;
    const decoder = decoders[epoch % decoders.length];
    const workers = [decoder];
    for (const id in pools)
      for (const worker of pools[id].partitions) if (!workers.includes(worker)) workers.push(worker);
    this.epochs.push({
      epoch,
      first,
      last,
      messages,
      tick,
      retries,
      notes,
      flush,
      gap,
      checkpoint,
      workers,
      reports: [],
    });
    this.messages += messages;
    if (tick) this.waitingTicks++;
    // Each field costs its copying between threads, even if it is undefined.
    const header: EpochHeader = { epoch, first, last, tick: (tick ?? flush) !== undefined, checkpoint };
    const watched = this.observer?.watched(setup);
    const traced = this.telemetry?.launched(epoch, cut);
    if (flush) header.flush = true;
    if (watched) header.watched = watched;
    if (retries) header.retried = [...retries.nodes];
    if (traced) header.traced = traced;
    for (let at = 1; at < workers.length; at++) this.workers.thread(workers[at]).tell('begin', [header]);
    header.entries = entries;
    this.workers.thread(decoder).tell('begin', [header], [entries.buffer]);
  }

  hear(message: ToMain): void {
    const heard = this.find(message.type === 'decoded' ? message.epoch : message.report.epoch);
    if (message.eventTimes) heard.eventTimes = message.eventTimes;
    if (message.type === 'finished') heard.reports.push(message.report);
    this.advanceClock();
    while (this.epochs.length > 0 && this.epochs[0].reports.length === this.epochs[0].workers.length) {
      const epoch = this.epochs.shift() as EpochInFlight;
      this.messages -= epoch.messages;
      this.telemetry?.landed(epoch);
      this.landed(epoch);
      this.observer?.landed(epoch);
    }
  }

  private find(epoch: number): EpochInFlight {
    return this.epochs[epoch - this.epochs[0].epoch];
  }

  private advanceClock(): void {
    for (let next = this.find(this.nextToClock); next?.eventTimes; next = this.find(++this.nextToClock)) {
      const refused = this.clock.observe(next.eventTimes);
      if (hasEarly(next.eventTimes)) this.workers.thread(next.workers[0]).tell('admit', [next.epoch, refused]);
      if (next.tick) this.waitingTicks--;
      if (next.tick || next.flush) {
        const times = this.clock.advance(next.tick, next.flush);
        for (const worker of next.workers) this.workers.thread(worker).tell('tick', [next.epoch, times]);
      }
      if (next.checkpoint) next.clock = this.clock.snapshot();
    }
  }
}
