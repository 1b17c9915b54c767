/** How long the output file stands still while a keyed service under 10,000 msg/s is swapped or rescaled. */
import assert from 'node:assert/strict';
import { watch } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ChangeResult } from '../../src/runtime/public/handles.js';
import { pace } from '../support/pace.js';
import { percentile, report } from '../support/report.js';
import { readOutput, start, until, workbench } from '../support/workbench.js';

const RATE = 10_000;
const BATCH = 20;
const CHANGES = 8;
const AFTERMATH_MS = 300;
/** Output pauses for the default latency anyway. */
const LONGEST_GAP_MS = 100 + 50;

const COUNT = `
  import { defineService, keyedScan } from 'contraflow';
  export default defineService({
    key: (fix) => fix.vehicle,
    pipeline: (fixes$) => fixes$.pipe(keyedScan('count', ({ n }) => ({ n: n + 1 }), () => ({ n: 0 }))),
  });`;

interface Timing {
  gap: number;
  paused: number;
  took: number;
}

async function measure(keys: number): Promise<Record<'quiet' | 'swaps' | 'rescales', Timing[]>> {
  const folder = workbench({
    'count.ts': COUNT,
    'out.ndjson': '',
    'workflow.json': JSON.stringify({
      name: 'change-pause',
      sources: { in: { type: 'http' } },
      services: { count: { from: ['in'], module: './count.ts', replicas: 1 } },
      sinks: { out: { from: ['count'], type: 'file', path: 'out.ndjson' } },
    }),
  });
  const runtime = await start(folder, 2);
  const workflow = runtime.workflow();
  let sent = 0;
  const send = (length: number): Promise<void> =>
    workflow.ingest(
      'in',
      Array.from({ length }, () => ({ payload: `{"vehicle":"bus-${sent++ % keys}"}` })),
    );
  while (sent < keys) {
    await send(10_000);
    // In steps, since one wait for a million keys outlasts `until` on a busy machine.
    await until(() => workflow.status().sinks[0].out >= sent - 50_000, 'the keys to be counted');
  }
  await until(() => workflow.status().sinks[0].out === keys, 'every key to have state');

  const writes: number[] = [];
  const watcher = watch(join(folder, 'out.ndjson'), () => writes.push(performance.now()));
  let loading = true;
  const load = pace(
    RATE / BATCH,
    () => void send(BATCH),
    () => !loading,
  );
  await sleep(6000);
  const time = async (change: (turn: number) => Promise<Pick<ChangeResult, 'pausedMs'>>): Promise<Timing[]> => {
    const timings: Timing[] = [];
    for (let turn = 0; turn < CHANGES; turn++) {
      writes.splice(0, writes.length - 1);
      const began = performance.now();
      const { pausedMs: paused } = await change(turn);
      const took = performance.now() - began;
      await sleep(AFTERMATH_MS);
      const gap = Math.max(...writes.map((at, index) => (writes[index + 1] ?? performance.now()) - at));
      timings.push({ gap, paused, took });
    }
    return timings;
  };
  const quiet = await time(() => sleep(AFTERMATH_MS, { pausedMs: 0 }));
  const swaps = await time((turn) =>
    workflow.deploy('count', { file: join(folder, 'count.ts') }, { params: { turn } }),
  );
  const rescales = await time((turn) => workflow.scale('count', turn % 2 ? 1 : 2));
  loading = false;
  await load;
  watcher.close();
  await runtime.stop();

  const results = readOutput<{ n: number }>(folder);
  assert.equal(results.length, sent);
  for (const [index, { n }] of results.entries()) assert.equal(n, Math.floor(index / keys) + 1);
  return { quiet, swaps, rescales };
}

const of = (timings: Timing[], figure: keyof Timing, share: number): number =>
  percentile(
    timings.map((timing) => timing[figure]),
    share,
  );

function reportGaps(label: string, timings: Timing[]): void {
  report(`${label}, median gap`, of(timings, 'gap', 0.5), 'ms');
  report(`${label}, longest gap`, of(timings, 'gap', 1), 'ms', { under: LONGEST_GAP_MS });
  report(`${label}, longest pausedMs`, of(timings, 'paused', 1), 'ms');
}

const few = await measure(100_000);
reportGaps('no change', few.quiet);
reportGaps('swap', few.swaps);
reportGaps('rescale', few.rescales);
report('slowest deploy, with its trial', of(few.swaps, 'took', 1), 'ms', { under: 2000 });
const many = await measure(1_000_000);
reportGaps('no change, ten times the keys', many.quiet);
reportGaps('swap, ten times the keys', many.swaps);
reportGaps('rescale, ten times the keys', many.rescales);
