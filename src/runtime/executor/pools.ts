import { messageOf } from '../../base/errors.js';
import { groupOf } from '../../base/key-groups.js';
import type { Plan } from '../../workflow/plan.js';
import { isPooled, type Topology, type TopologyNode, tableOf } from '../../workflow/topology.js';
import { KeyedState } from '../engine/keyed-state.js';
import type { Program } from '../engine/program.js';
import { tracker } from '../engine/turn-tracker.js';
import { type Assignment, ownerOfGroup } from './assignment.js';
import type { PoolMessage } from './exchange.js';
import { LocalPool, type PoolContext } from './local-pool.js';
import { type ProgramFactory, programIdentity, upstreamIdentity } from './programs.js';
import { Recorder } from './recorder.js';

export interface TableRows {
  table: number;
  rows: Uint8Array;
}

interface Entry {
  node: TopologyNode;
  identity: string;
  /** Each is made when first needed: a worker loads only the modules that it runs or routes to. */
  program?: Program;
  local?: LocalPool;
}

/** What a partition carries from one plan to the next: state by table, and the pipelines of unchanged services. */
export class Pools {
  private plan!: Plan;
  private pools: Assignment['pools'] = {};
  private entries = new Map<number, Entry>();
  private tables = new Map<number, KeyedState>();
  private readonly recorders = new WeakMap<KeyedState, Recorder>();

  constructor(
    private readonly context: PoolContext,
    private readonly programOf: ProgramFactory,
  ) {}

  /** A node that `pools` leaves out runs elsewhere. New code takes the state of the old by reference. */
  install(plan: Plan, topology: Topology, pools: Assignment['pools'], state: TableRows[]): void {
    const { entries, tables } = this;
    this.plan = plan;
    this.pools = pools;
    this.entries = new Map();
    this.tables = new Map();
    for (const node of [...topology.values()].filter(isPooled)) {
      const { replicas = [], partitions = [] } = pools[node.id] ?? {};
      const hosted = [...replicas, ...partitions].includes(this.context.partition);
      const identity = programIdentity(plan, node);
      const old = entries.get(node.id);
      const kept = old?.identity === identity ? old : undefined;
      this.entries.set(node.id, { node, identity, program: kept?.program, local: hosted ? kept?.local : undefined });
      if (kept?.program) kept.program.keeps = keptStates(plan, node);
      if (!hosted || !node.keyed) continue;
      const table = tables.get(tableOf(plan, node)) ?? new KeyedState();
      this.tables.set(tableOf(plan, node), table);
      if (node.kind !== 'service') continue;
      const recorder = this.recorders.get(table) ?? new Recorder(table);
      this.recorders.set(table, recorder);
      recorder.place(partitions.length, upstreamIdentity(plan, topology, node), identity);
    }
    for (const [id, { local }] of entries) if (local !== this.entries.get(id)?.local) local?.runner.dispose();
    for (const { table, rows } of state) tracker.storing(() => this.tables.get(table)?.load(rows));
    for (const [id, { node, local }] of this.entries) local?.place(node, pools[id]);
  }

  resize(pools: Assignment['pools']): void {
    this.pools = pools;
    for (const [id, { node, local }] of this.entries) if (!node.keyed) local?.place(node, pools[id]);
  }

  dispose(): void {
    for (const { local } of this.entries.values()) local?.runner.dispose();
  }

  of(id: number): LocalPool {
    const entry = this.entries.get(id) as Entry;
    if (!entry.local) {
      const state = this.tables.get(tableOf(this.plan, entry.node));
      const recorder = state && this.recorders.get(state);
      entry.local = new LocalPool(this.context, entry.node, this.pools[id], this.program(id), state, recorder);
      entry.local.place(entry.node, this.pools[id]);
    }
    return entry.local;
  }

  program(id: number): Program {
    const entry = this.entries.get(id) as Entry;
    entry.program ??= Object.assign(this.programOf(this.plan, entry.node), {
      keeps: keptStates(this.plan, entry.node),
    });
    return entry.program;
  }

  table(table: number): KeyedState | undefined {
    return this.tables.get(table);
  }

  /** The node's state, if this partition owns the key. */
  stateOf(id: number, key: string): KeyedState | undefined {
    const [pool, entry] = [this.pools[id], this.entries.get(id)];
    const owns = pool?.groups && ownerOfGroup(pool, groupOf(key)) === this.context.partition;
    return owns && entry ? this.tables.get(tableOf(this.plan, entry.node)) : undefined;
  }

  /** Undefined unless a part of that service's state is here. */
  recorder(table: number): Recorder | undefined {
    const state = this.tables.get(table);
    return state && this.recorders.get(state);
  }

  blame(error: unknown, node?: number): boolean {
    for (const [id, { local }] of this.entries) {
      const place = local?.runner.program.locate(error);
      if (!local || (!place && id !== node)) continue;
      local.onUntracked({ problem: `uncaught: ${messageOf(error)}`, uncaught: { place } });
      return true;
    }
    return false;
  }

  receive(sender: number, message: PoolMessage): void {
    // An untracked value can outlive its service.
    if (message.type === 'untracked') this.entries.get(message.node)?.local?.receive(sender, message);
    else this.of(message.node).receive(sender, message);
  }
}

function keptStates({ deployments }: Plan, { kind, name }: TopologyNode): string[] {
  return (kind === 'service' && deployments[name].keeps) || [];
}
