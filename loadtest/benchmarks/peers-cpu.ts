/**
 * CPU for each message through Mosquitto at QoS 1, beside Node-RED and a plain script.
 * BENCH_ENGINES, BENCH_JOBS, BENCH_RATES, BENCH_SECONDS (of a spell) and BENCH_ROUNDS narrow it.
 */
import { contraflow } from '../peers/contraflow.js';
import type { JobName } from '../peers/jobs.js';
import { nodeRed } from '../peers/node-red.js';
import { alternate, meanCpu, startRig, withRigs } from '../peers/rig.js';
import { plainScript } from '../peers/scripts.js';
import { chosen, chosenEngines, number, numbers } from '../peers/settings.js';
import { report, type Target } from '../support/report.js';

const RATES = numbers('BENCH_RATES', [8000, 15_000]);
const SECONDS = number('BENCH_SECONDS', 2.5);
const ROUNDS = number('BENCH_ROUNDS', 2);
const TARGETS: Record<string, Target> = { 'node-red': { under: 0.25 }, script: { under: 0.7 } };
const engines = chosenEngines([contraflow(), nodeRed, plainScript]);

for (const job of chosen<JobName>('BENCH_JOBS', ['count', 'filter', 'window', 'heavy'])) {
  const isHeadline = job === 'count';
  const rates = isHeadline ? RATES : [job === 'heavy' ? RATES[0] / 8 : RATES[0]];
  const starts = engines.map((engine) => () => startRig(engine, job));
  await withRigs(starts, async (rigs) => {
    const warmUpRate = Math.max(...rates);
    await Promise.all(rigs.map((rig) => rig.run(warmUpRate * SECONDS * (isHeadline ? 2 : 1), warmUpRate)));
    for (const rate of rates) {
      const costs = (await alternate(rigs, isHeadline ? ROUNDS : 1, rate * SECONDS, rate)).map(meanCpu);
      const label = `${job} at ${rate.toLocaleString('en-US')} msg/s`;
      for (const [index, { name }] of rigs.entries()) {
        report(`${label}, ${name}`, costs[index], 'µs a message');
        if (index === 0 || rigs[0].name !== 'contraflow') continue;
        report(`${label}, contraflow`, costs[0] / costs[index], `of ${name}`, isHeadline ? TARGETS[name] : undefined);
      }
    }
  });
}
