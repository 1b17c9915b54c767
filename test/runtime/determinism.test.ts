/** `PROPERTY_RUNS=100` draws more graphs. */
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ndjson, readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { evaluate, fileSource, readings } from './model/files.js';
import { anyGraph, seeded, workflowOf } from './model/graphs.js';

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
      'workflow.yaml': workflowOf(graph, fileSource, replicas),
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
  await fc.assert(property, { seed: 20_240_611, numRuns: Number(process.env.PROPERTY_RUNS ?? 7), endOnFailure: true });
}, 600_000);
