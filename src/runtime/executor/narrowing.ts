/**
 * Decides which sources decode only the fields that their readers want. A narrow record is made whole for anyone else
 * who asks, at the cost of decoding it twice, so this is done only where that will be rare.
 */

import { fieldsRead } from '../../sql/run/fields-read.js';
import type { Edge, Topology } from '../../workflow/topology.js';
import type { DecodedSource } from '../engine/decode.js';
import type { Runner } from '../engine/runner.js';
import { RECENT_RECORDS } from './probe.js';

export class Narrowing {
  /** A narrow record holds on to its whole epoch's bytes. Only a busy source's soon leave the probe's trail. */
  private busy: number[] = [];
  private readonly names = new Map<number, ReadonlySet<string> | undefined>();

  constructor(
    private readonly topology: Topology,
    /** Undefined unless the edge leads to a service whose replicas are all on this thread. */
    private readonly runnerOf: (edge: Edge) => Runner | undefined,
  ) {}

  note(decoded: Map<number, DecodedSource>): void {
    this.busy = [...decoded].flatMap(([id, { outcome }]) => (outcome.tally.out >= RECENT_RECORDS ? id : []));
  }

  /** For the next epoch. */
  fieldsOf(source: number): ReadonlySet<string> | undefined {
    if (!this.busy.includes(source)) return undefined;
    const edges = this.topology.get(source)?.outputs ?? [];
    if (edges.length === 0 || !edges.every((edge) => !edge.partition && this.runnerOf(edge)?.takesNarrow))
      return undefined;
    if (!this.names.has(source)) {
      const all = edges.map((edge) => {
        const query = this.runnerOf(edge)?.program.query;
        return query && fieldsRead(query, edge.input);
      });
      this.names.set(source, all.every((names) => names !== undefined) ? new Set(all.flat()) : undefined);
    }
    return this.names.get(source);
  }
}
