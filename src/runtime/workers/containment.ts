/** The rule: nothing that a service does outside its pipeline ends the worker. */
import { packageFile } from '../../base/machine.js';
import { beacon } from '../engine/beacon.js';
import type { Shares } from '../executor/shares.js';
import { SCRIPT_PREFIX } from '../modules/locate.js';

const BEAT_MS = 500;
const realExit = process.exit;

/** As an error, it fails one record and has a file and a line. */
export function forbidExit(): void {
  process.exit = (code): never => {
    throw new Error(`the service called process.exit(${code ?? ''})`);
  };
  // Node itself calls it to end a worker whose error nobody handles.
  process.on('uncaughtExceptionMonitor', () => {
    if (process.listenerCount('uncaughtException') === 0) process.exit = realExit;
  });
}

export function containErrors(shares: Pick<Shares, 'blame'>): void {
  setInterval(() => beacon.beat(), BEAT_MS);
  const engine = packageFile('dist', 'worker.cjs');
  const justSeen = new Set<unknown>();
  process.on('uncaughtException', (error: unknown) => {
    // In a worker, Node 24 reports an error in a timer twice.
    if (justSeen.has(error)) return;
    justSeen.add(error);
    setImmediate(() => justSeen.delete(error));
    const stack = error instanceof Error ? (error.stack ?? '') : '';
    if (shares.blame(error)) return;
    // A timer or a socket of a version that has since been replaced.
    if (stack.includes(SCRIPT_PREFIX)) return;
    // With no frame of ours either, such as a socket's error, it is put down to the service that ran last.
    if (!stack.includes(engine) && shares.blame(error, beacon.read().turn?.node ?? 0)) return;
    justSeen.delete(error);
    process.exit = realExit;
    throw error;
  });
}
