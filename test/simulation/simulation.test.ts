/** SEEDS=10000 runs more, and FIRST_SEED=n SEEDS=1 runs one again. */
import { test } from 'vitest';
import { simulateCluster } from './cluster.js';
import { simulateMachine } from './machine.js';
import { withSeededWorld } from './network.js';
import { drawScenario, expectAsModelled } from './scenario.js';

const first = Number(process.env.FIRST_SEED ?? 0);
const seeds = Array.from({ length: Number(process.env.SEEDS ?? 60) }, (_, at) => first + at);

test.each([
  ['one machine', simulateMachine, 'with the entry', false],
  ['a cluster', simulateCluster, 'after it', false],
  ['a cluster with branches', simulateCluster, 'after it', true],
] as const)(
  '%s gives the results of the plain model, through changes, crashes and reorderings',
  async (_name, simulate, flushes, branches) => {
    for (const seed of seeds) {
      try {
        const scenario = drawScenario(seed, { branches });
        const result = await withSeededWorld(scenario.random, (network) => simulate(scenario, network));
        expectAsModelled(scenario, result, flushes);
      } catch (error) {
        throw Object.assign(error, { message: `seed ${seed}: ${error.message}` });
      }
    }
  },
  60_000 + 2000 * seeds.length,
);
