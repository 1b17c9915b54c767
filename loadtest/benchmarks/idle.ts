/**
 * What it costs to wait for messages with the keyed count loaded, beside the peers.
 * BENCH_ENGINES and BENCH_SECONDS narrow it.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { contraflow } from '../peers/contraflow.js';
import { nodeRed } from '../peers/node-red.js';
import { startIdleRig, withRigs } from '../peers/rig.js';
import { plainScript } from '../peers/scripts.js';
import { chosenEngines, number } from '../peers/settings.js';
import { cpuMs, residentMb, writtenBytes } from '../support/process.js';
import { report } from '../support/report.js';

const SECONDS = number('BENCH_SECONDS', 20);

const starts = chosenEngines([contraflow(), nodeRed, plainScript]).map((engine) => () => startIdleRig(engine, 'count'));
await withRigs(starts, async (rigs) => {
  // V8 tidies its heaps for a while after the start.
  await sleep(SECONDS * 1500);
  const before = rigs.map(({ pid }) => cpuMs(pid));
  const writtenBefore = rigs.map(({ pid }) => writtenBytes(pid));
  await sleep(SECONDS * 1000);
  const written = rigs.map(({ pid }, index) => writtenBytes(pid) - writtenBefore[index]);
  const used = rigs.map(({ pid }, index) => cpuMs(pid) - before[index]);
  for (const [index, { name, pid, readyMs, run }] of rigs.entries()) {
    const resident = residentMb(pid);
    // It was idle, and not broken.
    await run(1000, 10_000);
    const under = (bound: number) => (name === 'contraflow' ? { under: bound } : undefined);
    report(`${name}, start to subscription`, readyMs, 'ms', under(1500));
    report(`${name}, resident`, resident, 'MB', under(130));
    report(`${name}, CPU`, used[index] / (SECONDS * 10), '% of a core', under(0.2));
    report(`${name}, written`, written[index], 'bytes', under(1));
  }
});
