/**
 * A fork is a second executor. It runs some nodes of a plan, from a checkpoint or from empty state, over a log, with a
 * cursor of its own. It stores nothing and sends nothing: all that its services give goes to a listener.
 */

import { BROADCAST_GROUP, KEY_GROUPS } from '../../base/key-groups.js';
import { Condition } from '../../base/waiting.js';
import type { Codecs } from '../../formats/codec.js';
import type { Checkpoint, LogReader, StateStore } from '../../storage/contracts.js';
import type { Plan } from '../../workflow/plan.js';
import { isPooled, type Topology, type TopologyNode, tableOf, topologyOf } from '../../workflow/topology.js';
import type { Batch } from '../engine/batch.js';
import { Decoders } from '../engine/decode.js';
import type { TurnListener } from '../engine/job.js';
import type { KeyedState } from '../engine/keyed-state.js';
import type { Outcome } from '../engine/outcome.js';
import type { Program } from '../engine/program.js';
import type { Untracked } from '../engine/replica.js';
import { EpochCutter } from '../executor/epochs.js';
import type { EpochEvent, Exchange, ExecutorCalls } from '../executor/exchange.js';
import { Executor } from '../executor/executor.js';
import type { ReadyEpoch } from '../executor/inbox.js';
import { LocalPool } from '../executor/local-pool.js';
import { remoteInThread } from '../executor/memory.js';
import { Probe } from '../executor/probe.js';
import { summaryOf } from '../executor/progress.js';
import { type Assignment, assign, type Pool, Router } from '../executor/routing.js';
import { type EpochInFlight, type Remote, Sequencer } from '../executor/sequencer.js';
import { Clock } from '../time/clock.js';

const EPOCH_MESSAGES = 256;

/** Every key group, without the one that holds the broadcast state. */
export const KEYED_GROUPS: number[] = Array.from({ length: KEY_GROUPS }, (_, group) => group);

export interface ForkListener {
  /** What a service made of one epoch. */
  output(node: TopologyNode, outcome: Outcome): void;
  /** A value that left a pipeline outside any turn. It comes at once, even between epochs. */
  untracked(untracked: Untracked): void;
  turn?: TurnListener;
  /** Gives what a service is to take in place of this input. */
  input?(batch: Batch): Batch;
  /** Its one report has what the sinks were given. */
  finished?(epoch: EpochInFlight): void;
}

export interface ForkOptions {
  plan: Plan;
  /** The ids of the sources, steps, services and sinks that it runs. Retry entries in the log give records to any service. */
  nodes: number[];
  log: LogReader;
  /** The cursor starts just after its checkpoint. With none, the state is empty and the cursor at the log's start. */
  store: Pick<StateStore, 'latest' | 'rows'>;
  codecs: Codecs;
  programOf(node: TopologyNode): Program;
  /** Left out: a node has a state of its own. */
  stateOf?(node: TopologyNode): KeyedState | undefined;
  /** Left out: it starts where the checkpoint's stood. */
  clock?: Clock;
  listener: ForkListener;
}

export class Fork {
  private readonly topology: Topology;
  private readonly assignment: Assignment;
  private readonly pools = new Map<number, LocalPool>();
  private readonly cutter: EpochCutter;
  private readonly sequencer: Sequencer;
  private readonly events: EpochEvent[] = [];
  private readonly reported = new Condition();

  static async open(options: ForkOptions): Promise<Fork> {
    const fork = new Fork(options, await options.store.latest());
    await fork.load(options.store, [...KEYED_GROUPS, BROADCAST_GROUP]);
    return fork;
  }

