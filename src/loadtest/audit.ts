/**
 * The audit of a load test. A ledger follows each message, the runtime's own counts are sampled, and from both the
 * audit decides whether anything was lost or repeated.
 */

import { createHistogram, type RecordableHistogram } from 'node:perf_hooks';
import type { WorkflowStatus } from '../runtime/public/handles.js';
import { now } from './messages.js';
import type { Target } from './target.js';

export interface Findings {
  /** Each fails the test. */
  problems: string[];
  notes: string[];
}

export interface Audit extends Findings {
  /** By the mark in each result, or by the runtime's own counts. */
  by: 'results' | 'counts';
  lost: number;
  /** Null: counts cannot tell. */
  repeated: number | null;
  deadLetters: number;
}

/** Whether results were not read, were read, or must carry the marks. */
type Reading = 'none' | 'tried' | 'required';

export function audit(ledger: Ledger, counts: Counts, reading: Reading): Audit {
  const { deadLetters, waiting } = counts;
  const byResults = reading === 'required' || ledger.arrived > 0;
  const lost = byResults ? ledger.missing : Math.max(0, ledger.acknowledged - counts.processed, counts.dropped);
  const problems: string[] = [];
  const notes: string[] = [];
  if (ledger.acknowledged === 0) problems.push('No message was acknowledged.');
  if (lost > 0) {
    const fate = byResults
      ? `gave no result; the first have the serials ${ledger.firstMissing(5).join(', ')}`
      : 'were not processed or were dropped';
    problems.push(`${lost} acknowledged messages ${fate}.`);
    if (waiting > 0)
      notes.push(`The runtime still holds ${waiting} records, so they may only be late; see --patience.`);
    else if (counts.processed < ledger.acknowledged) {
      notes.push(`The source took only ${counts.processed}. Check the topic, and the broker's queue limit and rights.`);
    } else if (byResults) notes.push('If the workflow filters or aggregates on purpose, use --audit counts.');
  }
  const unanswered = ledger.sent - ledger.acknowledged;
  if (unanswered > 0)
    notes.push(`${unanswered} messages were refused or still under way at the end; none counts as lost.`);
  if (ledger.repeated > 0) problems.push(`${ledger.repeated} results were repeats.`);
  if (deadLetters > 0) {
    (byResults ? notes : problems).push(`${deadLetters} records became dead letters; see \`contraflow dead-letters\`.`);
  }
  if (!byResults) {
    const why = reading === 'none' ? 'No results were read' : 'No result carried the field "loadtest"';
    notes.push(
      `${why}, so the audit falls back on the runtime's own counts. They do not show what a service drops or repeats, ` +
        'or how long a result takes, and messages of other senders can hide a loss.',
    );
  }
  const repeated = byResults ? ledger.repeated : null;
  return { by: byResults ? 'results' : 'counts', lost, repeated, deadLetters, problems, notes };
}

/** In milliseconds. */
export interface Latency {
  p50: number;
  p90: number;
  p99: number;
  p999: number;
  max: number;
}

const [ACKNOWLEDGED, ARRIVED] = [1, 2];

class LatencyRecorder {
  private readonly whole = createHistogram();
  private readonly interval = createHistogram();

  record(due: number, warm: boolean): void {
    const micros = Math.max(1, Math.round((now() - due) * 1000));
    this.interval.record(micros);
    if (warm) this.whole.record(micros);
  }

  overall(): Latency | undefined {
    return latencyOf(this.whole);
  }

  /** Since the last call. */
  takeInterval(): Latency | undefined {
    const latency = latencyOf(this.interval);
    this.interval.reset();
    return latency;
  }
}

function latencyOf(histogram: RecordableHistogram): Latency | undefined {
  if (histogram.count === 0) return undefined;
  const at = (percent: number): number => histogram.percentile(percent) / 1000;
  return { p50: at(50), p90: at(90), p99: at(99), p999: at(99.9), max: at(100) };
}

/** What became of each message, in a byte apiece, and how long it took. */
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
  readonly toAcknowledgement = new LatencyRecorder();
  readonly toResult = new LatencyRecorder();
  private states = new Uint8Array(1024);

  /** Gives the next serial. */
  send(): number {
    if (this.sent === this.states.length) {
      const larger = new Uint8Array(2 * this.sent);
      larger.set(this.states);
      this.states = larger;
    }
    return this.sent++;
  }

  acknowledge(serial: number, due: number): void {
    this.acknowledged++;
    // A result can overtake its acknowledgement.
    if (!(this.states[serial] & ARRIVED)) this.missing++;
    this.states[serial] |= ACKNOWLEDGED;
    this.toAcknowledgement.record(due, due >= this.warmFrom);
  }

  arrive(serial: number, due: number): void {
    if (serial >= this.sent) return;
    if (this.states[serial] & ARRIVED) {
      this.repeated++;
      return;
    }
    this.arrived++;
    if (this.states[serial] & ACKNOWLEDGED) this.missing--;
    this.states[serial] |= ARRIVED;
    this.toResult.record(due, due >= this.warmFrom);
  }

  firstMissing(most: number): number[] {
    const serials: number[] = [];
    for (let serial = 0; serial < this.sent && serials.length < most; serial++) {
      if (this.states[serial] === ACKNOWLEDGED) serials.push(serial);
    }
    return serials;
  }
}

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

/** What the runtime's own counts say of a test. */
export interface Counts {
  /** Messages that the source has taken from the journal, other senders' included. */
  processed: number;
  /** In the journal, or in the outbox of a sink that the test reaches. */
  waiting: number;
  deadLetters: number;
  /** Given up to keep within a disk budget. */
  dropped: number;
}

export function countsBetween(first: WorkflowStatus, latest: WorkflowStatus, target: Target): Counts {
  const [before, after] = [first, latest].map(({ sources, services, sinks, storage }) => ({
    source: sources.find(({ name }) => name === target.source.name) ?? { in: 0, pending: 0 },
    deadLetters: sum([...sources, ...services, ...sinks].flatMap((node) => Object.values(node.deadLetters))),
    dropped: sum(storage.stores.map(({ kind, dropped }) => (kind === 'journal' || kind === 'outbox' ? dropped : 0))),
  }));
  const reached = latest.sinks.filter(({ name }) => target.sinks.includes(name));
  return {
    processed: Math.max(0, after.source.in - before.source.in - before.source.pending),
    waiting: latest.backlog + sum(reached.map(({ pending }) => pending)),
    deadLetters: Math.max(0, after.deadLetters - before.deadLetters),
    dropped: Math.max(0, after.dropped - before.dropped),
  };
}

export class Timeline {
  readonly samples: Sample[] = [];
  readonly start = now();
  private before = { at: this.start, totals: [0, 0, 0, 0] };

  sample(ledger: Ledger, counts: Counts, status: WorkflowStatus): Sample {
    const { before } = this;
    const at = now();
    const totals = [ledger.sent, ledger.acknowledged, counts.processed, ledger.arrived];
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
      toAcknowledgement: ledger.toAcknowledgement.takeInterval(),
      toResult: ledger.toResult.takeInterval(),
      backlog: status.backlog,
      replicas: Object.fromEntries(status.services.map(({ name, replicas }) => [name, replicas])),
    };
    this.samples.push(sample);
    return sample;
  }
}
