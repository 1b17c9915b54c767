import { BROADCAST_GROUP, KEY_GROUPS } from '../../base/key-groups.js';
import type { StateStore } from '../../storage/contracts.js';
import type { TableStore } from '../../storage/table-store.js';
import { bundlesOf, isBackfilled, type Plan, tablesOf } from '../../workflow/plan.js';
import { type Topology, type TopologyNode, tableOf } from '../../workflow/topology.js';
import type { LongTurn, Skip, TrackerReading } from '../engine/turn-tracker.js';
import type { Bundle } from '../modules/bundle.js';
import type { EpochEvent } from './exchange.js';
import type { TableRows } from './pools.js';
import { type Assignment, ownerOfGroup } from './routing.js';
import type { Remote } from './sequencer.js';
import { TableFeed, type VersionRanges } from './table-feed.js';
import type { Installation, Worker } from './worker.js';

/** A plan, and where it runs. */
export interface Setup {
  plan: Plan;
  /** The trunk, or a branch's id. Left out: the whole plan. */
  part?: number;
  topology: Topology;
  assignment: Assignment;
}

/** The services that read tables. */
export function tableReaders({ plan, topology }: Setup): TopologyNode[] {
  return plan.tableIds
    ? [...topology.values()].filter(({ kind, name }) => kind === 'service' && plan.spec.services[name].tables)
    : [];
}

export function workersOfReaders(setup: Setup): number[] {
  return [...new Set(tableReaders(setup).flatMap(({ id }) => setup.assignment.pools[id].replicas))].sort(
    (a, b) => a - b,
  );
}

type Position = Pick<Installation, 'times' | 'nextEpoch'>;

export interface Death {
  error: Error;
  /** What its turn tracker last said. */
  reading?: TrackerReading;
  /** The watchdog ended it, for the time or the memory that it took. `stack` says where it was. */
  stalled?: 'time' | 'memory';
  stack?: string;
}

export interface WorkerListener {
  event(event: EpochEvent): void;
  /** It ended without being told to. */
  died(death: Death): void;
}

export type RemoteWorker = Remote<Worker> & {
  expectWork?(busy: boolean): void;
  longTurn?(): LongTurn | undefined;
  stop(): Promise<void>;
};

/** Starts the worker of a partition, with an exchange to those that it started before and that still run. */
export type StartWorker = (partition: number, listener: WorkerListener) => RemoteWorker;

interface Member {
  thread: RemoteWorker;
  bundles: Set<string>;
  tables: TableFeed;
}

export interface WorkerGroupOptions {
  state: StateStore;
  /** Left out: every table is empty. */
  tables?: TableStore;
  bundle(hash: string): Promise<Bundle>;
  listener: WorkerListener;
  startWorker: StartWorker;
  skipsFor?(plan: Plan): Skip[];
}

/** A workflow's workers on one machine: it starts them, and moves plans and state onto them. */
export class WorkerGroup {
  private readonly members = new Map<number, Member>();
  private restoring: { setup: Setup; states: Promise<TableRows[][]> } | undefined;
  private collecting: Promise<unknown> | undefined;
  private stopped = false;
  private giveUpCollecting: (() => void) | undefined;

  constructor(private readonly options: WorkerGroupOptions) {}

