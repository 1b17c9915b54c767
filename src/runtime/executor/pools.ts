import { messageOf } from '../../base/errors.js';
import { groupOf } from '../../base/key-groups.js';
import { DEFAULT_MAX_KEYS } from '../../base/limits.js';
import type { Codecs } from '../../formats/codec.js';
import { keyedProcess } from '../../operators/keyed-process.js';
import { defineService, type ServiceDefinition } from '../../operators/service.js';
import { fieldReader } from '../../workflow/field-reader.js';
import type { MigrationStep, Plan } from '../../workflow/plan.js';
import {
  isPooled,
  type Topology,
  type TopologyNode,
  tableOf,
  topologyOf,
  withAncestors,
} from '../../workflow/topology.js';
import { KeyedState } from '../engine/keyed-state.js';
import type { Delay } from '../engine/patience.js';
import { type LoadedMigration, type LoadedModule, Program } from '../engine/program.js';
import { type HeldTables, ServiceTables } from '../engine/tables.js';
import { tracker } from '../engine/turn-tracker.js';
import type { PoolMessage } from './exchange.js';
import { LocalPool, type PoolContext } from './local-pool.js';
import { Recorder } from './recorder.js';
import { type Assignment, ownerOfGroup } from './routing.js';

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
  /** States that a plan has dropped while a checkpoint still lacked their rows. */
  private dropped: [table: number, state: KeyedState][] = [];
  private readonly recorders = new WeakMap<KeyedState, Recorder>();

  constructor(
    private readonly context: PoolContext,
    private readonly programOf: ProgramFactory,
  ) {}

  /** A node that `pools` leaves out runs elsewhere. New code takes the state of the old by reference. */
  install(plan: Plan, topology: Topology, pools: Assignment['pools'], state: TableRows[]): void {
    const { entries, tables } = this;
    const whole = plan.branches ? topologyOf(plan) : topology;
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
      recorder.place(partitions.length, upstreamIdentity(plan, whole, whole.get(node.id) as TopologyNode), identity);
    }
    this.dropped.push(...[...tables].filter(([table, state]) => state.owesChanges && !this.tables.has(table)));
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

  /** Undefined once the last checkpoint has all of its rows. */
  moreChanges(mostKeys: number): TableRows | undefined {
    this.dropped = this.dropped.filter(([, state]) => state.owesChanges);
    const found = [...this.dropped, ...this.tables].find(([, state]) => state.owesChanges);
    return found && { table: found[0], rows: found[1].moreChanges(mostKeys) };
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

  delays(): Delay[] {
    return [...this.entries.values()].flatMap(({ program }) => program?.patience.delay ?? []);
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

/** Gives the module of a bundle, by hash. */
export type ModuleLookup = (hash: string) => LoadedModule;

/** Equal for two plans if the node's running pipelines can be kept from one to the other. */
export function programIdentity(plan: Plan, { kind, name }: TopologyNode): string {
  if (kind !== 'service') return JSON.stringify(plan.spec.sources[name]);
  return JSON.stringify([plan.deployments[name].codeRevision, plan.spec.services[name].maxKeys]);
}

/** Equal for two plans if the node gets the same records under both. */
export function upstreamIdentity(plan: Plan, topology: Topology, { inputs }: TopologyNode): string {
  const parents = inputs.map(({ from }) => topology.get(from) as TopologyNode);
  const upstream = withAncestors(topology, parents);
  return JSON.stringify([inputs, upstream.map((node) => [programIdentity(plan, node), node.inputs])]);
}

export type ProgramFactory = (plan: Plan, node: TopologyNode) => Program;

export function programOf(
  plan: Plan,
  { kind, name }: TopologyNode,
  modules: ModuleLookup,
  codecs: Codecs,
  held: HeldTables,
): Program {
  if (kind === 'service') {
    const { bundle, migrations, renames } = plan.deployments[name];
    const { params, tables, maxKeys = DEFAULT_MAX_KEYS } = plan.spec.services[name];
    const program = new Program(name, modules(bundle), params, loadMigrations(migrations, modules), maxKeys);
    return Object.assign(program, { renames, tables: new ServiceTables(tables, held) });
  }
  const source = plan.spec.sources[name];
  const definition = kind === 'assemble' ? codecs.assembler(source) : dedupeStep(source.dedupe ?? [], source.dedupeFor);
  return new Program(name, { definition, locate: () => undefined }, {});
}

export function loadMigrations(steps: MigrationStep[], modules: ModuleLookup): LoadedMigration[] {
  return steps.map(({ bundle, fromVersion, states, back, restores }) => ({
    fromVersion,
    back,
    restores,
    migrationFor: (state) =>
      states.includes(state) ? modules(bundle).definition[back ? 'revert' : 'migrate']?.[state] : undefined,
  }));
}

// A clock that leaps further than this at one tick was stopped, and the broker may be about to redeliver.
const LEAP_MS = 10_000;

/** A source's `dedupe` setting: a keyed step that passes each combination of these fields once. */
export function dedupeStep(fields: string[], rememberMs: number): ServiceDefinition {
  const readers = fields.map((field) => fieldReader(field));
  const identify = (record: unknown, index: number): unknown => {
    const value = readers[index](record);
    if (value === undefined) throw new Error(`the record has no "${fields[index]}", which the source's dedupe needs`);
    return value;
  };
  return defineService({
    key: (record) => JSON.stringify(fields.map((_, index) => identify(record, index))),
    pipeline: (records$) =>
      records$.pipe(
        keyedProcess<unknown, 'seen' | 'reprieved', unknown>('seen', {
          onRecord(record, context) {
            if (context.state) return context.skip('duplicate');
            context.state = 'seen';
            context.setTimer(Math.max(context.time, context.horizon) + rememberMs);
            context.emit(record);
          },
          onTimer(context) {
            const reprieve = context.state === 'seen' && !context.ended && context.horizon - context.time > LEAP_MS;
            context.state = reprieve ? 'reprieved' : undefined;
            if (reprieve) context.setTimer(context.horizon + rememberMs);
          },
        }),
      ),
  });
}
