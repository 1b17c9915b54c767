import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import type { WorkflowStatus } from '../../../src/runtime/public/handles.js';
import { until } from '../../support/scratch.js';

const TOKEN = 'a-token-for-the-fault-suite-only';
const local = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const EAGER = [local('../../../dist/eager-run.js')];
const STOCK = [local('../../../dist/cli.js'), ...'run workflow.yaml --port 0 --data-dir data --workers 2'.split(' ')];

/** What child/preload.mjs can do to its process. */
export interface Faults {
  trap?: { step: string; afterMs?: number };
  diskFull?: boolean;
  clockOffset?: number;
  crashWorker?: number;
}

export type Subject = ReturnType<typeof spawnSubject>;

/** One life of the runtime: the stock command, or with `eager` one that checkpoints often. */
export function spawnSubject(folder: string, eager: boolean, faults: Faults) {
  const child = spawn(process.execPath, ['--import', local('../child/preload.mjs'), ...(eager ? EAGER : STOCK)], {
    cwd: folder,
    env: { PATH: process.env.PATH, CONTRAFLOW_TOKEN: TOKEN, CHAOS_FAULTS: JSON.stringify(faults) },
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  });
  const exited = once(child, 'exit');
  const subject = {
    log: '',
    url: undefined as string | undefined,
    get alive() {
      return child.exitCode === null && child.signalCode === null;
    },
    /** Gives the exit code. */
    async stop(signal: NodeJS.Signals = 'SIGKILL') {
      child.kill(signal);
      return (await exited)[0];
    },
    /** Fails if the process ends by anything but a kill. */
    async killed() {
      await subject.waitFor(() => child.signalCode === 'SIGKILL');
    },
    async inject(changes: Faults) {
      child.send(changes);
      await Promise.race([once(child, 'message'), exited]);
    },
    request(path: string, body?: unknown, headers = {}) {
      const post = body === undefined ? {} : { method: 'POST', body: JSON.stringify(body) };
      return fetch(subject.url + path, { ...post, headers: { ...headers, authorization: `Bearer ${TOKEN}` } });
    },
    async status(): Promise<WorkflowStatus> {
      return (await (await subject.request('/api/v1/status')).json()).workflows[0];
    },
    waitFor<T>(check: () => T | Promise<T>) {
      return until(async () => {
        const result = await check();
        if (!result && !subject.alive) throw new Error('The runtime ended');
        return result;
      }, check.toString()).catch((error) => {
        throw new Error(`${error.message}\n${subject.log.slice(-4000)}`);
      });
    },
    ready: () => subject.waitFor(async () => subject.url && (await subject.request('/readyz')).ok),
  };
  child.stderr?.on('data', (text) => {
    subject.log += text;
    subject.url ??= /"url":"([^"]+)".*The API is listening/.exec(subject.log)?.[1];
  });
  onTestFinished(async () => void (await subject.stop()));
  return subject;
}
