/**
 * All that the runtime knows of tracing: spans, which messages get them, and how a trace follows its message through
 * the workers to a sink. It does nothing until `sdk.ts` supplies a tracer on the main thread.
 */

import { messageOf } from '../base/errors.js';
import { redact } from '../base/redaction.js';

export type Attributes = Record<string, string | number | boolean | undefined>;

export interface SpanOptions {
  /** A W3C `traceparent`. One that is not valid starts a new trace. */
  parent?: string;
  kind?: 'consumer' | 'producer';
  attributes?: Attributes;
  /** On the clock of `preciseNow`. Left out: now. */
  start?: number;
}

export interface Span {
  /** Left out if the span is not sampled. */
  traceparent?: string;
  end(outcome?: { at?: number; error?: string }): void;
}

export type Tracer = (name: string, options: SpanOptions) => Span;

const NO_SPAN: Span = { end() {} };
let tracer: Tracer | undefined;

export function setTracer(next: Tracer | undefined): void {
  tracer = next;
}

export function startSpan(name: string, options: SpanOptions): Span {
  return tracer?.(name, options) ?? NO_SPAN;
}

/** Milliseconds on a clock that all threads of the process share. */
export function preciseNow(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

/** The parent is passed by hand, because tracking it across awaits would slow every promise of the process. */
export async function inSpan<T>(name: string, options: SpanOptions, work: (span: Span) => T | Promise<T>): Promise<T> {
  const span = startSpan(name, options);
  try {
    const result = await work(span);
    span.end();
    return result;
  } catch (error) {
    span.end({ error: redact(messageOf(error)) });
    throw error;
  }
}

/** Runs one step of `whole`. The step gets a span only if `whole` is sampled. */
export async function inStep<T>(whole: Span, name: string, work: () => T | Promise<T>): Promise<T> {
  return whole.traceparent ? inSpan(name, { parent: whole.traceparent }, work) : work();
}

/** How many messages the sampler may be asked about, for each that may be traced. */
const TRIES_A_TRACE = 100;
const ASKS_FOR_TRACE = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f][13579bdf]/;

/** Traces only a few messages a second, however many come and whatever they ask for. */
class Sampling {
  /** While false, a source need not look for a `traceparent`. */
  open = false;
  /** Each kind has its own allowance, so that new traces cannot crowd out those that a sender began. */
  private left = { continued: 0, begun: 0, tries: 0 };
  private lastParent: string | undefined;

  /** Gives a function that stops it. */
  start(perSecond: number): () => void {
    const refill = (rate: number): void => {
      this.left = { continued: rate, begun: rate, tries: rate * TRIES_A_TRACE };
      this.open = rate > 0;
      this.lastParent = undefined;
    };
    refill(perSecond);
    const timer = setInterval(refill, 1000, perSecond).unref();
    return () => {
      clearInterval(timer);
      refill(0);
    };
  }

  /** If the message is to be traced, the `traceparent` under which its spans go. */
  admit(where: () => { workflow: string; name: string }, parent: string | undefined): string | undefined {
    const { left } = this;
    // Of the messages of one request, the first stands for all.
    if (parent === undefined ? left.begun <= 0 : parent === this.lastParent) return undefined;
    const kind = parent !== undefined && ASKS_FOR_TRACE.test(parent) ? 'continued' : 'begun';
    if (left[kind] <= 0) return undefined;
    this.lastParent = parent;
    const { workflow, name: source } = where();
    const attributes = { 'contraflow.workflow': workflow, 'contraflow.node': source };
    const span = startSpan(`receive ${source}`, { parent, kind: 'consumer', attributes });
    span.end();
    if (span.traceparent || kind === 'continued') left[kind]--;
    else if (--left.tries <= 0) left.begun = 0;
    this.open = left.continued > 0 || left.begun > 0;
    return span.traceparent;
  }
}

export const sampling = new Sampling();

