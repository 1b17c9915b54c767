/**
 * The inside of a spare worker that runs a replay. Each plan of the past is a fork of its own, which takes over the
 * state and the clock of the one before. Its public methods are the calls that the main thread makes.
 */

import type { Place } from '../../base/errors.js';
import { BROADCAST_GROUP } from '../../base/key-groups.js';
import type { Codecs } from '../../formats/codec.js';
import type { EntryRange } from '../../storage/contracts.js';
import { EntryCursor, EntryKind } from '../../storage/entries.js';
import type { EncodedRecords } from '../../storage/output-records.js';
import type { TableChange } from '../../storage/table-store.js';
import { type TopologyNode, tableOf } from '../../workflow/topology.js';
import { KeyedState } from '../engine/keyed-state.js';
import type { Outcome } from '../engine/outcome.js';
import type { LoadedModule, Program } from '../engine/program.js';
import { HeldTables } from '../engine/tables.js';
import { type Skip, tracker } from '../engine/turn-tracker.js';
import { programOf } from '../executor/pools.js';
import type { EpochInFlight } from '../executor/sequencer.js';
import type { Bundle } from '../modules/bundle.js';
import { placeInCode } from '../modules/locate.js';
import { loadModule, ModuleCache } from '../modules/module-cache.js';
import { sealOf } from '../modules/seal.js';
import { Clock, type ClockState } from '../time/clock.js';
import { Fork, type ForkListener, KEYED_GROUPS } from './fork.js';
import { type OutputCounts, ReplayOutput } from './replay-output.js';
import { LIVE_VERSION, type ReplayPlan } from './replay-plans.js';

/** Emptied keys stay in memory until their rows are taken. */
const TIDY_ENTRIES = 500_000;
/** The highest id that an entry can name. */
const NO_NODE = 2 ** 24 - 1;

export interface ReplaySetup {
  service: string;
  /** The entry before the first, and the clock as it left it. */
  seq: number;
  clock?: ClockState;
  shows: ConstructorParameters<typeof ReplayOutput>[0];
  allowOutside: boolean;
}

/** The code that stopped a replay, since it may not reach outside. */
export interface Barred {
  bundle: string;
  reason: string;
  place?: Place;
}

export interface ReplayStep {
  ndjson: string;
  /** By sink id. */
  outputs: [number, EncodedRecords][];
  barred?: Barred;
}

export class ReplayThread {
  private setup!: ReplaySetup;
  private clock!: Clock;
  private output!: ReplayOutput;
  private current!: ReplayPlan;
  /** It is opened when it is next to run. */
  private fork: Fork | undefined;
  private entries!: EntryRange;
  private sinkOutputs: ReplayStep['outputs'] = [];
  private barred: Barred | undefined;
  private onBarred = (): void => {};
  private tidiedAt = 0;
  /** The version's rows have been given once, so from here on every change to them must be. */
  private seeding = false;
  private readonly states = new Map<number, KeyedState>();
  private readonly tables = new HeldTables();
  /** Two versions that differ only in params must not share their variables. */
  private readonly modules = [0, 1].map(() => new ModuleCache((bundle, hash) => this.load(bundle, hash)));

  constructor(private readonly codecs: Codecs) {}

  openReplay(setup: ReplaySetup): void {
    Object.assign(this, { setup, clock: new Clock(setup.clock), output: new ReplayOutput(setup.shows) });
    // A timer or a socket of a service fails no record.
    process.on('uncaughtException', () => {});
  }

  addReplayRows(table: number, rows: Uint8Array): void {
    tracker.storing(() => this.stateOf(table).load(rows));
  }

  copyReplayState(from: number, to: number): void {
    this.addReplayRows(to, this.wholeState(from));
  }

  addReplayTable(id: string, oldest: number, changes: TableChange[]): void {
    tracker.storing(() => this.tables.add(id, oldest, changes));
  }

  /** It keeps the state of these tables alone. */
  takeReplayPlan(current: ReplayPlan, tables: number[], bundles: Record<string, Bundle>, skips: Skip[]): void {
    this.closeFork();
    this.current = current;
    for (const table of this.states.keys()) if (!tables.includes(table)) this.states.delete(table);
    for (const modules of this.modules) modules.add(bundles);
    tracker.skips = skips;
  }

