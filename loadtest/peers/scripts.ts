/** The peers that are a single script. */
import { type ChildProcess, spawn } from 'node:child_process';
import { packageFile } from '../../src/base/machine.js';
import { HEAVY_ROUNDS, WINDOW_MS } from './jobs.js';
import type { Engine } from './rig.js';

export async function spawnScript(file: string, args: (string | number)[]): Promise<ChildProcess> {
  const child = spawn(process.execPath, [file, ...args.map(String)], { stdio: ['ignore', 'inherit', 'inherit'] });
  process.on('exit', () => child.kill('SIGKILL'));
  return child;
}

export const plainScript: Engine = {
  name: 'script',
  start: (job, port) =>
    spawnScript(packageFile('loadtest', 'peers', 'plain-script.mjs'), [port, job, WINDOW_MS, HEAVY_ROUNDS]),
};

/** Shows what the broker and the generator can do when the subscriber costs next to nothing. */
export const brokerAlone: Engine = {
  name: 'broker',
  start: (_job, port) => spawnScript(packageFile('loadtest', 'peers', 'null-subscriber.mjs'), [port]),
  expected(input) {
    const results: object[] = [];
    for (const { seq } of input) if (seq % 50 === 49) results.push({ seq });
    return results;
  },
};
