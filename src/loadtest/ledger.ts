/** What became of each message, in a byte apiece, and how long it took. */
import { createHistogram, type RecordableHistogram } from 'node:perf_hooks';
import { now } from './messages.js';

/** In milliseconds. */
export interface Latency {
  p50: number;
  p90: number;
  p99: number;
  p999: number;
  max: number;
}

const [ACKNOWLEDGED, ARRIVED] = [1, 2];

class Stopwatch {
  private readonly whole = createHistogram();
  private readonly lap = createHistogram();

  record(due: number, warm: boolean): void {
    const micros = Math.max(1, Math.round((now() - due) * 1000));
    this.lap.record(micros);
    if (warm) this.whole.record(micros);
  }

  overall(): Latency | undefined {
    return latencyOf(this.whole);
  }

  /** Since the last call. */
  takeLap(): Latency | undefined {
    const latency = latencyOf(this.lap);
    this.lap.reset();
    return latency;
  }
}

function latencyOf(histogram: RecordableHistogram): Latency | undefined {
  if (histogram.count === 0) return undefined;
  const at = (percent: number): number => histogram.percentile(percent) / 1000;
  return { p50: at(50), p90: at(90), p99: at(99), p999: at(99.9), max: at(100) };
}

export class Ledger {
  sent = 0;
  acknowledged = 0;
  /** Messages for which a result came. */
  arrived = 0;
  repeated = 0;
  /** Acknowledged, with no result so far. */
  missing = 0;
  /** Messages due before this are left out of the overall latency. */
  warmFrom = 0;
  readonly toAcknowledgement = new Stopwatch();
  readonly toResult = new Stopwatch();
  private fates = new Uint8Array(1024);

  /** Gives the next serial. */
  send(): number {
    if (this.sent === this.fates.length) {
      const larger = new Uint8Array(2 * this.sent);
      larger.set(this.fates);
      this.fates = larger;
    }
    return this.sent++;
  }

  acknowledge(serial: number, due: number): void {
    this.acknowledged++;
    // A result can overtake its acknowledgement.
    if (!(this.fates[serial] & ARRIVED)) this.missing++;
    this.fates[serial] |= ACKNOWLEDGED;
    this.toAcknowledgement.record(due, due >= this.warmFrom);
  }

  arrive(serial: number, due: number): void {
    if (serial >= this.sent) return;
    if (this.fates[serial] & ARRIVED) {
      this.repeated++;
      return;
    }
    this.arrived++;
    if (this.fates[serial] & ACKNOWLEDGED) this.missing--;
    this.fates[serial] |= ARRIVED;
    this.toResult.record(due, due >= this.warmFrom);
  }

  firstMissing(most: number): number[] {
    const serials: number[] = [];
    for (let serial = 0; serial < this.sent && serials.length < most; serial++) {
      if (this.fates[serial] === ACKNOWLEDGED) serials.push(serial);
    }
    return serials;
  }
}
