/** Input files for a generated graph, and the journal that they make. */
import { seeded } from './graphs.js';
import { type ModelGraph, NO_WATERMARK, SequentialEvaluation } from './sequential.js';

const START = 1_700_000_000_000;
const BLOCK = 1000;
const LATENESS = 5000;

export interface Switch {
  /** The first entry that the graph handles. */
  seq: number;
  graph: ModelGraph;
  flushed: string[];
}

export const fileSource = (name: string) => ({
  type: 'file',
  path: `${name}.ndjson`,
  time: 'ts',
  lateness: `${LATENESS}ms`,
});

export function readings(count: number, seed: number) {
  const random = seeded(seed);
  return Array.from({ length: count }, (_, index) => ({
    vehicle: `v${random(23)}`,
    lane: random(4),
    n: random(1000),
    ts: START + index * 1000 + random(3000),
  }));
}

/** Files take turns, a block and a tick each. */
export function evaluate(
  graph: ModelGraph,
  files: Record<string, ReturnType<typeof readings>>,
  switches: Switch[] = [],
) {
  const model = new SequentialEvaluation(graph);
  const waiting = [...switches];
  let seq = 0;
  const entry = (handle: (flushed: string[]) => void) => {
    seq++;
    while (waiting[0]?.seq === seq) model.switchTo((waiting.shift() as Switch).graph);
    handle(waiting[0]?.seq === seq + 1 ? waiting[0].flushed : []);
  };
  const watermarks = Object.fromEntries(graph.sources.map((name) => [name, NO_WATERMARK]));
  for (let from = 0; Object.values(watermarks).some((mark) => mark < Infinity); from += BLOCK) {
    for (const name of graph.sources.filter((source) => watermarks[source] < Infinity)) {
      const block = files[name].slice(from, from + BLOCK);
      for (const reading of block) {
        entry((flushed) => {
          model.message(name, reading, reading.ts);
          if (flushed.length > 0) model.flush(flushed);
        });
      }
      const newest = Math.max(...files[name].slice(0, from + BLOCK).map(({ ts }) => ts));
      watermarks[name] = block.length === 0 ? Infinity : newest - LATENESS - 1;
      entry((flushed) => model.tick(watermarks, flushed));
    }
  }
  if (waiting.length > 0) throw new Error(`The change at ${waiting[0].seq} came after the last entry, ${seq}`);
  return model;
}
