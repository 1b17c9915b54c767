/**
 * What one worker holds: code, keyed state and the executor of the present plan. It knows nothing of threads. Its
 * public methods are the calls that the main thread makes.
 */

import type { Codecs } from '../../formats/codec.js';
import type { TableChange } from '../../storage/table-store.js';
import { bundlesOf, type Plan, tablesOf } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import type { PackedBatch } from '../engine/batch.js';
import { Decoders } from '../engine/decode.js';
import { type Delay, urgency } from '../engine/patience.js';
import { HeldTables } from '../engine/tables.js';
import { type Skip, tracker } from '../engine/turn-tracker.js';
import type { Bundle } from '../modules/bundle.js';
import { ModuleCache } from '../modules/module-cache.js';
import type { KeyView } from '../public/key-state.js';
import type { NodeTimes } from '../time/node-time.js';
import type { EpochHeader, Exchange, ExecutorCalls, PeerMessage } from './exchange.js';
import { type Dataflow, Executor } from './executor.js';
import { readKey } from './key-view.js';
import { Pools, programOf, type TableRows } from './pools.js';
import { Probe } from './probe.js';
import { copyState, type Recorder, type Recording, type StateCopy } from './recorder.js';
import type { Assignment } from './routing.js';
import { Router } from './routing.js';

export interface Installation {
  plan: Plan;
  /** The trunk, or a branch's id. Left out: the whole plan. */
  part?: number;
  assignment: Assignment;
  times: NodeTimes;
  nextEpoch: number;
  /** State that this worker takes over. */
  state: TableRows[];
}

export class Worker implements ExecutorCalls {
  dataflow!: Dataflow;
  executor!: Executor;
  readonly pools: Pools;
  /** In a cluster, each task on the worker has keyed pools of its own. */
  private readonly allPools = new Set<Pools>();
  private readonly probe = new Probe();
  private readonly tables = new HeldTables();

  constructor(
    private readonly partition: number,
    private readonly exchange: Exchange,
    private readonly codecs: Codecs,
    private readonly modules = new ModuleCache(),
  ) {
    this.pools = this.openPools(partition);
  }

  addBundles(bundles: Record<string, Bundle>): void {
    this.modules.add(bundles);
  }

  addTableVersions(id: string, oldest: number, changes: TableChange[]): void {
    tracker.storing(() => this.tables.add(id, oldest, changes));
  }

  /** A swap takes effect here. No epoch may be in flight, and `nextEpoch` is the first under the new plan. */
  install({ plan, part, assignment, times, nextEpoch, state }: Installation): void {
    const { partition, exchange, pools } = this;
    this.takePlan({ plan, part, assignment }, assignment.pools, state);
    this.executor = new Executor(this.dataflow, {
      partition,
      exchange,
      nextEpoch,
      times,
      poolOf: (node) => pools.of(node.id),
    });
  }

  /** `pools` are those of the worker's own partition. */
  takePlan(
    { plan, part, assignment }: Pick<Installation, 'plan' | 'part' | 'assignment'>,
    pools: Assignment['pools'],
    state: TableRows[] = [],
  ): void {
    const { codecs, probe } = this;
    const topology = topologyOf(plan, part);
    this.pools.install(plan, topology, pools, state);
    this.modules.keepOnly(bundlesOf(plan));
    this.tables.keepOnly(tablesOf(plan).map(({ id }) => id));
    probe.keepOnly(topology);
    const router = new Router(assignment, (node) => this.pools.program(node));
    const encoders = new Map(
      Object.entries(plan.spec.sinks).map(([name, sink]) => [plan.ids[name], codecs.encoder(sink)]),
    );
    this.dataflow = { plan, topology, assignment, router, decoders: new Decoders(plan, codecs), encoders, probe };
  }

  /** Resizes stateless pools under the epochs in flight. */
  resize(assignment: Assignment): void {
    this.dataflow.assignment = assignment;
    this.pools.resize(assignment.pools);
  }

  /** Gives up the rows of these key groups, for another worker to take over. */
  release(table: number, groups: number[]): Uint8Array {
    return tracker.storing(() => this.pools.table(table)?.release(groups) ?? new Uint8Array(0));
  }

  moreChanges(mostKeys: number): TableRows | undefined {
    return tracker.storing(() => this.pools.moreChanges(mostKeys));
  }

  begin(header: EpochHeader): void {
    this.executor.begin(header);
  }

  admit(epoch: number, refused: string[]): void {
    this.executor.admit(epoch, refused);
  }

  tick(epoch: number, times: NodeTimes): void {
    this.executor.tick(epoch, times);
  }

  receive(sender: number, message: PeerMessage): void {
    if (message.type === 'batch') this.executor.receive(message);
    else this.pools.receive(sender, message);
  }

  setSkips(skips: Skip[]): void {
    tracker.skips = skips;
  }

  /** Names the services that a waiting change replaces or removes. With no list, no change is waiting. */
  hurry(replaced: string[] | undefined): void {
    urgency.replaced = replaced;
  }

  /** What the services here have been waiting for. */
  delays(): Delay[] {
    return [...this.allPools].flatMap((pools) => pools.delays());
  }

  recent(node: number, output: string): PackedBatch | undefined {
    return this.probe.recent(node, output);
  }

  copyState(table: number, keys: string[], others: number): StateCopy[] {
    return this.recorders(table).map((recorder) => copyState(recorder, keys, others));
  }

  recordings(table: number): Recording[] {
    return this.recorders(table).flatMap((recorder) => recorder.recordings());
  }

  /** Undefined unless this worker owns the key. */
  readKey(node: number, key: string): KeyView | undefined {
    const state = [...this.allPools].map((pools) => pools.stateOf(node, key)).find(Boolean);
    return state && readKey(state, this.pools.program(node), key);
  }

  /** Makes an uncaught error a dead letter of the service whose code is on its stack, or else of the given node. */
  blame(error: unknown, node?: number): boolean {
    return [...this.allPools].reverse().some((pools) => pools.blame(error, node));
  }

  openPools(partition: number): Pools {
    const { exchange, modules, codecs } = this;
    const pools = new Pools({ partition, exchange }, (plan, node) =>
      programOf(plan, node, (hash) => modules.get(hash), codecs, this.tables),
    );
    this.allPools.add(pools);
    return pools;
  }

  closePools(pools: Pools): void {
    pools.dispose();
    this.allPools.delete(pools);
  }

  private recorders(table: number): Recorder[] {
    return [...this.allPools].flatMap((pools) => pools.recorder(table) ?? []);
  }
}
