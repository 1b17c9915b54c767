import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import type { RuntimeStatus } from '../../src/runtime/public/handles.js';
import { scratch, until } from './scratch.js';

const entry = fileURLToPath(new URL('../../dist/cli.js', import.meta.url));

export interface CliOptions {
  /** Left out: an empty folder. */
  cwd?: string;
  env?: Record<string, string>;
}

export interface CliResult {
  /** Null if a signal ended it. */
  code: number | null;
  stdout: string;
  stderr: string;
}

export interface CliProcess {
  child: ChildProcessWithoutNullStreams;
  /** Fills as the process prints. */
  output: { stdout: string; stderr: string };
  exited: Promise<CliResult>;
  /** Like `until`, but fails at once, with stderr, if the process ends first. */
  waitFor<T>(check: () => T | Promise<T>): Promise<NonNullable<T>>;
  stop(signal?: NodeJS.Signals): Promise<CliResult>;
  kill(): Promise<CliResult>;
}

/** Starts the built command line. It is killed when the test ends. */
export function spawnCli(args: string[], { cwd = scratch(), env }: CliOptions = {}): CliProcess {
  // The developer's own settings must not point a test at their runtime.
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('CONTRAFLOW_'));
  const child = spawn(process.execPath, [entry, ...args], { cwd, env: { ...Object.fromEntries(inherited), ...env } });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
    });
  }
  let ended = false;
  const exited = new Promise<CliResult>((done) => {
    child.on('close', (code) => {
      ended = true;
      done({ code, ...output });
    });
  });
  const stop = (signal: NodeJS.Signals = 'SIGTERM') => {
    child.kill(signal);
    return exited;
  };
  const waitFor = <T>(check: () => T | Promise<T>) =>
    until(async () => {
      const result = await check();
      if (!result && ended) throw new Error(`contraflow ${args[0]} ended early:\n${output.stderr}`);
      return result;
    }, check.toString());
  onTestFinished(async () => void (await stop('SIGKILL')));
  return { child, output, exited, waitFor, stop, kill: () => stop('SIGKILL') };
}

/** Runs a command to its end. */
export function cli(args: string[], options?: CliOptions): Promise<CliResult> {
  return spawnCli(args, options).exited;
}

export interface RunOptions extends CliOptions {
  /** Left out: .contraflow in `cwd`, which is itself the first workflow's folder if left out. */
  dataDir?: string;
  /** Left out: run. */
  command?: 'node';
  /** More flags for `run`. */
  args?: string[];
  /** False: return once the API answers, even if a source is not subscribed. */
  ready?: boolean;
}

export interface Run extends CliProcess {
  url: string;
  token: string;
  dataDir: string;
  /** Runs a client command against it. */
  cli(args: string[]): Promise<CliResult>;
  /** An HTTP request that carries the token. */
  request(path: string, init?: RequestInit): Promise<Response>;
  status(): Promise<RuntimeStatus>;
  /** Posts to an HTTP source, and throws unless that is accepted. */
  ingest(workflow: string, source: string, records: unknown[]): Promise<void>;
}

/** Starts `contraflow run` on a free port, and waits until it is ready. */
export async function startRun(workflowFiles: string[], options: RunOptions = {}): Promise<Run> {
  const { cwd = dirname(workflowFiles[0]), env, args = [], ready = true } = options;
  const dataDir = resolve(cwd, options.dataDir ?? '.contraflow');
  const running = spawnCli(
    [options.command ?? 'run', ...workflowFiles, '--port', '0', '--data-dir', dataDir, ...args],
    {
      cwd,
      env: { ...env, CONTRAFLOW_LOG_LEVEL: env?.CONTRAFLOW_LOG_LEVEL ?? 'info' },
    },
  );
  // From the log, because a killed run leaves its old address in the data directory.
  const [, url] = await running.waitFor(() => /"url":"([^"]+)".*The API is listening/.exec(running.output.stderr));
  const token = env?.CONTRAFLOW_TOKEN ?? JSON.parse(readFileSync(join(dataDir, 'api.json'), 'utf8')).token;
  const request = (path: string, init: RequestInit = {}) =>
    fetch(url + path, { ...init, headers: { authorization: `Bearer ${token}`, ...init.headers } });
  if (ready) await running.waitFor(async () => (await request('/readyz')).ok);
  return {
    ...running,
    url,
    token,
    dataDir,
    request,
    cli: (command) => cli([...command, '--url', url, `--token=${token}`], { cwd }),
    status: async () => (await request('/api/v1/status')).json() as Promise<RuntimeStatus>,
    ingest: async (workflow, source, records) => {
      const answer = await request(`/ingest/${workflow}/${source}`, { method: 'POST', body: JSON.stringify(records) });
      const body = await answer.text();
      if (answer.status !== 202) throw new Error(`Ingest answered ${answer.status}: ${body}`);
    },
  };
}

/** The whole lines of NDJSON text. */
export function parseLines(text: string) {
  return text
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line));
}

/** What a file sink has written so far. */
export function readRecords(file: string) {
  return existsSync(file) ? parseLines(readFileSync(file, 'utf8')) : [];
}
