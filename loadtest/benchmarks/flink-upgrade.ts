/**
 * The longest gap in the output of a keyed count while it is upgraded under a steady input: `contraflow deploy` beside
 * Flink's stop with a savepoint and restart from it. BENCH_KEYS, BENCH_RATE, BENCH_ROUNDS and BENCH_WARM_UPS
 * shorten it.
 */
import assert from 'node:assert/strict';
import { watch, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { flinkOrSkip } from '../peers/flink/cluster.js';
import { bytesWritten, committedLines, outputFolder } from '../peers/flink/output.js';
import { number } from '../peers/settings.js';
import { serve } from '../support/process.js';
import { percentile, report } from '../support/report.js';
import { until, workbench } from '../support/workbench.js';

const KEYS = number('BENCH_KEYS', 100_000);
const RATE = number('BENCH_RATE', 10_000);
const ROUNDS = number('BENCH_ROUNDS', 5);
/** Upgrades that are not counted, since the code that does them is still cold. */
const WARM_UPS = Number(process.env.BENCH_WARM_UPS ?? 2);
const SEND_EVERY_MS = 3;
const LARGEST_REQUEST = 10_000;
const LONGEST_LINE_BYTES = 64;
const SETTLE_MS = 1000;
const AFTERMATH_MS = 300;

const count = (version: number): string => `
  import { defineService, keyedScan } from 'contraflow';
  import { map } from 'rxjs';
  export default defineService({
    version: '${version}',
    key: (fix) => fix.vehicle,
    pipeline: (fixes$) => fixes$.pipe(
      keyedScan('count', ({ n }, { vehicle, seq }) => ({ vehicle, seq, n: n + 1 }), () => ({ n: 0 })),
      map((total) => ({ version: ${version}, ...total })),
    ),
  });`;

/** Notes when a folder's files are written. Flink's writes count at once, though it commits them only at a checkpoint. */
function watchOutput(folder: string) {
  let writes: { at: number; file: string }[] = [];
  const watcher = watch(folder, (event, file) => {
    if (event === 'change') writes.push({ at: performance.now(), file: String(file) });
  });
  watcher.unref();
  const nextWrite = (name: string): Promise<void> => {
    const since = performance.now();
    return until(() => writes.some(({ at, file }) => at > since && file.includes(name)), `output in ${name}`);
  };
  return {
    folder,
    nextWrite,
    /** From the call until a little after the first write that follows it to a file with `name` in its own. */
    async longestGap(change: () => Promise<unknown>, name: string): Promise<number> {
      writes = writes.slice(-1);
      await change();
      await nextWrite(name);
      await sleep(AFTERMATH_MS);
      return Math.max(...writes.map(({ at }, index) => (writes[index + 1]?.at ?? performance.now()) - at));
    },
  };
}

/** Each record was counted once, on top of all that earlier versions had counted, and every version did some. */
function checkCounts(engine: string, folder: string, versions: number): number {
  const results = committedLines(folder).map((line) => JSON.parse(line));
  const byVersion = new Array(versions).fill(0);
  for (const [index, { version, ...result }] of results.sort((a, b) => a.seq - b.seq).entries()) {
    assert.deepEqual(result, { vehicle: `bus-${index % KEYS}`, seq: index, n: Math.floor(index / KEYS) + 1 });
    byVersion[version - 1]++;
  }
  assert.ok(!byVersion.includes(0), `A version on ${engine} gave no output`);
  assert.ok(byVersion[0] >= KEYS, `${engine} was upgraded before every key had state`);
  return results.length;
}

const flink = flinkOrSkip();
const outputs = workbench({});
const [ours, theirs] = [watchOutput(outputFolder(outputs)), watchOutput(outputFolder(outputs))];
const folder = workbench({
  'count-1.ts': count(1),
  'workflow.json': JSON.stringify({
    name: 'upgrade',
    latency: '10ms',
    sources: { in: { type: 'http' } },
    services: { count: { from: ['in'], module: './count-1.ts', replicas: 1 } },
    sinks: { out: { from: ['count'], type: 'file', path: join(ours.folder, 'out.ndjson') } },
  }),
});
const contraflow = await serve('run', folder, 'data', ['--workers', '1']);
let sent = 0;
const send = (length: number): Promise<void> =>
  contraflow.ingest(
    'in',
    Array.from({ length }, () => ({ vehicle: `bus-${sent % KEYS}`, seq: sent++ })),
  );

/** One request at a time, with all that is due by then, so that a slow answer piles up records and not connections. */
async function sendSteadily(stop: AbortSignal): Promise<void> {
  const [started, before] = [performance.now(), sent];
  while (!stop.aborted) {
    await sleep(SEND_EVERY_MS);
    const due = before + Math.ceil((RATE * (performance.now() - started)) / 1000) - sent;
    if (due > 0) await send(Math.min(due, LARGEST_REQUEST));
  }
}

/** Each engine has input only during its own turn, so that neither takes the cores from the other. */
async function upgradeContraflow(version: number): Promise<number> {
  const file = join(folder, `count-${version}.ts`);
  writeFileSync(file, count(version));
  const loading = new AbortController();
  const load = sendSteadily(loading.signal);
  await sleep(SETTLE_MS);
  const gap = await ours.longestGap(() => contraflow.command('deploy', 'count', file), 'out');
  loading.abort();
  await load;
  return gap;
}

async function upgradeFlink(version: number): Promise<number> {
  await flink.deploy(theirs.folder, version - 1, KEYS, RATE);
  await theirs.nextWrite(`version-${version - 1}-`);
  await sleep(SETTLE_MS);
  const gap = await theirs.longestGap(() => flink.deploy(theirs.folder, version, KEYS, RATE), `version-${version}-`);
  await flink.stopJob();
  return gap;
}

while (sent < KEYS) await send(Math.min(LARGEST_REQUEST, KEYS));
await flink.deploy(theirs.folder, 1, KEYS, 10 * RATE);
await until(() => bytesWritten(theirs.folder) >= KEYS * LONGEST_LINE_BYTES, 'every key to have state in Flink');
await flink.stopJob();

const gaps: Record<'ours' | 'theirs', number[]> = { ours: [], theirs: [] };
const versions = 1 + WARM_UPS + ROUNDS;
for (let version = 2; version <= versions; version++) {
  const [ourGap, theirGap] = [await upgradeContraflow(version), await upgradeFlink(version)];
  const isWarmUp = version <= 1 + WARM_UPS;
  console.log(
    `  ${isWarmUp ? 'warm-up' : 'upgrade'}: Contraflow ${Math.round(ourGap)} ms, Flink ${Math.round(theirGap)} ms`,
  );
  if (isWarmUp) continue;
  gaps.ours.push(ourGap);
  gaps.theirs.push(theirGap);
}
await flink.end();
await until(() => committedLines(ours.folder).length >= sent, 'every result');
await contraflow.end('SIGTERM');
assert.equal(checkCounts('Contraflow', ours.folder, versions), sent);
checkCounts('Flink', theirs.folder, versions);

const [ourGap, theirGap] = [percentile(gaps.ours, 0.5), percentile(gaps.theirs, 0.5)];
report('Contraflow, median gap', ourGap, 'ms');
report('Flink, median gap', theirGap, 'ms');
report("Flink's gap against Contraflow's", theirGap / ourGap, 'times', { atLeast: 20 });
