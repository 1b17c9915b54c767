import type { Clock } from '../clock.js';
import type { EpochTelemetry } from '../epoch-telemetry.js';
import type { Outlet, ToMain } from '../worker/protocol.js';
import type { Crew, Setup } from './crew.js';
import type { Cut } from './epoch-cutter.js';
import type { EpochInFlight } from './progress.js';

export interface EpochObserver {
  /** The outputs of which the next epoch is to bring back a copy. */
  watched(setup: Setup): Outlet[] | undefined;
  landed(epoch: EpochInFlight): void;
}

/** The epochs that the workers have and have not all finished. They land in the order in which they left. */
export class Flight {
  nextEpoch = 0;
  messages = 0;
  private readonly epochs: EpochInFlight[] = [];
  /** The first epoch whose event times the clock has yet to see. */
  private nextToClock = 0;

  constructor(
    private readonly crew: Crew,
    private readonly clock: Clock,
    private readonly landed: (epoch: EpochInFlight) => void,
    private readonly observer?: EpochObserver,
    private readonly telemetry?: EpochTelemetry,
  ) {}

  get size(): number {
    return this.epochs.length;
  }

  launch({ entries, ...cut }: Cut, checkpoint: boolean, setup: Setup): void {
    const { assignment } = setup;
    const epoch = this.nextEpoch++;
    const decoder = assignment.decoders[epoch % assignment.decoders.length];
    const workers = [...new Set([decoder, ...Object.values(assignment.pools).flatMap((pool) => pool.stations)])];
    this.epochs.push({ ...cut, epoch, checkpoint, workers, reports: [] });
    this.messages += cut.messages;
    const watched = this.observer?.watched(setup);
    const retried = cut.retries && [...cut.retries.nodes];
    const header = {
      epoch,
      first: cut.first,
      last: cut.last,
      tick: (cut.tick ?? cut.flush) !== undefined,
      flush: cut.flush !== undefined,
      checkpoint,
      watched,
      retried,
      traced: this.telemetry?.launched(epoch, cut),
    };
    for (const worker of workers) {
      if (worker === decoder) this.crew.thread(worker).tell('begin', [{ ...header, entries }], [entries.buffer]);
      else this.crew.thread(worker).tell('begin', [header]);
    }
  }

  hear(message: ToMain): void {
    if (message.type === 'decoded') this.find(message.epoch).newest = message.newest;
    else this.find(message.report.epoch).reports.push(message.report);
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
    for (let next = this.find(this.nextToClock); next?.newest; next = this.find(++this.nextToClock)) {
      this.clock.observe(next.newest);
      if (next.tick || next.flush) {
        const watermarks = next.tick ? this.clock.tick(next.tick) : this.clock.standstill();
        for (const node of next.flush ?? []) watermarks[node] = Infinity;
        for (const worker of next.workers) this.crew.thread(worker).tell('tick', [next.epoch, watermarks]);
      }
      if (next.checkpoint) next.clock = this.clock.snapshot();
    }
  }
}
