/**
 * CPU, disk writes, memory and delay through Mosquitto at QoS 1, beside Node-RED and a plain script.
 * BENCH_ENGINES, BENCH_JOBS, BENCH_RATES and BENCH_SECONDS narrow it.
 */
import { contraflow } from '../peers/contraflow.js';
import type { JobName } from '../peers/jobs.js';
import { nodeRed } from '../peers/node-red.js';
import { type Rig, type Spell, startIdleRig, withRigs } from '../peers/rig.js';
import { plainScript } from '../peers/scripts.js';
import { chosen, chosenEngines, number, numbers } from '../peers/settings.js';
import { residentMb } from '../support/process.js';
import { percentile, report } from '../support/report.js';

const RATES = numbers('BENCH_RATES', [8000, 1000, 100]);
/** Each tool warms up for as long first, at the same rate. */
const SECONDS = number('BENCH_SECONDS', 20);
/** Up to this rate the tools leave the cores idle, so they run at the same time. */
const LIGHT_RATE = 1000;
/** By rate, for the keyed count with default settings. */
const OF_SCRIPT: Record<number, number> = { 8000: 0.35, 1000: 0.5, 100: 1 };
const PEERS = ['node-red', 'script'];
const [standard, quick] = [contraflow(), contraflow({ latency: '10ms' })];
const asked = chosenEngines([standard, quick, nodeRed, plainScript]);

async function measure(rigs: Rig[], rate: number, together: boolean): Promise<Spell[]> {
  const spell = (rig: Rig): Promise<Spell> => rig.run(rate * SECONDS, rate).then(() => rig.run(rate * SECONDS, rate));
  if (together) return Promise.all(rigs.map(spell));
  const spells: Spell[] = [];
  for (const rig of rigs) spells.push(await spell(rig));
  return spells;
}

for (const job of chosen<JobName>('BENCH_JOBS', ['count', 'filter', 'window', 'heavy'])) {
  const isHeadline = job === 'count';
  const engines = asked.filter((engine) => isHeadline || engine !== quick);
  for (const rate of isHeadline ? RATES : [job === 'heavy' ? RATES[0] / 8 : RATES[0]]) {
    const starts = engines.map((engine) => () => startIdleRig(engine, job));
    await withRigs(starts, async (rigs) => {
      const spells = await measure(rigs, rate, rate <= LIGHT_RATE);
      for (const [at, { name, pid }] of rigs.entries()) {
        const { cpu, delays, writtenBytes, seconds } = spells[at];
        const label = `${job} at ${rate.toLocaleString('en-US')} msg/s, ${name}`;
        const under = (bound: number | false | undefined): { under: number } | undefined =>
          bound && name === standard.name ? { under: bound } : undefined;
        report(label, cpu, 'µs a message');
        if (isHeadline) report(label, residentMb(pid), 'MB resident', under(rate === 1000 && 120));
        if (PEERS.includes(name)) continue;
        for (const [other, peer] of rigs.entries()) {
          const bounds = { script: isHeadline && OF_SCRIPT[rate], 'node-red': isHeadline && rate === 8000 ? 0.15 : 1 };
          if (!PEERS.includes(peer.name)) continue;
          report(label, cpu / spells[other].cpu, `of ${peer.name}`, under(bounds[peer.name as keyof typeof bounds]));
        }
        if (!isHeadline) continue;
        report(label, percentile(delays, 0.5), 'ms at the median');
        report(label, percentile(delays, 0.99), 'ms at the 99th percentile', under(150));
        report(label, ((writtenBytes / seconds) * 86_400) / 1e9, 'GB written a day', under(rate === 100 && 3));
      }
    });
  }
}
