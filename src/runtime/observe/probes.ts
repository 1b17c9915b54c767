/** Looking at what a workflow's workers emit and hold, without changing what they do. */

import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { groupOf } from '../../base/key-groups.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import { named } from '../../workflow/suggest.js';
import { type Topology, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import { Batch, type PackedBatch } from '../engine/batch.js';
import { MAIN_OUTPUT } from '../engine/outcome.js';
import type { Delay } from '../engine/patience.js';
import { SOLE_KEY } from '../engine/program.js';
import type { Coordinator, EpochObserver } from '../executor/coordinator.js';
import type { NodeOutput, TappedBatch } from '../executor/exchange.js';
import type { Recording, StateCopy } from '../executor/recorder.js';
import { ownerOfGroup } from '../executor/routing.js';
import type { TappedRecord } from '../public/handles.js';
import type { KeyState, KeyView } from '../public/key-state.js';
import { Clock, type ClockState } from '../time/clock.js';
import { NO_WATERMARK, type NodeTime } from '../time/node-time.js';

const SETTLE_TRIES = 200;
const SETTLE_MS = 10;

/** What any worker can be asked. */
export type Question =
  | { call: 'recent'; args: [node: number, output: string] }
  | { call: 'copyState'; args: [table: number, keys: string[], others: number] }
  | { call: 'recordings'; args: [table: number] }
  | { call: 'delays'; args: [] }
  | { call: 'readKey'; args: [node: number, key: string] };

export interface Watcher {
  /** What it watches under this plan, if anything. */
  outputIn(topology: Topology): NodeOutput | undefined;
  listener(batch: Batch, missed: number): void;
}

/** One machine and a cluster differ only in how they reach the workers. A sink's main output is what it is given. */
export abstract class Probes {
  protected readonly watchers = new Map<Watcher, NodeOutput | undefined>();
  private readonly topologies = new WeakMap<Plan, Topology>();

  constructor(private readonly log: Logger) {}

  /** The last few hundred records of that output: a batch from each worker that has any. */
  recent(node: number, output: string): Promise<PackedBatch[]> {
    return this.ask({ call: 'recent', args: [node, output] });
  }

  /** State rows of these keys, of the broadcast state, and of up to `others` further keys. */
  async copyState(table: number, keys: string[], others: number): Promise<StateCopy[]> {
    return (await this.ask<StateCopy[]>({ call: 'copyState', args: [table, keys, others] })).flat();
  }

  /** Recent records of some of a service's keys, with the state that they met. */
  async recordings(table: number): Promise<Recording[]> {
    return (await this.ask<Recording[]>({ call: 'recordings', args: [table] })).flat();
  }

  /** The call that each service has waited for the longest, on each worker. */
  async delays(): Promise<Delay[]> {
    return (await this.ask<Delay[]>({ call: 'delays', args: [] })).flat();
  }

  /** Resolves once the records that are under way have passed the graph, or after a short wait for them. */
  abstract passed(): Promise<void>;
  /** The answer of each worker that has one. */
  protected abstract ask<T>(question: Question): Promise<T[]>;

  protected abstract readKey(service: string, key: string | undefined): Promise<KeyView>;
  protected abstract clock(): ClockState | undefined;

  /** `target` is a node's name, or `name.output`. Returns the way to stop. */
  tap(plan: Plan, target: string, listener: (records: TappedRecord[], missed: number) => void): () => void {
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
    return this.add({
      outputIn(topology) {
        const node = [...topology.values()].findLast((candidate) => candidate.name === name);
        return node && { node: node.id, output };
      },
      listener(batch, missed) {
        const records = batch.values.map((value, row) => ({ id: batch.id(row), time: batch.time(row), value }));
        listener(records, missed);
      },
    });
  }

  /** The listener gets that output in order. `missed` counts the records left out. */
  watch(node: number, output: string, listener: (batch: PackedBatch, missed: number) => void): () => void {
    return this.add({
      outputIn: () => ({ node, output }),
      listener: (batch, missed) => listener(batch.pack(), missed),
    });
  }

  async state(service: string, key?: string): Promise<KeyState> {
    const view = await this.readKey(service, key);
    if (view.completed || Object.keys(view.states).length > 0) return { service, key: key ?? SOLE_KEY, ...view };
    const which = key === undefined ? 'at the moment' : `for the key "${key}"`;
    throw new ContraflowError('NOT_FOUND', `the service "${service}" keeps no state ${which}`);
  }

  watermark(node: number): number {
    const clock = this.clock();
    return clock?.nodes[node] ?? clock?.sources[node]?.watermark ?? NO_WATERMARK;
  }

  /** The time that a service would have now, if it ran as this plan has it and had this time before. */
  timeOf(plan: Plan, node: number, before: NodeTime): NodeTime {
    const [clock, topology] = [new Clock(this.clock()), this.topologyOf(plan)];
    clock.follow(plan, topology);
    return clock.timeOfAdded(topology.get(node) as TopologyNode, before.watermark);
  }

  private topologyOf(plan: Plan): Topology {
    const topology = this.topologies.get(plan) ?? topologyOf(plan);
    this.topologies.set(plan, topology);
    return topology;
  }

  /** The outputs of which workers are to send copies. */
  watched(plan: Plan): NodeOutput[] | undefined {
    if (this.watchers.size === 0) return undefined;
    const topology = this.topologyOf(plan);
    for (const watcher of this.watchers.keys()) this.watchers.set(watcher, watcher.outputIn(topology));
    return [...this.watchers.values()].filter((output) => output !== undefined);
  }

  /** Hands the copies to those who watch. The records of journal entries up to `shown` are repeats. */
  show(copies: TappedBatch[], shown = -1): void {
    for (const [watcher, watched] of this.watchers) {
      const own = copies.filter(({ node, output }) => node === watched?.node && output === watched.output);
      if (own.length === 0) continue;
      try {
        const all = Batch.merge(own.flatMap(({ batch }) => (batch ? [Batch.unpack(batch)] : [])));
        const missed = own.reduce((sum, { emitted }) => sum + emitted, 0) - all.length;
        let repeats = 0;
        while (repeats < all.length && all.seq(repeats) <= shown) repeats++;
        if (repeats < all.length || missed > 0) watcher.listener(all.slice(repeats, all.length), missed);
      } catch (error) {
        this.log.warn({ problem: messageOf(error) }, 'A tap failed');
      }
    }
  }

  protected add(watcher: Watcher): () => void {
    this.watchers.set(watcher, undefined);
    return () => void this.watchers.delete(watcher);
  }

  /** The node and the key under which the state is kept. */
  protected whereKept(plan: Plan, service: string, key: string | undefined): [node: number, key: string] {
    const { keyed, sole } = named('service', service, plan.deployments);
    const refusal = (fact: string, hint?: string): Error =>
      new ContraflowError('BAD_REQUEST', { message: `the service "${service}" ${fact}`, hint });
    if (!keyed) throw refusal('has no key and remembers nothing, so it keeps no state');
    if (sole && key) throw refusal('has no key, so all of its records share one state', 'Leave the key out.');
    if (!sole && key === undefined) throw refusal('keeps its state by key', 'Give a key, such as a vehicle.');
    return [plan.ids[service], key ?? SOLE_KEY];
  }
}

/** The workers of one machine. */
interface LocalWorkers {
  /** The trunk's comes first. A recovery replaces one. */
  readonly coordinators: Coordinator[];
  readonly recovering: boolean;
  readonly lifecycle: { until(holds: () => boolean): Promise<void> };
}

/** Copies of watched output travel with their epochs, so they come in order and follow every move of a replica. */
export class LocalProbes extends Probes {
  constructor(
    private readonly local: () => LocalWorkers,
    log: Logger,
  ) {
    super(log);
  }

  /** Each part of the plan needs its own. */
  observer(): EpochObserver {
    // The last entry that has landed. A recovery runs those up to it again.
    let seen = 0;
    return {
      watched: ({ plan }) => this.watched(plan),
      landed: ({ last, reports }) => {
        const shown = seen;
        seen = Math.max(seen, last);
        if (last <= shown || this.watchers.size === 0) return;
        this.show(
          reports.flatMap(({ tapped }) => tapped ?? []),
          shown,
        );
      },
    };
  }

  async passed(): Promise<void> {
    const last = this.local().coordinators[0].position - 1;
    await this.briefly(() => this.local().coordinators.every(({ progress }) => progress.seq >= last));
  }

  protected async readKey(service: string, given: string | undefined): Promise<KeyView> {
    const local = this.local();
    do await local.lifecycle.until(() => this.isSettled);
    while (!this.isSettled);
    const [id, key] = this.whereKept(local.coordinators[0].setup?.plan as Plan, service, given);
    const { workers, setup } = local.coordinators.find(({ setup }) => setup?.assignment.pools[id]?.groups) ?? {};
    const owner = setup && workers?.thread(ownerOfGroup(setup.assignment.pools[id], groupOf(key)));
    return (await owner?.call('readKey', [id, key])) ?? { states: {} };
  }

  protected clock(): ClockState {
    return this.local().coordinators[0].clock.snapshot();
  }

  protected async ask<T>({ call, args }: Question): Promise<T[]> {
    if (call !== 'delays') await this.briefly(() => this.isSettled);
    const answers = this.local().coordinators.flatMap(({ workers, setup }) =>
      (setup?.assignment.workers ?? []).map((worker) => workers.thread(worker).call(call, args)),
    );
    return (await Promise.all(answers)).filter((answer) => answer !== undefined) as T[];
  }

  /** During a change, state is on its way between workers. A branch may be hours from taking it. */
  private get isSettled(): boolean {
    const { coordinators, recovering } = this.local();
    return !recovering && !coordinators[0].busy && !coordinators.some(({ installing }) => installing);
  }

  private async briefly(holds: () => boolean): Promise<void> {
    for (let tries = 0; !holds() && tries < SETTLE_TRIES; tries++) await sleep(SETTLE_MS);
  }
}