  /** The entries follow the last. `flush` names the nodes whose input ends with them. */
  async runReplay(entries: EntryRange, flush?: number[]): Promise<ReplayStep> {
    this.entries = entries;
    dropRetries(entries.bytes, this.current.added);
    // Work that was barred runs on stand-ins, and may never end.
    await new Promise<void>((resolve, reject) => {
      this.onBarred = resolve;
      if (this.barred) resolve();
      else this.run(flush).then(resolve, reject);
    });
    return { ndjson: this.output.take(), outputs: this.sinkOutputs.splice(0), barred: this.barred };
  }

  replayCounts(): OutputCounts {
    return this.output.counts;
  }

  /** All rows of the version's state at the first call, and after that those that have changed. */
  replayRows(table: number): Uint8Array {
    const isFirst = !this.seeding;
    this.seeding = true;
    return isFirst ? this.wholeState(table) : tracker.storing(() => this.stateOf(table).takeChanges(true));
  }

  private async run(flush: number[] | undefined): Promise<void> {
    const { setup, entries } = this;
    this.fork ??= await this.openFork();
    setup.seq += entries.count;
    await this.fork.run(setup.seq, flush);
    if (this.seeding || setup.seq - this.tidiedAt < TIDY_ENTRIES) return;
    this.tidiedAt = setup.seq;
    for (const state of this.states.values()) tracker.storing(() => state.takeChanges(true));
  }

  private openFork(): Promise<Fork> {
    const { codecs, clock, setup, current } = this;
    const { plan, nodes, added } = current;
    const isVersion = ({ id, name }: TopologyNode): boolean =>
      added.includes(id) && (name === setup.service || name === LIVE_VERSION);
    const listener: ForkListener = {
      output: (node: TopologyNode, outcome: Outcome) => {
        if (isVersion(node)) this.output.add(node.name === LIVE_VERSION ? 'old' : 'new', outcome);
      },
      untracked() {},
      finished: ({ reports: [{ outputs }] }: EpochInFlight) => {
        tracker.beat();
        this.output.endEpoch();
        for (const sink in outputs) this.sinkOutputs.push([Number(sink), outputs[sink]]);
      },
    };
    return Fork.open({
      plan,
      nodes,
      codecs,
      clock,
      listener,
      log: { readable: Infinity, read: async () => this.entries },
      store: { latest: async () => ({ seq: setup.seq, summary: '{}' }), rows: async () => new Uint8Array(0) },
      programOf: (node) => this.programOf(node),
      stateOf: (node) => (node.keyed ? this.stateOf(tableOf(plan, node)) : undefined),
    });
  }

  private programOf(node: TopologyNode): Program {
    const { plan } = this.current;
    const modules = this.modules[Number(node.name === LIVE_VERSION)];
    const program = programOf(plan, node, (hash) => modules.get(hash), this.codecs, this.tables);
    return Object.assign(program, { keeps: plan.deployments[node.name]?.keeps ?? [] });
  }

  private load(bundle: Bundle, hash: string): LoadedModule {
    if (this.setup.allowOutside) return loadModule(bundle);
    const bar = (reason: string, place?: Place): void => {
      this.barred ??= { bundle: hash, reason, place };
      this.onBarred();
    };
    sealOf(bundle).onNextReach(({ what, place }) => bar(what, place));
    const module = loadModule(bundle, sealOf(bundle));
    if (module.definition.trial === false) bar('has `trial: false`', placeInCode(bundle, /\btrial:/));
    return module;
  }

  /** In the form of a checkpoint, so that later changes apply to it. */
  private wholeState(table: number): Uint8Array {
    this.closeFork();
    const state = this.stateOf(table);
    const rows = tracker.storing(() => {
      state.takeChanges(true);
      return state.release([...KEYED_GROUPS, BROADCAST_GROUP]);
    });
    this.states.delete(table);
    this.addReplayRows(table, Buffer.from(rows));
    return rows;
  }

  private stateOf(table: number): KeyedState {
    const state = this.states.get(table) ?? new KeyedState();
    this.states.set(table, state);
    return state;
  }

  private closeFork(): void {
    this.fork?.close();
    this.fork = undefined;
  }
}

/** These nodes meet a record where it first came, so its retry as a dead letter would count it twice. */
function dropRetries(bytes: Uint8Array, nodes: number[]): void {
  for (const entry = new EntryCursor(bytes); entry.next(); ) {
    if (entry.kind === EntryKind.retry && nodes.includes(entry.source)) entry.setSource(NO_NODE, 0);
  }
}
