import { Timing } from '../../telemetry/timing.js';
import { expectDelivery, reportVisits, type Traced } from '../../telemetry/tracing.js';
import type { Cut } from './epochs.js';
import type { EpochInFlight } from './sequencer.js';

/** While processing is held, the newer traces end at their first span. */
const MAX_WAITING = 1000;

/** Times one machine's epochs, and tells each which of its messages are traced. A replay traces nothing. */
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
    return due.length > 0 ? due : undefined;
  }

  landed({ epoch, reports }: EpochInFlight): void {
    this.timing.completed(epoch);
    for (const { visits } of reports) if (visits) reportVisits(this.workflow, visits).forEach(expectDelivery);
  }
}
