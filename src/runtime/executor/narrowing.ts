/**
 * Decides which sources decode only the fields that their readers want. A narrow record is made whole for anyone else
 * who asks, at the cost of decoding it twice, so this is done only where that will be rare.
 */

import { fieldsRead } from '../../sql/run/fields-read.js';
import type { Edge, Topology } from '../../workflow/topology.js';
import type { DecodedSource } from '../engine/decode.js';
import type { Runner } from '../engine/runner.js';

/**
 * A source is busy if it gave so many records in the last epoch. A narrow record holds on to its whole epoch's bytes,
 * and a quiet source's would stay in the probe's trail for hundreds of epochs.
 */
const BUSY_RECORDS = 64;

export class Narrowing {
  private busy: number[] = [];
  private readonly names = new Map<number, ReadonlySet<string> | undefined>();

  constructor(
    private readonly topology: Topology,
    /** Undefined unless the edge leads to a service whose replicas are all on this thread. */
    private readonly runnerOf: (edge: Edge) => Runner | undefined,
  ) {}

  note(decoded: Map<number, DecodedSource>): void {
    this.busy = [...decoded].flatMap(([id, { outcome }]) => (outcome.tally.out >= BUSY_RECORDS ? id : []));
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
