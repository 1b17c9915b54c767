import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ndjson, readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { throttle } from '../support/throttle.js';
import { CHANGES, RandomChanges } from './model/changes.js';
import { evaluate, fileSource, readings } from './model/files.js';
import { anyGraph, seeded, workflowOf } from './model/graphs.js';

const run = fc.record({
  workers: fc.integer({ min: 1, max: 3 }),
  replicas: fc.array(fc.integer({ min: 1, max: 4 }), { minLength: 6, maxLength: 6 }),
  checkpointMs: fc.constantFrom(0, 50, 5000),
  changes: fc.shuffledSubarray([...CHANGES, ...CHANGES], { minLength: 8, maxLength: 8 }),
  seed: fc.nat(),
  branchesLag: fc.boolean(),
});

test('results equal a sequential evaluation that switches where each change says it did', async () => {
  const property = fc.asyncProperty(
    anyGraph(),
    run,
    async (graph, { workers, replicas, changes, seed, branchesLag, ...tuning }) => {
      const files = { a: readings(3100, seed), b: readings(2100, seed + 1) };
      const folder = scratch({
        'a.ndjson': ndjson(files.a),
        'b.ndjson': ndjson(files.b),
        'workflow.yaml': workflowOf(graph, fileSource, replicas),
      });
      const size = seeded(seed);
      const input = throttle(20, () => 1 + size(60));
      // Branches that lag go through all the changes only after the last one is made.
      let changing = true;
      const epochSize = (branch) => (branch && branchesLag && changing ? 0 : input.epochSize(branch));
      const { runtime, workflow } = await start(folder, { workers, tuning: { ...tuning, epochSize } });
      const random = seeded(seed + 2);
      const maker = new RandomChanges(graph, workflow, folder, random);
      for (const change of changes) {
        // Now and then, two changes follow each other at once.
        if (random(5) > 0) await input.allow(random(250) + 50 * graph.sources.length ** 2);
        await maker.make(change);
      }
      changing = false;
      input.open();
      await runtime.finished;
      const { deadLetters } = workflow.status();
      await runtime.stop();

      expect(maker.switches.length).toBeGreaterThan(2);
      const model = evaluate(graph, files, maker.switches);
      for (const [sink, output] of Object.entries(model.outputs)) {
        expect(readLines(folder, `${sink}.ndjson`), sink).toEqual(output);
      }
      expect(deadLetters).toBe(model.deadLetters);
    },
  );
  await fc.assert(property, { seed: 20_240_612, numRuns: Number(process.env.PROPERTY_RUNS ?? 6), endOnFailure: true });
}, 600_000);
