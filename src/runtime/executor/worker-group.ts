import { MessageChannel } from 'node:worker_threads';
import { BROADCAST_GROUP, KEY_GROUPS } from '../../base/key-groups.js';
import { bundlesOf, type Plan } from '../../workflow/plan.js';
import { type Topology, tableOf } from '../../workflow/topology.js';
import type { Skip } from '../engine/turn-tracker.js';
import type { Bundle } from '../modules/bundle.js';
import type { WorkerLimits } from '../workers/stall-watch.js';
import { type ThreadListener, WorkerThread } from '../workers/worker-thread.js';
import { type Assignment, ownerOfGroup } from './assignment.js';
import type { EpochStore } from './epoch-store.js';
import type { Installation } from './exchange.js';

/** A plan, and where it runs. */
export interface Setup {
  plan: Plan;
  topology: Topology;
  assignment: Assignment;
}

type Position = Pick<Installation, 'times' | 'nextEpoch'>;

interface Member {
  thread: WorkerThread;
  bundles: Set<string>;
}

export interface WorkerGroupOptions {
  store: EpochStore;
  bundle(hash: string): Promise<Bundle>;
  listener: ThreadListener;
  limits: Partial<WorkerLimits>;
  skipsFor(plan: Plan): Skip[];
}

/** A workflow's worker threads: it starts and links them, and moves plans and state onto them. */
export class WorkerGroup {
  private readonly members = new Map<number, Member>();
  private restoring: { setup: Setup; states: Promise<Installation['state'][]> } | undefined;
  private stopped = false;

  constructor(private readonly options: WorkerGroupOptions) {}

  thread(worker: number): WorkerThread {
    return (this.members.get(worker) as Member).thread;
  }

  /** The slow part of a change, done while the old plan still runs. */
  async prepare({ plan, assignment }: Setup): Promise<void> {
    await Promise.all(
      assignment.workers.map(async (worker) => {
        const member = this.members.get(worker) ?? this.start(worker);
        const missing = bundlesOf(plan).filter((hash) => !member.bundles.has(hash));
        // With nothing to send, a worker that is busy with a slow record is not waited for.
        if (missing.length === 0 && member.bundles.size > 0) return;
        const bundles = await Promise.all(missing.map(async (hash) => [hash, await this.options.bundle(hash)]));
        await member.thread.call('addBundles', [Object.fromEntries(bundles)]);
        for (const hash of missing) member.bundles.add(hash);
      }),
    );
  }

  /** Begins to read the checkpoint for the first `install`, so that the threads can start meanwhile. */
  restore(setup: Setup): void {
    this.restoring = { setup, states: this.gatherAll(undefined, setup) };
    // The failure reaches `install`, unless the threads fail first.
    this.restoring.states.catch(() => {});
  }

  /** No epoch may be in sequencer. With no `before`, state comes from the checkpoint. */
  async install(before: Setup | undefined, after: Setup, position: Position): Promise<void> {
    const { workers } = after.assignment;
    const states = await (this.restoring?.setup === after ? this.restoring.states : this.gatherAll(before, after));
    this.restoring = undefined;
    await Promise.all(workers.map((worker, index) => this.installOn(worker, after, position, states[index])));
    for (const [worker, { thread }] of this.members) {
      if (workers.includes(worker)) continue;
      this.members.delete(worker);
      void thread.stop();
    }
  }

  /** Brings in the workers that `after` adds, under the epochs in sequencer. They hold no state and no queue. */
  async extend(before: Setup, after: Setup, position: Position): Promise<void> {
    const added = after.assignment.workers.filter((worker) => !before.assignment.workers.includes(worker));
    await Promise.all(added.map((worker) => this.installOn(worker, after, position, [])));
    for (const worker of before.assignment.workers) this.thread(worker).tell('resize', [after.assignment]);
  }

  hurry(replaced: string[] | undefined): void {
    for (const { thread } of this.members.values()) thread.tell('hurry', [replaced]);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await Promise.all([...this.members.values()].map(({ thread }) => thread.stop()));
  }

  private start(worker: number): Member {
    if (this.stopped) throw new Error('The workers are stopped');
    const member = {
      thread: new WorkerThread(worker, this.options.listener, this.options.limits),
      bundles: new Set<string>(),
    };
    for (const [other, { thread }] of this.members) {
      const { port1, port2 } = new MessageChannel();
      thread.tell('connect', [worker, port1], [port1]);
      member.thread.tell('connect', [other, port2], [port2]);
    }
    this.members.set(worker, member);
    return member;
  }

  private async installOn(
    worker: number,
    setup: Setup,
    position: Position,
    state: Installation['state'],
  ): Promise<void> {
    const { plan, assignment } = setup;
    const member = this.members.get(worker) as Member;
    member.bundles = new Set(bundlesOf(plan));
    const buffers = state.map(({ rows }) => rows.buffer as ArrayBuffer);
    member.thread.tell('setSkips', [this.options.skipsFor(plan)]);
    await member.thread.call('install', [{ plan, assignment, ...position, state }], buffers);
  }

  private gatherAll(before: Setup | undefined, after: Setup): Promise<Installation['state'][]> {
    return Promise.all(after.assignment.workers.map((worker) => this.gather(worker, before, after)));
  }

  /** The state that the worker is to own and does not yet hold. */
  private gather(worker: number, before: Setup | undefined, after: Setup): Promise<Installation['state']> {
    const parts: Promise<{ table: number; rows: Uint8Array }>[] = [];
    for (const node of after.topology.values()) {
      const pool = after.assignment.pools[node.id];
      if (!node.keyed || !pool.partitions.includes(worker)) continue;
      const table = tableOf(after.plan, node);
      const owned = Array.from({ length: KEY_GROUPS }, (_, group) => group).filter(
        (group) => ownerOfGroup(pool, group) === worker,
      );
      const take = (rows: Promise<Uint8Array>): void => void parts.push(rows.then((rows) => ({ table, rows })));
      if (!before) {
        take(this.options.store.stateRows(table, [...owned, BROADCAST_GROUP]));
        continue;
      }
      const old = before.topology.get(node.id);
      if (!old?.keyed || tableOf(before.plan, old) !== table) continue;
      const oldPool = before.assignment.pools[node.id];
      for (const holder of oldPool.partitions.filter((other) => other !== worker)) {
        const groups = owned.filter((group) => ownerOfGroup(oldPool, group) === holder);
        if (!oldPool.partitions.includes(worker) && holder === ownerOfGroup(oldPool, 0)) groups.push(BROADCAST_GROUP);
        if (groups.length > 0) take(this.thread(holder).call('release', [table, groups]));
      }
    }
    return Promise.all(parts);
  }
}
