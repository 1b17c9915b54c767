import { messageOf } from '../../errors.js';
import { Batch } from '../../runtime/engine/batch.js';
import { addTally, emptyTally, MAIN_OUTPUT, Outcome } from '../../runtime/engine/outcome.js';
import { pack } from '../../runtime/engine/packing.js';
import type { Probe } from '../../runtime/worker/probe.js';
import type { Outlet } from '../../runtime/worker/protocol.js';
import type { RecordSizes } from '../../runtime/worker/record-sizes.js';
import type { Edge } from '../../workflow/topology.js';
import type { Yield } from './protocol.js';
import type { Router } from './router.js';

/** Gathers what one call gives, in the form in which it leaves the thread. */
export class Harvest {
  readonly yield: Yield = {
    batches: [],
    tallies: {},
    letters: [],
    sightings: [],
    visits: [],
    recordBytes: {},
    records: [],
  };

  constructor(
    private readonly router: Router,
    private readonly probe: Probe,
    private readonly watched: Outlet[],
    private readonly sizes: RecordSizes,
  ) {}

  add(node: number, outcome: Outcome): void {
    const { tallies, letters } = this.yield;
    tallies[node] = addTally(tallies[node] ?? emptyTally(), outcome.tally);
    const bytes = this.sizes.sample(node, outcome.outputs.get(MAIN_OUTPUT));
    if (bytes !== undefined) this.yield.recordBytes[node] = bytes;
    for (const letter of outcome.letters) letters.push(letter);
    for (const [output, batch] of outcome.outputs) this.note(node, output, batch);
  }

  note(node: number, output: string, batch: Batch): void {
    const sighting = this.probe.note(node, output, batch, this.watched);
    if (sighting) this.yield.sightings.push(sighting);
  }

  send(epoch: number, edge: Pick<Edge, 'to' | 'input'>, batch: Batch): void {
    const packed = (records: Batch): Yield['batches'] =>
      this.router
        .split(edge, records)
        .map(([partition, part]) => ({ epoch, node: edge.to, partition, batch: part.pack() }));
    try {
      this.yield.batches.push(...packed(batch));
    } catch {
      this.yield.batches.push(...packed(this.packable(edge, batch)));
    }
  }

  /** The others become dead letters of the node that was to take them. */
  private packable({ to, input }: Pick<Edge, 'to' | 'input'>, batch: Batch): Batch {
    const [kept, refused] = [new Batch(), new Outcome()];
    for (let row = 0; row < batch.length; row++) {
      const record = batch.values[row];
      try {
        pack([record]);
        kept.copy(batch, row);
      } catch (cause) {
        const origin = { id: batch.id(row), node: this.router.nameOf(to), time: batch.time(row), input };
        const error = `the record is not plain data, so it cannot pass through Kafka: ${messageOf(cause)}`;
        refused.reject({ ...origin, reason: 'encode', error, record });
        refused.tally.in++;
      }
    }
    this.add(to, refused);
    return kept;
  }
}
