import { type MessagePort, workerData } from 'node:worker_threads';
import { packageFile, runInBackground } from '../../base/machine.js';
import { postEvent, serveCalls } from '../../base/threads.js';
import type { Codecs } from '../../formats/codec.js';
import { bundlesOf } from '../../workflow/plan.js';
import type { PackedBatch } from '../engine/batch.js';
import { urgency } from '../engine/program.js';
import { type Skip, tracker } from '../engine/turn-tracker.js';
import type { Assignment } from '../executor/assignment.js';
import type { EpochHeader, Installation, Links, ToMain, ToPeer } from '../executor/exchange.js';
import { Host } from '../executor/executor.js';
import type { Pools } from '../executor/pools.js';
import { copyState, type Recording, readKey, type StateCopy } from '../executor/recorder.js';
import { trialCalls } from '../forks/trial.js';
import type { TrialCalls } from '../forks/trial-protocol.js';
import type { Bundle } from '../modules/bundle.js';
import { inspectService } from '../modules/inspect.js';
import { SCRIPT_PREFIX } from '../modules/locate.js';
import { ModuleCache } from '../modules/module-cache.js';
import type { KeyState } from '../public/handles.js';
import type { NodeTimes } from '../time/node-time.js';

export interface ThreadData {
  /** Negative for a spare worker. */
  worker: number;
  tracker: SharedArrayBuffer;
}

/** What the main thread can ask of a worker. Calls run in the order in which they were made. */
export interface ThreadCalls extends TrialCalls {
  ping(): void;
  connect(worker: number, port: MessagePort): void;
  addBundles(bundles: Record<string, Bundle>): void;
  inspect: typeof inspectService;
  release(table: number, groups: number[]): Uint8Array;
  recent(node: number, output: string): PackedBatch | undefined;
  copyState(table: number, keys: string[], others: number): StateCopy | undefined;
  recordings(table: number): Recording[];
  readKey(node: number, key: string): KeyState['states'];
  setSkips(skips: Skip[]): void;
  install(installation: Installation): void;
  /** Names the services that a waiting change replaces or removes. With no list, no change is waiting. */
  hurry(replaced: string[] | undefined): void;
  resize(assignment: Assignment): void;
  begin(header: EpochHeader): void;
  /** Answers an epoch that has early records with the ids of those that are refused. */
  admit(epoch: number, refused: string[]): void;
  tick(epoch: number, times: NodeTimes): void;
}

/** The bytes that were written for this message alone, and so can move instead of being copied. */
function buffersOf(message: ToMain): ArrayBuffer[] {
  if (message.type !== 'finished') return [];
  const { outputs, changes } = message.report;
  const parts = [...Object.values(outputs).map(({ bytes }) => bytes), ...changes.map(({ rows }) => rows)];
  return parts.map((part) => part.buffer as ArrayBuffer);
}

/** Further calls that a thread answers, and the way to put an uncaught error down to one of their services. */
export interface Extension<Calls> extends Pick<Pools, 'blame'> {
  calls: Calls;
}

export function serveThread(codecs: Codecs, extend: (modules: ModuleCache, codecs: Codecs) => Extension<object>): void {
  const { worker, tracker: memory } = workerData as ThreadData;
  const peers = new Map<number, MessagePort>();
  const modules = new ModuleCache();
  const post = (message: ToMain): void => postEvent(message, buffersOf(message));
  const links: Links = { toMain: post, toPeer: (peer, message) => peers.get(peer)?.postMessage(message) };
  const host = new Host(worker, links, codecs, (hash) => modules.get(hash));

  const extension = extend(modules, codecs);

  tracker.attach(memory);
  forbidExit();
  if (worker < 0) runInBackground();
  else containErrors({ blame: (error, node) => host.shares.blame(error, node) || extension.blame(error, node) });

  const calls: ThreadCalls = {
    ...extension.calls,
    ...trialCalls(),
    ping: () => {},
    connect(peer, port) {
      peers.get(peer)?.close();
      peers.set(peer, port);
      port.on('message', (message: ToPeer) => host.fromPeer(peer, message));
    },
    addBundles: (bundles) => modules.add(bundles),
    inspect: inspectService,
    release: (table, groups) => tracker.storing(() => host.shares.table(table)?.release(groups) ?? new Uint8Array(0)),
    setSkips(skips) {
      tracker.skips = skips;
    },
    recent: (node, output) => host.probe.recent(node, output),
    copyState(table, keys, others) {
      const recorder = host.shares.recorder(table);
      return recorder && copyState(recorder, keys, others);
    },
    recordings: (table) => host.shares.recorder(table)?.recordings() ?? [],
    readKey: (node, key) => readKey(host.shares.of(node).runner.state, host.shares.program(node), key),
    install(installation) {
      host.install(installation);
      modules.keepOnly(bundlesOf(installation.plan));
    },
    hurry(replaced) {
      urgency.replaced = replaced;
    },
    resize: (assignment) => host.resize(assignment),
    begin: (header) => host.begin(header),
    admit: (epoch, refused) => host.admit(epoch, refused),
    tick: (epoch, times) => host.tick(epoch, times),
  };

  serveCalls(calls);
}

/** The rule: nothing that a service does outside its pipeline ends the worker. */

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

export function containErrors(shares: Pick<Pools, 'blame'>): void {
  setInterval(() => tracker.beat(), BEAT_MS);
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
    if (!stack.includes(engine) && shares.blame(error, tracker.read().turn?.node ?? 0)) return;
    justSeen.delete(error);
    process.exit = realExit;
    throw error;
  });
}