  private constructor(
    private readonly options: ForkOptions,
    checkpoint: Checkpoint | undefined,
  ) {
    const { plan, nodes, log, codecs, clock = new Clock(summaryOf(checkpoint).clock) } = options;
    const topology = partOf(topologyOf(plan), nodes);
    const pools = Object.fromEntries(Object.keys(plan.spec.services).map((name) => [name, [0]]));
    const assignment = assign(topology, { decoders: [0], pools }, undefined);
    [this.topology, this.assignment] = [topology, assignment];

    const exchange: Exchange = {
      // There is one partition, so no batch leaves it.
      send() {},
      report: (event) => {
        this.events.push(event);
        this.reported.notify();
      },
    };
    for (const node of [...topology.values()].filter(isPooled)) {
      this.pools.set(node.id, new ForkPool(options, exchange, node, assignment.pools[node.id]));
    }

    const remote = (): Remote<ExecutorCalls> => remoteInThread([executor], (call) => call());
    this.cutter = new EpochCutter(log, (checkpoint?.seq ?? 0) + 1);
    this.sequencer = new Sequencer(remote, clock, 0, (epoch) => options.listener.finished?.(epoch));
    this.sequencer.follow(plan, topology);

    const sources = Object.entries(plan.spec.sources).filter(([name]) => topology.has(plan.ids[name]));
    const decoders = new Decoders({ ...plan, spec: { ...plan.spec, sources: Object.fromEntries(sources) } }, codecs);
    const router = new Router(assignment, (id) => this.poolOf(id).runner.program);
    const sinks = [...topology.values()].filter(({ kind }) => kind === 'sink');
    const encoders = new Map(sinks.map(({ id, name }) => [id, codecs.encoder(plan.spec.sinks[name])]));
    const executor = new Executor(
      { plan, topology, assignment, router, decoders, encoders, probe: new Probe() },
      { partition: 0, exchange, nextEpoch: 0, times: this.sequencer.times, poolOf: ({ id }) => this.poolOf(id) },
    );
  }

  /** Runs the entries from its cursor up to that one. Left out: up to the log's present end. The input of the `flush` nodes ends there. */
  async run(through = this.options.log.readable, flush?: number[]): Promise<void> {
    const { cutter, sequencer, events } = this;
    for (let owed = flush; cutter.next <= through || owed; ) {
      if (!cutter.loaded && cutter.next <= through) await cutter.load();
      const cut = cutter.cut(EPOCH_MESSAGES, through);
      if (cut.last >= through) [cut.flush, owed] = [owed, undefined];
      sequencer.launch(cut, false, this.assignment);
      while (sequencer.size > 0) {
        await this.reported.until(() => events.length > 0);
        sequencer.hear(events.shift() as EpochEvent);
      }
    }
  }

  /** Takes in the stored state of these key groups. A stored row replaces the fork's own row of that key. */
  async load(store: Pick<StateStore, 'rows'>, groups: number[]): Promise<void> {
    for (const node of [...this.topology.values()].filter(({ keyed }) => keyed)) {
      this.stateOf(node.id).load(await store.rows(tableOf(this.options.plan, node), groups));
    }
  }

  stateOf(node: number): KeyedState {
    return this.poolOf(node).runner.state;
  }

  close(): void {
    for (const { runner } of this.pools.values()) runner.dispose();
  }

  private poolOf(node: number): LocalPool {
    return this.pools.get(node) as LocalPool;
  }
}

/** One replica of a service, which tells the fork's listener what it does. */
class ForkPool extends LocalPool {
  constructor(
    private readonly options: ForkOptions,
    exchange: Exchange,
    private readonly service: TopologyNode,
    pool: Pool,
  ) {
    super({ partition: 0, exchange }, service, pool, options.programOf(service), options.stateOf?.(service));
    this.runner.onTurn = options.listener.turn;
    this.place(service, pool);
  }

  override process(epoch: ReadyEpoch, done: (outcome: Outcome) => void): void {
    const { listener } = this.options;
    super.process({ ...epoch, input: listener.input?.(epoch.input) ?? epoch.input }, (outcome) => {
      listener.output(this.service, outcome);
      done(outcome);
    });
  }

  override onUntracked(untracked: Untracked): void {
    this.options.listener.untracked(untracked);
  }
}

/** Those nodes, with no edge to any other. */
function partOf(topology: Topology, nodes: number[]): Topology {
  const kept = [...topology.values()].filter(({ id }) => nodes.includes(id));
  return new Map(
    kept.map((node) => [node.id, { ...node, outputs: node.outputs.filter(({ to }) => nodes.includes(to)) }]),
  );
}
