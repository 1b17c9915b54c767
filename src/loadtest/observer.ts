/** Follows the runtime's own counts during a test, and keeps the timeline. */
import type { WorkflowStatus } from '../runtime/public/handles.js';
import type { Latency, Ledger } from './ledger.js';
import { now } from './messages.js';
import type { Target } from './target.js';

/** Rates are in messages a second since the sample before. */
export interface Sample {
  second: number;
  sent: number;
  acknowledged: number;
  processed: number;
  results: number;
  toAcknowledgement?: Latency;
  toResult?: Latency;
  backlog: number;
  replicas: Record<string, number>;
}

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

export class Observer {
  readonly timeline: Sample[] = [];
  readonly start = now();
  private latest: WorkflowStatus;
  private before = { at: this.start, totals: [0, 0, 0, 0] };

  constructor(
    private readonly target: Target,
    private readonly ledger: Ledger,
    private readonly first: WorkflowStatus,
  ) {
    this.latest = first;
  }

  /** Messages that the source has taken from the journal, other senders' included. */
  get processed(): number {
    const source = ({ sources }: WorkflowStatus) => sources.filter(({ name }) => name === this.target.source.name);
    const earlier = sum(source(this.first).map((counts) => counts.in + counts.pending));
    return Math.max(0, sum(source(this.latest).map((counts) => counts.in)) - earlier);
  }

  /** In the journal, or in the outbox of a sink that the test reaches. */
  get waiting(): number {
    const sinks = this.latest.sinks.filter(({ name }) => this.target.sinks.includes(name));
    return this.latest.backlog + sum(sinks.map(({ pending }) => pending));
  }

  get deadLetters(): number {
    return this.gained(({ sources, services, sinks }) =>
      [...sources, ...services, ...sinks].flatMap(({ deadLetters }) => Object.values(deadLetters)),
    );
  }

  /** Given up to keep within a disk budget. */
  get dropped(): number {
    return this.gained(({ storage }) =>
      storage.stores.filter(({ kind }) => kind === 'journal' || kind === 'outbox').map(({ dropped }) => dropped),
    );
  }

  sample(status: WorkflowStatus = this.latest): Sample {
    this.latest = status;
    const { ledger, before } = this;
    const at = now();
    const totals = [ledger.sent, ledger.acknowledged, this.processed, ledger.arrived];
    const [sent, acknowledged, processed, results] = totals.map((total, index) =>
      Math.max(0, Math.round((1000 * (total - before.totals[index])) / (at - before.at))),
    );
    this.before = { at, totals };
    const sample = {
      second: Math.round(at - this.start) / 1000,
      sent,
      acknowledged,
      processed,
      results,
      toAcknowledgement: ledger.toAcknowledgement.takeLap(),
      toResult: ledger.toResult.takeLap(),
      backlog: status.backlog,
      replicas: Object.fromEntries(status.services.map(({ name, replicas }) => [name, replicas])),
    };
    this.timeline.push(sample);
    return sample;
  }

  private gained(counts: (status: WorkflowStatus) => number[]): number {
    return Math.max(0, sum(counts(this.latest)) - sum(counts(this.first)));
  }
}
