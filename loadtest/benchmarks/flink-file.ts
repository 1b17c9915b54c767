/**
 * Records per CPU second of the whole process, for the keyed window on an NDJSON file, beside Flink.
 * BENCH_RECORDS and BENCH_ROUNDS shorten it. BENCH_PROFILE=FOLDER runs Contraflow alone, and leaves CPU profiles there.
 */
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { appendFileSync, existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { packageFile } from '../../src/base/machine.js';
import { type Flink, flinkOrSkip } from '../peers/flink/cluster.js';
import { bytesWritten, committedLines, outputFolder } from '../peers/flink/output.js';
import { canonical, fixAt, fixes, type JobName, jobs } from '../peers/jobs.js';
import { number } from '../peers/settings.js';
import { cpuMs, profilerArgs } from '../support/process.js';
import { percentile, report } from '../support/report.js';
import { workbench } from '../support/workbench.js';

const RECORDS = number('BENCH_RECORDS', 1_500_000);
const ROUNDS = number('BENCH_ROUNDS', 3);
const PROFILE = process.env.BENCH_PROFILE;
const CHECKED_RECORDS: Record<JobName, number> = { filter: 25_000, count: 25_000, window: 25_000, heavy: 1000 };
/** The part of a run that counts. Before it the engine starts and warms up, and after it the last windows close early. */
const [FROM, TO] = [1 / 3, 0.95];
const FLINK_WARM_UPS = 2;

type Engine = (job: JobName, input: string, output: string) => { pid: number | undefined; done: Promise<unknown> };

// Every run leaves its clean-up for the exit.
process.setMaxListeners(0);
const folder = workbench({});

function writeInput(name: string, records: number): string {
  const file = join(folder, `${name}.ndjson`);
  for (let first = 0; first < records; first += 10_000) {
    const line = (_: unknown, index: number): string => `${JSON.stringify(fixAt(first + index))}\n`;
    appendFileSync(file, Array.from({ length: Math.min(10_000, records - first) }, line).join(''));
  }
  return file;
}

const contraflow: Engine = (job, input, output) => {
  const cwd = workbench({
    'job.ts': jobs[job].service,
    'workflow.json': JSON.stringify({
      name: job,
      sources: { in: { type: 'file', path: input, time: 'time' } },
      services: { job: { from: ['in'], module: './job.ts', replicas: 1 } },
      sinks: { out: { from: ['job'], type: 'file', path: join(output, 'out.ndjson') } },
    }),
  });
  const args = [packageFile('dist', 'cli.js'), 'run', 'workflow.json', '--port=0', '--workers=1', '--data-dir=data'];
  const run = promisify(execFile)(process.execPath, [...profilerArgs(), ...args], { cwd });
  process.on('exit', () => run.child.kill('SIGKILL'));
  return { pid: run.child.pid, done: run.then(() => rmSync(cwd, { recursive: true })) };
};

function checkedLines(output: string, expected: string[]): string[] {
  const lines = committedLines(output);
  assert.deepEqual(canonical(lines.map((line) => JSON.parse(line))), expected);
  return lines;
}

async function checkEveryJob(engines: Engine[]): Promise<void> {
  for (const [job, records] of Object.entries(CHECKED_RECORDS) as [JobName, number][]) {
    const input = writeInput(job, records);
    const expected = canonical(jobs[job].expected(fixes(records)));
    for (const engine of engines) {
      const output = outputFolder(folder);
      await engine(job, input, output).done;
      checkedLines(output, expected);
    }
    console.log(`  ${job}: both give the ${expected.length} expected results`);
  }
}

/** Every window has as many results and as many records, so the lines written so far tell the records read. */
async function recordsPerCpuSecond(engine: Engine, input: string, expected: string[]): Promise<number> {
  const output = outputFolder(folder);
  const { pid, done } = engine('window', input, output);
  const samples: { bytes: number; cpu: number }[] = [];
  const sampler = setInterval(() => {
    const bytes = bytesWritten(output);
    if (existsSync(`/proc/${pid}`) && bytes > (samples.at(-1)?.bytes ?? 0)) samples.push({ bytes, cpu: cpuMs(pid) });
  }, 10);
  await done.finally(() => clearInterval(sampler));
  const text = checkedLines(output, expected).join('\n');
  const steady = samples.filter(({ bytes }) => bytes >= FROM * text.length && bytes <= TO * text.length);
  assert.ok(steady.length >= 2, 'The run was too short to measure; raise BENCH_RECORDS');
  const [first, last] = [steady[0], steady[steady.length - 1]];
  const results = text.slice(first.bytes, last.bytes).split('\n').length - 1;
  return (1000 * RECORDS * results) / expected.length / (last.cpu - first.cpu);
}

async function compare(cluster: Flink): Promise<void> {
  let compilingMs = 0;
  const flink: Engine = (...run) => ({ pid: cluster.pid, done: cluster.run(...run).then((ms) => (compilingMs = ms)) });
  await checkEveryJob([contraflow, flink]);
  const { input, expected } = windowInput();
  for (let run = 0; run < FLINK_WARM_UPS; run++) await flink('window', input, outputFolder(folder)).done;
  const rounds: { ours: number; theirs: number }[] = [];
  for (let round = 1; round <= ROUNDS; round++) {
    const ours = await recordsPerCpuSecond(contraflow, input, expected);
    const theirs = await recordsPerCpuSecond(flink, input, expected);
    rounds.push({ ours, theirs });
    const jit = `its JIT ran for ${compilingMs} ms of the whole job`;
    console.log(`  round ${round}: Contraflow ${Math.round(ours)}, Flink ${Math.round(theirs)} (${jit})`);
  }
  await cluster.end();
  const [ours, theirs] = (['ours', 'theirs'] as const).map((side) =>
    percentile(
      rounds.map((round) => round[side]),
      0.5,
    ),
  );
  report('Contraflow, median', ours, 'records a CPU second');
  report('Flink, median', theirs, 'records a CPU second');
  report('Contraflow against Flink', (100 * ours) / theirs, '%', { atLeast: 60 });
}

function windowInput(): { input: string; expected: string[] } {
  return { input: writeInput('timed', RECORDS), expected: canonical(jobs.window.expected(fixes(RECORDS))) };
}

if (PROFILE) {
  const { input, expected } = windowInput();
  report('Contraflow, profiled', await recordsPerCpuSecond(contraflow, input, expected), 'records a CPU second');
} else await compare(flinkOrSkip());