  thread(worker: number): RemoteWorker {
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

  /** No epoch may be in flight. With no `before`, state comes from the checkpoint. */
  async install(before: Setup | undefined, after: Setup, position: Position): Promise<void> {
    const { workers } = after.assignment;
    const states = await (this.restoring?.setup === after ? this.restoring.states : this.gatherAll(before, after));
    this.restoring = undefined;
    await Promise.all(workers.map((worker, index) => this.installOn(worker, after, position, states[index])));
    for (const [worker, { thread }] of this.members) {
      if (workers.includes(worker)) continue;
      await this.collecting;
      this.members.delete(worker);
      void thread.stop();
    }
  }

  /** Brings in the workers that `after` adds, under the epochs in flight. They hold no state and no queue. */
  async extend(before: Setup, after: Setup, position: Position): Promise<void> {
    const added = after.assignment.workers.filter((worker) => !before.assignment.workers.includes(worker));
    await Promise.all(added.map((worker) => this.installOn(worker, after, position, [])));
    for (const worker of before.assignment.workers) this.thread(worker).tell('resize', [after.assignment]);
  }

  /** Gives nothing to wait for if they have these versions. Every worker must, since any may be handed a chunk. */
  provideTables(setup: Setup, needed: VersionRanges): Promise<unknown> | undefined {
    const { tables: store } = this.options;
    const feeds = workersOfReaders(setup).map((worker) => (this.members.get(worker) as Member).tables);
    if (!store || feeds.every((feed) => feed.has(needed))) return undefined;
    return Promise.all(feeds.map((feed) => feed.provide(store, needed)));
  }

  /** The rest of a checkpoint's rows, a few between the workers' epochs. Undefined if a worker is lost first. */
  collectChanges(mostKeys: number): Promise<TableRows[] | undefined> {
    const collect = async ({ thread }: Member): Promise<TableRows[]> => {
      const changes: TableRows[] = [];
      for (;;) {
        const more = await thread.call('moreChanges', [mostKeys]);
        if (!more) return changes;
        changes.push(more);
      }
    };
    const all = Promise.all([...this.members.values()].map(collect)).then((changes) => changes.flat());
    const collecting = new Promise<TableRows[] | undefined>((resolve) => {
      this.giveUpCollecting = () => resolve(undefined);
      all.then(resolve, this.giveUpCollecting);
    });
    this.collecting = collecting.then(() => {});
    return collecting;
  }

  /** Tells their watches whether an epoch is in flight. */
  expectWork(busy: boolean): void {
    for (const { thread } of this.members.values()) thread.expectWork?.(busy);
  }

  longTurns(): LongTurn[] {
    return [...this.members.values()].flatMap(({ thread }) => thread.longTurn?.() ?? []);
  }

  hurry(replaced: string[] | undefined): void {
    for (const { thread } of this.members.values()) thread.tell('hurry', [replaced]);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    this.giveUpCollecting?.();
    await Promise.all([...this.members.values()].map(({ thread }) => thread.stop()));
  }

  private start(worker: number): Member {
    if (this.stopped) throw new Error('The workers are stopped');
    const thread = this.options.startWorker(worker, this.options.listener);
    const member = {
      thread,
      bundles: new Set<string>(),
      tables: new TableFeed((...change) => thread.call('addTableVersions', change)),
    };
    this.members.set(worker, member);
    return member;
  }

  private async installOn(worker: number, setup: Setup, position: Position, state: TableRows[]): Promise<void> {
    const { plan, part, assignment } = setup;
    const member = this.members.get(worker) as Member;
    member.bundles = new Set(bundlesOf(plan));
    member.tables.keepOnly(tablesOf(plan).map(({ id }) => id));
    const buffers = state.map(({ rows }) => rows.buffer as ArrayBuffer);
    member.thread.tell('setSkips', [this.options.skipsFor?.(plan) ?? []]);
    await member.thread.call('install', [{ plan, part, assignment, ...position, state }], buffers);
  }

  private gatherAll(before: Setup | undefined, after: Setup): Promise<TableRows[][]> {
    return Promise.all(after.assignment.workers.map((worker) => this.gather(worker, before, after)));
  }

  /** The state that the worker is to own and does not yet hold. */
  private gather(worker: number, before: Setup | undefined, after: Setup): Promise<TableRows[]> {
    const parts: Promise<TableRows>[] = [];
    for (const node of after.topology.values()) {
      const pool = after.assignment.pools[node.id];
      if (!node.keyed || !pool.partitions.includes(worker)) continue;
      const table = tableOf(after.plan, node);
      const owned = Array.from({ length: KEY_GROUPS }, (_, group) => group).filter(
        (group) => ownerOfGroup(pool, group) === worker,
      );
      const take = (rows: Promise<Uint8Array>): void => void parts.push(rows.then((rows) => ({ table, rows })));
      // A node that another part had until now comes by way of that part's checkpoint.
      const isHandedOver = before && !before.topology.has(node.id) && before.plan.ids[node.name] === node.id;
      if (!before || isHandedOver || (isBackfilled(table) && before.plan.deployments[node.name]?.table !== table)) {
        take(this.options.state.rows(table, [...owned, BROADCAST_GROUP]));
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
