/** How long `adaptive` takes to plan and to revise: on the 12 problems if they are at hand, and on generated ones. */
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { costOf, withRates } from '../../src/scaler/capacity.js';
import { faultOf } from '../../src/scaler/constraints.js';
import { Framework } from '../../src/scaler/framework.js';
import { adaptive } from '../../src/scaler/schedulers/built-in.js';
import type { Model } from '../../src/workflow/scheduler-contract.js';
import { publishedProblems, randomProblem } from '../../test/scaler/adaptive-scheduler/models.js';
import { noRealData } from '../../test/support/real-data.js';
import { percentile, report } from '../support/report.js';

const RATE_FACTORS = [1.5, 0.7, 2, 1, 3, 0.5];

/** The process's CPU time would count the threads that still compile the solver in the background. */
const SCHEDSTAT = '/proc/thread-self/schedstat';
const threadMs = existsSync(SCHEDSTAT) ? () => Number.parseInt(readFileSync(SCHEDSTAT, 'utf8'), 10) / 1e6 : undefined;

const problems: { problem: Model; optimum?: number }[] = [
  ...(noRealData ? [] : publishedProblems()),
  ...[1, 2, 3].map((seed) => ({ problem: randomProblem(seed, 100, 11) })),
];
const plans: number[] = [];
const revisions: number[] = [];
const cpuTimes: number[] = [];
for (const { problem, optimum } of problems) {
  const framework = new Framework(adaptive({ params: {}, seed: 1 }));
  let started = performance.now();
  let { allocation } = await framework.revise(problem, undefined);
  plans.push(performance.now() - started);
  assert.equal(faultOf(problem, allocation), undefined);
  if (optimum) assert.ok(costOf(problem, allocation).centsPerSecond <= 1.001 * optimum);
  if (problem.services.length < 100) continue;
  for (const factor of RATE_FACTORS) {
    const sources = problem.sources.map((source) => ({ ...source, rate: source.rate * factor }));
    const changed = withRates({ ...problem, sources });
    const cpuBefore = threadMs?.() ?? 0;
    started = performance.now();
    ({ allocation } = await framework.revise(changed, allocation));
    revisions.push(performance.now() - started);
    if (threadMs) cpuTimes.push(threadMs() - cpuBefore);
    assert.equal(faultOf(changed, allocation), undefined);
  }
}
report(`slowest of ${plans.length} plans, loading the solver included`, Math.max(...plans), 'ms', { under: 2000 });
report(`median of ${revisions.length} revisions of 100 services`, percentile(revisions, 0.5), 'ms');
if (threadMs) {
  report('their median CPU time, on the deciding thread', percentile(cpuTimes, 0.5), 'ms');
  report('their greatest CPU time', Math.max(...cpuTimes), 'ms', { under: 50 });
}
report('slowest revision', Math.max(...revisions), 'ms', { under: 50 });
