/**
 * The one clock of the fleet's pages. A source that maps no time gives its records their arrival as event time, and a
 * view is in that order, so there a record's own `time` tells when it happened.
 */

import type { ViewRecord, WorkflowHandle } from '../../runtime/public/handles.js';
import type { DiagramNode } from '../../workflow/diagram.js';
import { usesArrivalTime } from '../../workflow/feeds.js';
import { fieldsOf, timeIn } from './fields.js';

export type Wiring = Pick<WorkflowHandle, 'graph' | 'source'>;

export function upstreamOf(name: string, nodes: DiagramNode[]): string[] {
  const found = new Set([name]);
  for (const reader of found) {
    for (const { node } of nodes.find((each) => each.name === reader)?.from ?? []) found.add(node);
  }
  return [...found].slice(1);
}

/** The sources that map no time, among these nodes and those that feed them. */
export function untimedSources(workflow: Wiring, names: string[]): string[] {
  const { nodes } = workflow.graph();
  const feeding = new Set(names.flatMap((name) => [name, ...upstreamOf(name, nodes)]));
  const sources = nodes.filter(({ name, kind }) => kind === 'source' && feeding.has(name)).map(({ name }) => name);
  return sources.filter((name) => {
    const source = workflow.source(name);
    return source.profile === undefined && usesArrivalTime(source);
  });
}

export interface TimedView {
  name: string;
  /** Its event times may be arrivals. */
  byArrival: boolean;
}

export const timedView = (workflow: Wiring, name: string): TimedView => ({
  name,
  byArrival: untimedSources(workflow, [name]).length > 0,
});

/** It is never after the event time, so all that happened since some moment is stored since that moment. */
export const ownTime = ({ time, value }: ViewRecord): number => Math.min(timeIn(fieldsOf(value)) ?? time, time);

export const fixTime = (view: TimedView, record: ViewRecord): number =>
  view.byArrival ? ownTime(record) : record.time;
