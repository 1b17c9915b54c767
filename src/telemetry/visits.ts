/** A worker notes when a node handled a traced message, and the main thread makes spans of that. */
import type { ExpectedDelivery } from './deliveries.js';
import { type Attributes, startSpan } from './tracing.js';

export type Traced = [seq: number, traceparent: string, source: number][];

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

/** Gives the deliveries that are to follow. */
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
