/**
 * The sequencer numbers the epochs, hands them to the executors, and works out the watermarks from what those decode.
 * Epochs finish in the order in which they were launched.
 */

import type { Thread } from '../../base/threads.js';
import { Timing } from '../../telemetry/timing.js';
import { expectDelivery, reportVisits, type Traced } from '../../telemetry/tracing.js';
import type { Plan } from '../../workflow/plan.js';
import type { Topology } from '../../workflow/topology.js';
import type { Clock, ClockState } from '../time/clock.js';
import type { NodeTimes } from '../time/node-time.js';
import { type EpochTimes, hasEarly } from '../time/senders.js';
import type { Cut } from './epochs.js';
import type { EpochEvent, EpochHeader, EpochReport, ExecutorCalls, NodeOutput } from './exchange.js';
import type { Assignment } from './routing.js';

/** A worker, as its caller sees it. It may be on another thread. */
export type Remote<Calls> = Pick<Thread<Calls>, 'tell' | 'call'>;

export interface EpochInFlight extends Omit<Cut, 'entries' | 'arrivals'> {
  epoch: number;
  checkpoint: boolean;
  /** Those that have a part in it. The first of them decodes it. */
  partitions: number[];
  reports: EpochReport[];
  eventTimes?: EpochTimes;
  /** The times that its records meet, and where its tick takes them. */
  times?: NodeTimes;
  nextTimes?: NodeTimes;
  /** In a checkpoint epoch, the clock as the epoch left it. */
  clock?: ClockState;
}

export class Sequencer {
  messages = 0;
  /** How many ticks wait for their epochs to be decoded. */
  waitingTicks = 0;
  /** The times that the next epoch's records meet. */
  times: NodeTimes = {};
  private readonly epochs: EpochInFlight[] = [];
  /** The first epoch whose event times the clock has yet to see. */
  private nextToClock: number;

  constructor(
    private readonly executorOf: (partition: number) => Remote<ExecutorCalls>,
    readonly clock: Clock,
    public nextEpoch: number,
    private readonly finished: (epoch: EpochInFlight) => void,
    /** An epoch that it refuses stays in flight until the next `finishReady`. */
    private readonly mayFinish: (epoch: EpochInFlight) => boolean = () => true,
  ) {
    this.nextToClock = nextEpoch;
  }

  get size(): number {
    return this.epochs.length;
  }

  /** All that the epochs in flight are known to meet. */
  get timesInFlight(): (NodeTimes | undefined)[] {
    return this.epochs.flatMap(({ times, logged }) => (logged ? [logged.times, logged.nextTimes] : [times]));
  }

  /** No epoch may be in flight. */
  follow(plan: Plan, topology: Topology): void {
    this.clock.follow(plan, topology);
    this.times = this.clock.now();
  }

  launch(cut: Cut, checkpoint: boolean, { decoders, pools }: Assignment, watched?: NodeOutput[]): void {
    const { first, last, messages, entries, tick, retries, notes, flush, gap, traced, logged } = cut;
    const epoch = this.nextEpoch++;
    const partitions = [decoders[epoch % decoders.length]];
    for (const id in pools) for (const at of pools[id].partitions) if (!partitions.includes(at)) partitions.push(at);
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
      traced,
      logged,
      checkpoint,
      partitions,
      reports: [],
    });
    this.messages += messages;
    if (tick) this.waitingTicks++;

    // Each field costs its copying between threads, even if it is undefined.
    const header: EpochHeader = { epoch, first, last, tick: (tick ?? flush) !== undefined, checkpoint };
    if (flush) header.flush = true;
    if (checkpoint && cut.mostKeys) header.mostKeys = cut.mostKeys;
    if (watched) header.watched = watched;
    if (retries) header.extraBatches = [...retries.nodes];
    if (logged) {
      const { times, nextTimes, nodes } = logged;
      Object.assign(header, { logged: true, tick: nextTimes !== undefined, times, extraBatches: nodes });
    }
    if (traced) header.traced = traced;
    for (let at = 1; at < partitions.length; at++) this.executorOf(partitions[at]).tell('begin', [header]);
    this.executorOf(partitions[0]).tell('begin', [{ ...header, entries }], [entries.buffer]);
  }

  hear(event: EpochEvent): void {
    if (event.type === 'untracked') return;
    const heard = this.find(event.type === 'decoded' ? event.epoch : event.report.epoch);
    if (event.eventTimes) heard.eventTimes = event.eventTimes;
    if (event.type === 'finished') heard.reports.push(event.report);
    this.advanceClock();
    this.finishReady();
  }

  finishReady(): void {
    for (let epoch = this.epochs[0]; epoch; epoch = this.epochs[0]) {
      if (epoch.reports.length < epoch.partitions.length || !this.mayFinish(epoch)) return;
      this.epochs.shift();
      this.messages -= epoch.messages;
      this.finished(epoch);
    }
  }

  private find(epoch: number): EpochInFlight {
    return this.epochs[epoch - this.epochs[0].epoch];
  }

  /** The clock sees the epochs in journal order, whichever was decoded first. */
  private advanceClock(): void {
    for (let next = this.find(this.nextToClock); next?.eventTimes; next = this.find(++this.nextToClock)) {
      next.times = next.logged?.times ?? this.times;
      const refused = this.clock.observe(next.eventTimes);
      if (hasEarly(next.eventTimes)) this.executorOf(next.partitions[0]).tell('admit', [next.epoch, refused]);
      if (next.tick) this.waitingTicks--;
      if (next.logged) next.nextTimes = next.logged.nextTimes;
      else if (next.tick || next.flush) {
        next.nextTimes = this.clock.advance(next.tick, next.flush);
        this.times = this.clock.now();
      }
      const { epoch, partitions, nextTimes } = next;
      if (nextTimes) for (const partition of partitions) this.executorOf(partition).tell('tick', [epoch, nextTimes]);
      if (next.checkpoint) next.clock = this.clock.snapshot();
    }
  }
}

/** While processing is held, the newer traces end at their first span. */
const MAX_WAITING = 1000;

/** Times the epochs, and tells each which of its messages are traced. A replay traces nothing. */
export class EpochTelemetry {
  readonly timing = new Timing();
  private readonly waiting: Traced = [];

  constructor(private readonly workflow: string) {}

  journalled(seq: number, traceparent: string, source: number): void {
    if (this.waiting.length < MAX_WAITING) this.waiting.push([seq, traceparent, source]);
  }

  launched(epoch: number, cut: Omit<Cut, 'entries'>): Traced | undefined {
    this.timing.started(epoch, cut);
    const later = this.waiting.findIndex(([seq]) => seq > cut.last);
    const due = this.waiting.splice(0, later < 0 ? this.waiting.length : later).filter(([seq]) => seq >= cut.first);
    return due.length > 0 ? due : cut.traced;
  }

  landed({ epoch, reports }: EpochInFlight): void {
    this.timing.completed(epoch);
    for (const { visits } of reports) if (visits) reportVisits(this.workflow, visits).forEach(expectDelivery);
  }
}
