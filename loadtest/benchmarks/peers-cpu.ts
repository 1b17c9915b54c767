/**
 * CPU for each message through Mosquitto at QoS 1, beside Node-RED and a plain script.
 * BENCH_ENGINES, BENCH_JOBS, BENCH_RATES, BENCH_SECONDS (of a spell) and BENCH_ROUNDS narrow it.
 */
import { contraflow } from '../peers/contraflow.js';
import type { JobName } from '../peers/jobs.js';
import { nodeRed } from '../peers/node-red.js';
import { alternate, meanCpu, startRig, withRigs } from '../peers/rig.js';
import { durableSketch, plainScript } from '../peers/scripts.js';
import { chosen, chosenEngines, number, numbers } from '../peers/settings.js';
import { report, type Target } from '../support/report.js';

const RATES = numbers('BENCH_RATES', [8000, 15_000]);
const SECONDS = number('BENCH_SECONDS', 5);
const ROUNDS = number('BENCH_ROUNDS', 3);
/** Code that runs once a batch takes V8 about this long to compile. */
const WARM_UP_SECONDS = 6 * SECONDS;
const TARGETS: Record<string, Target> = { 'node-red': { under: 0.25 }, script: { under: 0.7 } };
const [standard, patient] = [contraflow(), contraflow({ syncInterval: '50ms' })];
const asked = chosenEngines([standard, patient, durableSketch, nodeRed, plainScript]);

for (const job of chosen<JobName>('BENCH_JOBS', ['count', 'filter', 'window', 'heavy'])) {
  const isHeadline = job === 'count';
  const rates = isHeadline ? RATES : [job === 'heavy' ? RATES[0] / 8 : RATES[0]];
  const engines = asked.filter((engine) => isHeadline || (engine !== patient && engine !== durableSketch));
  const starts = engines.map((engine) => () => startRig(engine, job));
  await withRigs(starts, async (rigs) => {
    await Promise.all(rigs.map((rig) => rig.run((rates[0] / 2) * WARM_UP_SECONDS, rates[0] / 2)));
    for (const rate of rates) {
      const spells = await alternate(rigs, isHeadline ? ROUNDS : 1, rate * SECONDS, rate);
      const costs = rigs.map(({ name }, index) => ({ name, cpu: meanCpu(spells[index]) }));
      for (const { name, cpu } of costs) {
        const label = `${job} at ${rate.toLocaleString('en-US')} msg/s, ${name}`;
        report(label, cpu, 'µs a message');
        if (name in TARGETS) continue;
        for (const peer of costs.filter((other) => other.name in TARGETS)) {
          const target = isHeadline && name === standard.name ? TARGETS[peer.name] : undefined;
          report(label, cpu / peer.cpu, `of ${peer.name}`, target);
        }
      }
    }
  });
}