export type Traced = [seq: number, traceparent: string, source: number][];

/** A worker notes when a node handled a traced message, and the main thread makes a span of that. */
export interface Visit {
  seq: number;
  traceparent: string;
  node: string;
  action: 'decode' | 'process' | 'encode';
  /** Of the whole batch that the message was in, on the clock of `preciseNow`. */
  start: number;
  end: number;
  thread: number;
  batch: number;
  /** Of the records that come from this message. */
  in: number;
  out: number;
  deadLetters: number;
}

/** Makes a span of each visit, and returns the deliveries that should follow. */
export function reportVisits(workflow: string, visits: Visit[], more: Attributes = {}): ExpectedDelivery[] {
  for (const visit of visits) {
    const attributes = {
      'contraflow.workflow': workflow,
      'contraflow.node': visit.node,
      'contraflow.seq': visit.seq,
      'contraflow.batch.size': visit.batch,
      'contraflow.records.in': visit.in,
      'contraflow.records.out': visit.out,
      'thread.id': visit.thread,
      ...more,
    };
    const span = startSpan(`${visit.action} ${visit.node}`, {
      parent: visit.traceparent,
      start: visit.start,
      attributes,
    });
    span.end({ at: visit.end, error: visit.deadLetters > 0 ? 'It became a dead letter' : undefined });
  }
  return visits
    .filter(({ action, out }) => action === 'encode' && out > 0)
    .map(({ node, seq, traceparent }) => ({ workflow, sink: node, seq, traceparent }));
}

/** A sink that is down, or runs on another node, must not make the list grow. */
const MAX_EXPECTED = 200;

export interface ExpectedDelivery {
  workflow: string;
  sink: string;
  seq: number;
  traceparent: string;
}

/** What tracing needs of a record on its way to a sink. Its id begins with its message's journal position. */
type Outgoing = { readonly id: string; traceparent?: string };
type SinkName = Pick<ExpectedDelivery, 'workflow' | 'sink'>;

const expected = new Map<string, Map<number, string>>();
const keyOf = ({ workflow, sink }: SinkName): string => `${workflow}/${sink}`;
const seqOf = (record: Outgoing): number => Number.parseInt(record.id, 10);

export function expectDelivery(delivery: ExpectedDelivery): void {
  const traces = expected.get(keyOf(delivery)) ?? new Map<number, string>();
  expected.set(keyOf(delivery), traces.set(delivery.seq, delivery.traceparent));
  if (traces.size > MAX_EXPECTED) traces.delete(traces.keys().next().value as number);
}

/** Runs `write` in a span for each traced message, and first gives that message's records the span's `traceparent`. */
export async function traceDelivery(name: SinkName, records: Outgoing[], write: () => Promise<void>): Promise<void> {
  const traces = expected.get(keyOf(name));
  if (!traces?.size || records.length === 0) return write();
  const [first, last] = [seqOf(records[0]), seqOf(records[records.length - 1])];
  const attributes = { 'contraflow.workflow': name.workflow, 'contraflow.node': name.sink };
  let traced = write;
  for (const [seq, parent] of traces) {
    const own = seq < first || seq > last ? [] : recordsOf(records, seq);
    if (own.length === 0) continue;
    const inner = traced;
    traced = () =>
      inSpan(`deliver ${name.sink}`, { parent, kind: 'producer', attributes }, ({ traceparent }) => {
        for (const record of own) record.traceparent = traceparent;
        return inner();
      });
  }
  await traced();
  // The last message may have more records in the next write.
  for (const seq of traces.keys()) if (seq < last) traces.delete(seq);
}

/** An outbox is in journal order. */
function recordsOf(records: Outgoing[], seq: number): Outgoing[] {
  let [low, high] = [0, records.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (seqOf(records[middle]) < seq) low = middle + 1;
    else high = middle;
  }
  while (high < records.length && seqOf(records[high]) === seq) high++;
  return records.slice(low, high);
}
