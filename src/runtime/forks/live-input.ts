/** Copies of what some edges carry, which wait on the main thread for a spare worker. What does not fit is counted. */
import type { Edge } from '../../workflow/topology.js';
import type { PackedBatch } from '../engine/batch.js';
import type { Feed } from './spare-thread.js';
import type { ForkHost } from './trial.js';

const MAX_WAITING = 10_000;

/** How long input gathers between two calls of the spare worker. */
export const ROUND_MS = 50;

export class LiveInput {
  missed = 0;
  /** Nothing more will come: the workflow has stopped, failed or finished, or this was closed. */
  ended = false;
  closed = false;
  /** Resolves once the workflow stops or fails, or this is closed. */
  readonly stopped: Promise<void>;
  private waiting = 0;
  private readonly batches = new Map<Edge, PackedBatch[]>();
  private readonly unwatch: (() => void)[];

  constructor(
    private readonly run: ForkHost,
    edges: Edge[],
  ) {
    const { probes, lifecycle } = run;
    this.unwatch = edges.map((edge) =>
      probes.watch(edge.from, edge.output, (batch, missed) => this.add(edge, batch, missed)),
    );
    this.stopped = lifecycle.until(() => this.closed).catch(() => {});
    void Promise.race([this.stopped, lifecycle.finished.catch(() => {})]).then(() => {
      this.ended = true;
    });
  }

  take(): Feed[] {
    const feeds = [...this.batches].map(([edge, batches]) => ({ edge, batches }));
    this.batches.clear();
    this.waiting = 0;
    return feeds;
  }

  close(): void {
    this.closed = true;
    this.run.lifecycle.changed.notify();
    for (const stop of this.unwatch) stop();
  }

  private add(edge: Edge, batch: PackedBatch, missed: number): void {
    const records = batch.rows.length / 2;
    this.missed += missed;
    if (this.waiting >= MAX_WAITING) this.missed += records;
    else {
      this.waiting += records;
      this.batches.set(edge, [...(this.batches.get(edge) ?? []), batch]);
    }
  }
}
