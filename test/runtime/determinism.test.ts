import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ndjson, readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { anyGraph, seeded, workflowOf } from './model/graphs.js';
import { type ModelGraph, SequentialEvaluation } from './model/sequential.js';

const START = 1_700_000_000_000;
const BLOCK = 1000;
const LATENESS = 5000;

function readings(count: number, seed: number) {
  const random = seeded(seed);
  return Array.from({ length: count }, (_, index) => ({
    vehicle: `v${random(23)}`,
    lane: random(4),
    n: random(1000),
    ts: START + index * 1000 + random(3000),
  }));
}

/** Files take turns, a block and a tick each. */
function evaluate(graph: ModelGraph, files: Record<string, ReturnType<typeof readings>>) {
  const model = new SequentialEvaluation(graph);
  const watermarks = Object.fromEntries(graph.sources.map((name) => [name, -8.64e15]));
  for (let from = 0; Object.values(watermarks).some((mark) => mark < Infinity); from += BLOCK) {
    for (const name of graph.sources.filter((source) => watermarks[source] < Infinity)) {
      const block = files[name].slice(from, from + BLOCK);
      for (const reading of block) model.message(name, reading, reading.ts);
      const newest = Math.max(...files[name].slice(0, from + BLOCK).map(({ ts }) => ts));
      watermarks[name] = block.length === 0 ? Infinity : newest - LATENESS - 1;
      model.tick(watermarks);
    }
  }
  return model;
}

const deployment = fc.record({
  workers: fc.integer({ min: 1, max: 3 }),
  replicas: fc.array(fc.integer({ min: 1, max: 5 }), { minLength: 6, maxLength: 6 }),
  largestEpoch: fc.constantFrom(8, 60, 2000),
  checkpointMs: fc.constantFrom(0, 50, 5000),
  seed: fc.nat(),
});

test('results equal a sequential evaluation, whatever the replicas, workers, epochs and rescales', async () => {
  const property = fc.asyncProperty(anyGraph(), deployment, async (graph, { workers, replicas, ...tuning }) => {
    const files = { a: readings(2100, tuning.seed), b: readings(1200, tuning.seed + 1) };
    const folder = scratch({
      'a.ndjson': ndjson(files.a),
      'b.ndjson': ndjson(files.b),
      'workflow.yaml': workflowOf(graph, (name) => ({ type: 'file', path: `${name}.ndjson`, time: 'ts' }), replicas),
    });
    const random = seeded(tuning.seed);
    const { runtime, workflow } = await start(folder, {
      workers,
      tuning: { epochSize: () => 1 + random(tuning.largestEpoch), checkpointMs: tuning.checkpointMs },
    });
    for (const [index, { name }] of graph.services.entries()) await workflow.scale(name, replicas[5 - index]);
    await runtime.finished;
    const { deadLetters } = workflow.status();
    await runtime.stop();

    const model = evaluate(graph, files);
    for (const sink of Object.keys(graph.sinks))
      expect(readLines(folder, `${sink}.ndjson`)).toEqual(model.outputs[sink]);
    expect(deadLetters).toBe(model.deadLetters);
  });
  await fc.assert(property, { seed: 20_240_611, numRuns: Number(process.env.PROPERTY_RUNS ?? 14), endOnFailure: true });
}, 600_000);
