import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError } from '../../base/errors.js';
import type { Plan } from '../../workflow/plan.js';
import { named } from '../../workflow/suggest.js';
import { topologyOf } from '../../workflow/topology.js';
import { Batch, type PackedBatch } from '../engine/batch.js';
import { MAIN_OUTPUT } from '../engine/outcome.js';
import type { Coordinator } from '../executor/coordinator.js';
import type { NodeOutput } from '../executor/exchange.js';
import type { EpochInFlight } from '../executor/progress.js';
import type { Recording, StateCopy } from '../executor/recorder.js';
import type { EpochObserver } from '../executor/sequencer.js';
import type { Setup } from '../executor/worker-group.js';
import type { KeyState, LetterInspection, StoredDeadLetter, TappedRecord } from '../public/handles.js';
import { NO_WATERMARK } from '../time/node-time.js';
import type { WorkerThread } from '../workers/worker-thread.js';

const SETTLE_TRIES = 200;
const SETTLE_MS = 10;

/** Reads from a workflow's workers without changing what they do. A sink's main output is what it is given. */
export class Probes {
  readonly watchers: Watchers;

  constructor(
    private readonly coordinator: () => Coordinator,
    listenerFailed: (error: unknown) => void,
  ) {
    this.watchers = new Watchers(listenerFailed);
  }

  /** The last few hundred records of that output: a batch from each worker that has any. */
  async recent(nodeId: number, output: string): Promise<PackedBatch[]> {
    const batches = await this.askAll((thread) => thread.call('recent', [nodeId, output]));
    return batches.filter((batch) => batch !== undefined);
  }

  /** A call for each epoch that gave output, in order. `missed` counts the records left out. */
  watch(nodeId: number, output: string, listener: (batch: PackedBatch, missed: number) => void): () => void {
    return this.watchers.add({
      outlet: () => ({ node: nodeId, output }),
      listener: (batch, missed) => listener(batch.pack(), missed),
    });
  }

  /** State rows of these keys, of the broadcast state, and of up to `others` further keys. */
  async copyState(table: number, keys: string[], others: number): Promise<StateCopy[]> {
    const parts = await this.askAll((thread) => thread.call('copyState', [table, keys, others]));
    return parts.filter((part) => part !== undefined);
  }

  /** Recent records of some of a service's keys, with the state that they met. */
  async recordings(table: number): Promise<Recording[]> {
    return (await this.askAll((thread) => thread.call('recordings', [table]))).flat();
  }

  /** Resolves once the records that are under way have passed the graph, or after a short wait for them. */
  async passed(): Promise<void> {
    const last = this.coordinator().position - 1;
    for (let tries = 0; this.watchers.seen < last && tries < SETTLE_TRIES; tries++) await sleep(SETTLE_MS);
  }

  watermark(nodeId: number): number {
    const { nodes, sources } = this.coordinator().clock.snapshot();
    return nodes[nodeId] ?? sources[nodeId]?.watermark ?? NO_WATERMARK;
  }

  private async askAll<T>(ask: (thread: WorkerThread) => Promise<T>): Promise<T[]> {
    // During a change, state is on its way between workers.
    for (let tries = 0; this.coordinator().busy && tries < SETTLE_TRIES; tries++) await sleep(SETTLE_MS);
    const { workers, setup } = this.coordinator();
    return Promise.all((setup?.assignment.workers ?? []).map((worker) => ask(workers.thread(worker))));
  }
}

/** Copies of watched output travel with their epochs, so they come in order and follow every move of a replica. */

export interface Watcher {
  /** What it watches under this plan, if anything. */
  outlet(setup: Pick<Setup, 'topology'>): NodeOutput | undefined;
  listener(batch: Batch, missed: number): void;
}

export class Watchers implements EpochObserver {
  private readonly watchers = new Map<Watcher, NodeOutput | undefined>();
  /** The last entry that has landed. A recovery runs those up to it again. */
  seen = 0;

  constructor(private readonly failed: (error: unknown) => void) {}

  add(watcher: Watcher): () => void {
    this.watchers.set(watcher, undefined);
    return () => void this.watchers.delete(watcher);
  }

  watched(setup: Setup): NodeOutput[] | undefined {
    if (this.watchers.size === 0) return undefined;
    for (const watcher of this.watchers.keys()) this.watchers.set(watcher, watcher.outlet(setup));
    return [...this.watchers.values()].filter((outlet) => outlet !== undefined);
  }

  landed({ last, reports }: EpochInFlight): void {
    const { seen } = this;
    if (last <= seen) return;
    this.seen = last;
    for (const [watcher, outlet] of this.watchers) {
      const tapped = reports
        .flatMap((report) => report.tapped ?? [])
        .filter(({ node, output }) => node === outlet?.node && output === outlet.output);
      if (tapped.length === 0) continue;
      try {
        const all = Batch.merge(tapped.flatMap(({ batch }) => (batch ? [Batch.unpack(batch)] : [])));
        const missed = tapped.reduce((sum, { emitted }) => sum + emitted, 0) - all.length;
        let repeats = 0;
        while (repeats < all.length && all.seq(repeats) <= seen) repeats++;
        if (repeats < all.length || missed > 0) watcher.listener(all.slice(repeats, all.length), missed);
      } catch (error) {
        this.failed(error);
      }
    }
  }
}

/** Checks what someone asks to look at, the same on one machine and in a cluster. */

export function tapWatcher(
  plan: Plan,
  target: string,
  listener: (records: TappedRecord[], missed: number) => void,
): Watcher {
  const [name, ...rest] = target.split('.');
  const output = rest.join('.');
  // Readers of a source see the output of its last step.
  const nodes = Object.fromEntries([...topologyOf(plan).values()].map((node) => [node.name, node]));
  const { sideOutputs, kind } = named('node', name, nodes);
  if (output !== MAIN_OUTPUT && !sideOutputs.includes(output)) {
    const hint =
      kind === 'service'
        ? `What it diverts there is among the dead letters, with the reason "${output}".`
        : 'Only services have side outputs.';
    throw new ContraflowError('NOT_FOUND', { message: `nothing reads ${target}`, hint });
  }
  return {
    outlet({ topology }) {
      const node = [...topology.values()].findLast((candidate) => candidate.name === name);
      return node && { node: node.id, output };
    },
    listener(batch, missed) {
      const records = batch.values.map((value, row) => ({ id: batch.id(row), time: batch.time(row), value }));
      listener(records, missed);
    },
  };
}

/** Gives its id. */
export function keyedService(plan: Plan, service: string): number {
  if (named('service', service, plan.deployments).keyed) return plan.ids[service];
  throw new ContraflowError('BAD_REQUEST', `the service "${service}" has no key, so it keeps no state`);
}

export function stateFound(state: KeyState): KeyState {
  if (Object.keys(state.states).length > 0) return state;
  throw new ContraflowError('NOT_FOUND', `the service "${state.service}" keeps no state for the key "${state.key}"`);
}

/** Retried or not. `number` is as it was typed. */
export async function oneLetter(letters: LetterInspection, number: string): Promise<StoredDeadLetter> {
  const filter = { numbers: [Number(number)], includeRetried: true };
  const found = /^\d+$/.test(number) ? await letters.deadLetters(filter) : undefined;
  if (!found?.letters.length) throw new ContraflowError('NOT_FOUND', `no dead letter has the number ${number}`);
  return found.letters[0];
}
