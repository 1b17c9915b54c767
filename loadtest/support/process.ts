/** The built command line as a process of its own, so that its CPU time is its alone. */
import assert from 'node:assert/strict';
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { packageFile } from '../../src/base/machine.js';
import type { RuntimeStatus, WorkflowStatus } from '../../src/runtime/public/handles.js';
import { freePort, until } from './workbench.js';

const TOKEN = 'benchmark-token';

export interface Served {
  child: ChildProcess;
  url: string;
  token: string;
  ingest(source: string, records: object[]): Promise<void>;
  status(): Promise<WorkflowStatus>;
  get<T>(path: string): Promise<T>;
  /** Runs a command such as `deploy` against it. */
  command(...words: string[]): Promise<unknown>;
  end(signal: NodeJS.Signals): Promise<void>;
}

/** Node's flags for a profile of each thread, if BENCH_PROFILE names a folder for them. */
export function profilerArgs(): string[] {
  const folder = process.env.BENCH_PROFILE;
  if (!folder) return [];
  const preload = packageFile('loadtest', 'support', 'profile-threads.cjs');
  return ['--cpu-prof', `--cpu-prof-dir=${resolve(folder)}`, '--require', preload];
}

/** `run` or `node`, on the folder's workflow.json. */
export async function serve(command: string, folder: string, dataDir: string, args: string[] = []): Promise<Served> {
  const port = await freePort();
  const all = [
    command,
    join(folder, 'workflow.json'),
    '--port',
    `${port}`,
    '--data-dir',
    join(folder, dataDir),
    ...args,
  ];
  const env = { ...process.env, CONTRAFLOW_TOKEN: TOKEN };
  const child = spawn(process.execPath, [...profilerArgs(), packageFile('dist', 'cli.js'), ...all], {
    env,
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  child.stdout.resume();
  process.on('exit', () => child.kill('SIGKILL'));
  let log = '';
  child.stderr.on('data', (text) => {
    log += text;
  });
  await until(() => log.includes('The API is listening') || child.exitCode !== null, 'the API');
  assert.equal(child.exitCode, null, log);
  const request = (path: string, init?: RequestInit): Promise<Response> =>
    fetch(`http://127.0.0.1:${port}${path}`, { ...init, headers: { authorization: `Bearer ${TOKEN}` } });
  const status = async (): Promise<WorkflowStatus> =>
    ((await (await request('/api/v1/status')).json()) as RuntimeStatus).workflows[0];
  const { name } = await status();
  return {
    child,
    url: `http://127.0.0.1:${port}`,
    token: TOKEN,
    status,
    get: async <T>(path: string) => (await request(path)).json() as Promise<T>,
    async ingest(source, records) {
      const answer = await request(`/ingest/${name}/${source}`, { method: 'POST', body: JSON.stringify(records) });
      assert.equal(answer.status, 202, await answer.text());
    },
    command: (...words) =>
      promisify(execFile)(
        process.execPath,
        [packageFile('dist', 'cli.js'), ...words, '--url', `http://127.0.0.1:${port}`],
        { env },
      ),
    async end(signal) {
      if (child.kill(signal)) await once(child, 'exit');
    },
  };
}

/** User and system time of all of a process's threads. Linux only. */
export function cpuMs(pid: number | undefined): number {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return (Number(fields[11]) + Number(fields[12])) * 10;
}

/** What it has sent to the disk, in whole pages. */
export function writtenBytes(pid: number | undefined): number {
  return Number(/^write_bytes: (\d+)/m.exec(readFileSync(`/proc/${pid}/io`, 'utf8'))?.[1]);
}

export function residentMb(pid: number | undefined): number {
  return Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
}
