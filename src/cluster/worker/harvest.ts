import type { Batch } from '../../runtime/engine/batch.js';
import { addTally, emptyTally, MAIN_OUTPUT, type Outcome } from '../../runtime/engine/outcome.js';
import type { NodeOutput } from '../../runtime/executor/exchange.js';
import type { Probe, RecordSizes } from '../../runtime/executor/probe.js';
import type { Edge } from '../../workflow/topology.js';
import type { Yield } from './protocol.js';
import type { Router } from './router.js';

/** Gathers what one call gives, in the form in which it leaves the thread. */
export class Harvest {
  readonly yield: Yield = {
    batches: [],
    tallies: {},
    letters: [],
    tapped: [],
    visits: [],
    recordBytes: {},
    records: [],
  };

  constructor(
    private readonly router: Router,
    private readonly probe: Probe,
    private readonly watched: NodeOutput[],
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
    if (sighting) this.yield.tapped.push(sighting);
  }

  send(epoch: number, edge: Pick<Edge, 'to' | 'input'>, batch: Batch): void {
    for (const [partition, part] of this.router.split(edge, batch)) {
      this.yield.batches.push({ epoch, node: edge.to, partition, batch: part.pack() });
    }
  }
}
