/** Runs a job from an NDJSON file of fixes to a file of results, and measures the CPU time of its steady part. */
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { appendFileSync, existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { packageFile } from '../../src/base/machine.js';
import { cpuMs, profilerArgs } from '../support/process.js';
import { workbench } from '../support/workbench.js';
import { bytesWritten, committedLines, outputFolder } from './flink/output.js';
import { canonical, fixAt } from './jobs.js';

/** The part of a run that counts. Before it the engine starts and warms up, and after it the last windows close early. */
const [FROM, TO] = [1 / 3, 0.95];

// Every run leaves its clean-up for the exit.
process.setMaxListeners(0);
const folder = workbench({});

export interface Input {
  file: string;
  records: number;
}

export type FileJob = (input: string, outputFolder: string) => { pid: number | undefined; done: Promise<unknown> };

export function writeInput(name: string, records: number): Input {
  const file = join(folder, `${name}.ndjson`);
  for (let first = 0; first < records; first += 10_000) {
    const line = (_: unknown, index: number): string => `${JSON.stringify(fixAt(first + index))}\n`;
    appendFileSync(file, Array.from({ length: Math.min(10_000, records - first) }, line).join(''));
  }
  return { file, records };
}

/** Its source is `fixes`, and its sink reads the service `job`. `files` lie beside the workflow. */
export function contraflowJob(
  { services, tables }: { services: Record<string, object>; tables?: Record<string, object> },
  files: Record<string, string> = {},
): FileJob {
  return (input, output) => {
    const cwd = workbench({
      ...files,
      'workflow.json': JSON.stringify({
        name: 'bench',
        sources: { fixes: { type: 'file', path: input, time: 'time' } },
        tables,
        services: Object.fromEntries(Object.entries(services).map(([name, own]) => [name, { ...own, replicas: 1 }])),
        sinks: { out: { from: ['job'], type: 'file', path: join(output, 'out.ndjson') } },
      }),
    });
    const args = [packageFile('dist', 'cli.js'), 'run', 'workflow.json', '--port=0', '--workers=1', '--data-dir=data'];
    const run = promisify(execFile)(process.execPath, [...profilerArgs(), ...args], { cwd });
    process.on('exit', () => run.child.kill('SIGKILL'));
    return { pid: run.child.pid, done: run.then(() => rmSync(cwd, { recursive: true })) };
  };
}

const resultsIn = (lines: string[]): string[] => canonical(lines.map((line) => JSON.parse(line)));

/** In the form that `canonical` gives. */
export async function resultsOf(job: FileJob, { file }: Input): Promise<string[]> {
  const output = outputFolder(folder);
  await job(file, output).done;
  return resultsIn(committedLines(output));
}

/** The job must give results at an even pace, so that the lines written so far tell the records read. */
export async function measure(job: FileJob, input: Input): Promise<{ results: string[]; perCpuSecond: number }> {
  const output = outputFolder(folder);
  const { pid, done } = job(input.file, output);
  const samples: { bytes: number; cpu: number }[] = [];
  const sampler = setInterval(() => {
    const bytes = bytesWritten(output);
    if (existsSync(`/proc/${pid}`) && bytes > (samples.at(-1)?.bytes ?? 0)) samples.push({ bytes, cpu: cpuMs(pid) });
  }, 10);
  await done.finally(() => clearInterval(sampler));
  const lines = committedLines(output);
  const text = lines.join('\n');
  const steady = samples.filter(({ bytes }) => bytes >= FROM * text.length && bytes <= TO * text.length);
  assert.ok(steady.length >= 2, 'The run was too short to measure; raise BENCH_RECORDS');
  const [first, last] = [steady[0], steady[steady.length - 1]];
  const share = (text.slice(first.bytes, last.bytes).split('\n').length - 1) / lines.length;
  return { results: resultsIn(lines), perCpuSecond: (1000 * input.records * share) / (last.cpu - first.cpu) };
}
