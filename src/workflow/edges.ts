import type { EdgeSpec } from './spec.js';

/** What an edge carries, as it is written: `speeds` or `speeds.late`. */
export function outputName({ node, output }: EdgeSpec): string {
  return output === undefined ? node : `${node}.${output}`;
}

export function inputName(edge: EdgeSpec): string {
  return edge.as ?? outputName(edge);
}

/** An output is shared out in this many equal slots. Stored plans depend on it. */
export const SLOTS = 1_000_000;

/** Rounded down, so that three thirds fit, but not by the error of a decimal such as 0.29. */
export function slotsOf({ share = 1 }: EdgeSpec): number {
  return Math.floor(share * SLOTS + 1e-6);
}

export function sharedBy({ by = 'vehicle' }: EdgeSpec): string {
  return by;
}

export function percent(share: number): string {
  return `${Number((share * 100).toFixed(4))}%`;
}

type Readers = Record<'services' | 'sinks', Record<string, { from: EdgeSpec[] }>>;

export interface Reading {
  section: keyof Readers;
  reader: string;
  index: number;
  edge: EdgeSpec;
}

/** Every edge of a graph, with where it is written. */
export function readings(graph: Readers): Reading[] {
  return (['services', 'sinks'] as const).flatMap((section) =>
    Object.entries(graph[section]).flatMap(([reader, { from }]) =>
      from.map((edge, index) => ({ section, reader, index, edge })),
    ),
  );
}
