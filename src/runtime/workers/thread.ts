/** The inside of a worker thread: its exchange with the other threads, and the guard around services' code. */

import { type MessagePort, workerData } from 'node:worker_threads';
import { packageFile, runInBackground } from '../../base/machine.js';
import { postEvent, serveCalls } from '../../base/threads.js';
import type { Codecs } from '../../formats/codec.js';
import { tracker } from '../engine/turn-tracker.js';
import type { EpochEvent, Exchange, PeerMessage } from '../executor/exchange.js';
import { Worker } from '../executor/worker.js';
import { SCRIPT_PREFIX } from '../modules/locate.js';
import { inspectService } from '../modules/module-cache.js';

export interface ThreadData {
  /** Negative for a spare worker. */
  partition: number;
  tracker: SharedArrayBuffer;
}

/** What a thread answers besides its worker's calls. */
export interface ThreadCalls {
  ping(): void;
  connect(peer: number, port: MessagePort): void;
  inspect: typeof inspectService;
}

/** Batches go straight to the other threads, each through a port of its own. Reports go to the main thread. */
class ThreadExchange implements Exchange {
  readonly ports = new Map<number, MessagePort>();

  send(partition: number, message: PeerMessage): void {
    this.ports.get(partition)?.postMessage(message);
  }

  report(event: EpochEvent): void {
    const { outputs = {}, changes = [] } = event.type === 'finished' ? event.report : {};
    // These bytes were written for this report alone, and so can move instead of being copied.
    const moved = [...Object.values(outputs).map(({ bytes }) => bytes), ...changes.map(({ rows }) => rows)];
    postEvent(
      event,
      moved.map(({ buffer }) => buffer as ArrayBuffer),
    );
  }
}

/** `extend` gives objects with further calls. */
export function serveThread(codecs: Codecs, extend: (worker: Worker) => object[]): void {
  const { partition, tracker: memory } = workerData as ThreadData;
  const exchange = new ThreadExchange();
  const worker = new Worker(partition, exchange, codecs);
  tracker.attach(memory);
  forbidExit();
  if (partition < 0) runInBackground();
  else containErrors(worker);
  const calls: ThreadCalls = {
    ping() {},
    connect(peer, port) {
      exchange.ports.get(peer)?.close();
      exchange.ports.set(peer, port);
      port.on('message', (message: PeerMessage) => worker.receive(peer, message));
    },
    inspect: inspectService,
  };
  serveCalls(worker, calls, ...extend(worker));
}

const BEAT_MS = 500;
const realExit = process.exit;

/** As an error, it fails one record and has a file and a line. */
function forbidExit(): void {
  process.exit = (code): never => {
    throw new Error(`the service called process.exit(${code ?? ''})`);
  };
  // Node itself calls it to end a worker whose error nobody handles.
  process.on('uncaughtExceptionMonitor', () => {
    if (process.listenerCount('uncaughtException') === 0) process.exit = realExit;
  });
}

/** Nothing that a service does outside its pipeline ends the worker. */
function containErrors(worker: Worker): void {
  setInterval(() => tracker.beat(), BEAT_MS);
  const engine = packageFile('dist', 'worker.cjs');
  const justSeen = new Set<unknown>();
  process.on('uncaughtException', (error: unknown) => {
    // In a worker, Node 24 reports an error in a timer twice.
    if (justSeen.has(error)) return;
    justSeen.add(error);
    setImmediate(() => justSeen.delete(error));
    const stack = error instanceof Error ? (error.stack ?? '') : '';
    if (worker.blame(error)) return;
    // A timer or a socket of a version that has since been replaced.
    if (stack.includes(SCRIPT_PREFIX)) return;
    // With no frame of ours either, such as a socket's error, it is put down to the service that ran last.
    if (!stack.includes(engine) && worker.blame(error, tracker.read().turn?.node ?? 0)) return;
    justSeen.delete(error);
    process.exit = realExit;
    throw error;
  });
}
