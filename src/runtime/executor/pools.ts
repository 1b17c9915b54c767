import { messageOf } from '../../base/errors.js';
import type { Plan } from '../../workflow/plan.js';
import { isPooled, type Topology, type TopologyNode, tableOf } from '../../workflow/topology.js';
import { KeyedState } from '../engine/keyed-state.js';
import type { Program } from '../engine/program.js';
import { tracker } from '../engine/turn-tracker.js';
import type { Assignment } from './assignment.js';
import type { Installation, ToPeer } from './exchange.js';
import { LocalPool, type PoolContext } from './local-pool.js';
import { type ProgramFactory, programIdentity, upstreamIdentity } from './programs.js';
import { Recorder } from './recorder.js';

interface Entry {
  node: TopologyNode;
  identity: string;
  /** Each is made when first needed: a worker loads only the modules that it runs or routes to. */
  program?: Program;
  share?: LocalPool;
}

/** What a worker carries from one plan to the next: state by table, and the pipelines of unchanged services. */
export class Pools {
  private plan!: Plan;
  private assignment!: Assignment;
  private entries = new Map<number, Entry>();
  private tables = new Map<number, KeyedState>();
  private readonly recorders = new WeakMap<KeyedState, Recorder>();

  constructor(
    private readonly context: PoolContext,
    private readonly programOf: ProgramFactory,
  ) {}

  install(plan: Plan, topology: Topology, assignment: Assignment, state: Installation['state']): void {
    const { entries, tables } = this;
    this.plan = plan;
    this.assignment = assignment;
    this.entries = new Map();
    this.tables = new Map();
    for (const node of [...topology.values()].filter(isPooled)) {
      const { replicas, partitions } = assignment.pools[node.id];
      const hosted = [...replicas, ...partitions].includes(this.context.worker);
      const identity = programIdentity(plan, node);
      const old = entries.get(node.id);
      const kept = old?.identity === identity ? old : undefined;
      this.entries.set(node.id, { node, identity, program: kept?.program, share: hosted ? kept?.share : undefined });
      if (kept?.program) kept.program.keeps = keptStates(plan, node);
      const table = tableOf(plan, node);
      if (hosted && node.keyed) this.tables.set(table, tables.get(table) ?? new KeyedState());
    }
    for (const { node, identity } of this.entries.values()) {
      const state = node.kind === 'service' && node.keyed && this.tables.get(tableOf(plan, node));
      if (!state) continue;
      const recorder = this.recorders.get(state) ?? new Recorder(state);
      this.recorders.set(state, recorder);
      recorder.place(assignment.pools[node.id].partitions.length, upstreamIdentity(plan, topology, node), identity);
    }
    for (const [id, { share }] of entries) if (share !== this.entries.get(id)?.share) share?.runner.dispose();
    for (const { table, rows } of state) tracker.storing(() => this.tables.get(table)?.load(rows));
    for (const [id, { node, share }] of this.entries) share?.place(node, assignment.pools[id]);
  }

  resize(assignment: Assignment): void {
    this.assignment = assignment;
    for (const [id, { node, share }] of this.entries) if (!node.keyed) share?.place(node, assignment.pools[id]);
  }

  table(table: number): KeyedState | undefined {
    return this.tables.get(table);
  }

  /** Undefined unless a part of that service's state is here. */
  recorder(table: number): Recorder | undefined {
    const state = this.tables.get(table);
    return state && this.recorders.get(state);
  }

  program(id: number): Program {
    const entry = this.entries.get(id) as Entry;
    entry.program ??= Object.assign(this.programOf(this.plan, entry.node), {
      keeps: keptStates(this.plan, entry.node),
    });
    return entry.program;
  }

  of(id: number): LocalPool {
    const entry = this.entries.get(id) as Entry;
    if (!entry.share) {
      const pool = this.assignment.pools[id];
      const state = this.tables.get(tableOf(this.plan, entry.node));
      const recorder = state && this.recorders.get(state);
      entry.share = new LocalPool(this.context, entry.node, pool, this.program(id), state, recorder);
      entry.share.place(entry.node, pool);
    }
    return entry.share;
  }

  /** Makes an uncaught error a dead letter of the service whose code is on its stack, or else of the given node. */
  blame(error: unknown, node?: number): boolean {
    for (const [id, { share }] of this.entries) {
      const place = share?.runner.program.locate(error);
      if (!share || (!place && id !== node)) continue;
      share.onUntracked({ problem: `uncaught: ${messageOf(error)}`, uncaught: { place } });
      return true;
    }
    return false;
  }

  fromPeer(worker: number, message: Exclude<ToPeer, { type: 'batch' }>): void {
    // A untracked can outlive its service.
    if (message.type === 'untracked') this.entries.get(message.node)?.share?.fromPeer(worker, message);
    else this.of(message.node).fromPeer(worker, message);
  }
}

function keptStates({ deployments }: Plan, { kind, name }: TopologyNode): string[] {
  return (kind === 'service' && deployments[name].keeps) || [];
}
