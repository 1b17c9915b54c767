import { setTimeout as sleep } from 'node:timers/promises';
import type { PackedBatch } from '../engine/batch.js';
import type { Coordinator } from '../executor/coordinator.js';
import type { StateCopy } from '../executor/state-reading.js';
import type { Recording } from '../forks/recorder.js';
import { NO_WATERMARK } from '../time/node-time.js';
import type { WorkerThread } from '../workers/worker-thread.js';
import { Watchers } from './watchers.js';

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
    const { crew, setup } = this.coordinator();
    return Promise.all((setup?.assignment.workers ?? []).map((worker) => ask(crew.thread(worker))));
  }
}
