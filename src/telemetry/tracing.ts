/** All that the runtime knows of tracing. It does nothing until `sdk.ts` supplies a tracer, on the main thread. */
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

/** A part of `whole`, which has a span only if that has. */
export async function inStep<T>(whole: Span, name: string, work: () => T | Promise<T>): Promise<T> {
  return whole.traceparent ? inSpan(name, { parent: whole.traceparent }, work) : work();
}
