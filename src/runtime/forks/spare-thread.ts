/** The inside of a spare worker. It turns what the live workers have kept into a checkpoint and a log for two forks. */
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { BROADCAST_GROUP } from '../../base/key-groups.js';
import type { Codecs } from '../../formats/codec.js';
import type { StateStore } from '../../storage/contracts.js';
import { readStateRows } from '../../storage/state-rows.js';
import type { ServiceDescription } from '../../workflow/plan.js';
import type { Edge } from '../../workflow/topology.js';
import { Batch, type PackedBatch } from '../engine/batch.js';
import { KeyedState } from '../engine/keyed-state.js';
import { Outcome } from '../engine/outcome.js';
import type { LoadedModule } from '../engine/program.js';
import { tracker } from '../engine/turn-tracker.js';
import { MemoryStateStore } from '../executor/memory.js';
import { summaryOf } from '../executor/progress.js';
import { type InputRecord, type Recording, readRecording, type StateCopy } from '../executor/recorder.js';
import { batchesByEdge } from '../executor/routing.js';
import type { Bundle } from '../modules/bundle.js';
import { type Durability, durabilityOf, NO_FINDINGS } from '../modules/durability/index.js';
import { findInCode, SCRIPT_PREFIX } from '../modules/locate.js';
import { inspectService, loadModule, type ServiceSettings } from '../modules/module-cache.js';
import { type Reach, sealOf } from '../modules/seal.js';
import type { TrialReport } from '../public/changes.js';
import { HAND_MADE } from '../subscription/graph.js';
import { NO_WATERMARK } from '../time/node-time.js';
import { Comparison, type Findings, judge, type Versions } from './comparison.js';
import { KEYED_GROUPS } from './fork.js';
import { InnerState } from './inner-state.js';
import { type FetchedOutput, OutputFork, type OutputRound } from './output-fork.js';
import { differsWhenRebuilt, type Replay } from './rebuilds.js';
import { compareKeyText, type Halting, optsIn, Seals, type TrialSetup, Version } from './version.js';

/** Each record adds to the time of a stage, so that only a slow version is cut short, and not one on a busy machine. */
const STAGE_MS = 1000;
const MS_PER_RECORD = 1;
const REBUILDS_MS = 5000;
/** How many timers fire for each key after the last record, so that windows close. */
const TIMERS_PER_KEY = 3;
const RECORDS_AFTER_SWAP = 150;
const UNTRACKED_MS = 200;
const SILENT_UNTRACKED_MS = 1500;
const OUTPUT_MS = 250;
const MAX_SHADOW_KEYS = 100_000;

/** What one parent emitted, before the edge has taken its share. */
export interface Feed {
  edge: Edge;
  batches: PackedBatch[];
}

export interface KeyComparison {
  /** How many records both key functions gave a key for. */
  compared: number;
  /** A key function tried to reach the outside world, so none was compared. */
  reachedOut?: boolean;
  changed?: { old: string; new: string };
  sameText: boolean;
  /** The key function reads params, and they differ. */
  paramsMatter: boolean;
}

export interface Inspection {
  /** Left out if the module does not load while it is sealed. */
  description?: ServiceDescription;
  reach?: Reach;
  optedIn: boolean;
  durability: Durability;
}

export interface ShadowRound {
  /** The state of keys that the shadow does not have yet. */
  copies: StateCopy[];
  /** The clock moves here after the round's records. */
  watermark: number;
  /** How much longer the shadow is to run. With none left, this is its last round. */
  leftMs: number;
}

/** Its public methods are the calls that the main thread makes. It holds one trial, shadow or stream at a time. */
export class SpareThread {
  private setup!: TrialSetup;
  private seals!: Seals;
  private versions!: Versions;
  /** The input in hand, with the place in the journal that each record came from. */
  private input: (InputRecord & { seq: number; key?: string })[] = [];
  private shadow: Comparison | undefined;
  private output: OutputFork | undefined;
  /** For each key, the newest journal entry that its copy had seen. The broadcast state is under `undefined`. */
  private readonly copied = new Map<string | undefined, { seq: number; atStart: boolean }>();
  private missed = 0;

  constructor(private readonly codecs: Codecs) {}

  async inspectSealed(name: string, bundle: Bundle, settings: ServiceSettings): Promise<Inspection> {
    const durability = await durabilityOf(bundle);
    const found: { description?: ServiceDescription; reach?: Reach } = {};
    let module: LoadedModule | undefined;
    sealOf(bundle).onNextReach((reach) => {
      found.reach = reach;
    });
    try {
      found.description = inspectService(name, bundle, settings, () => {
        module = loadModule(bundle, sealOf(bundle));
        return module;
      });
    } catch (error) {
      // The check names the cause of such an error better.
      const isExplained = module && !module.definition.untracked && durability.refusals.length > 0;
      if (!found.reach && isExplained && messageOf(error).includes(HAND_MADE))
        throw new ContraflowError('MODULE_INVALID', durability.refusals);
      if (!found.reach) throw error;
    }
    const untracked = module ? module.definition.untracked : findInCode(bundle, /\buntracked: true\b/);
    return { ...found, optedIn: optsIn(bundle, module), durability: untracked ? NO_FINDINGS : durability };
  }

  /** Loads both versions. If only their keys will be compared, neither a top level nor `trial: false` bars them. */
  openTrial(setup: TrialSetup, keysOnly: boolean): Promise<Halting<void>> {
    const seals = new Seals(setup);
    Object.assign(this, { setup, seals, input: [], shadow: undefined, output: undefined, missed: 0 });
    this.copied.clear();
    return seals.unlessHalted(() => {
      const old = setup.old && new Version('old', setup, seals, this.codecs);
      this.versions = { old, new: new Version('new', setup, seals, this.codecs) };
      if (keysOnly) seals.forgetLoading();
      blameUncaught(this.versions);
    });
  }

  /** Replaces the input in hand, and gives those of its keys whose state has not been asked for yet. */
  feedTrial(feeds: Feed[], mostPerFeed: number): Halting<string[]> {
    const { versions, copied } = this;
    const fresh: string[] = [];
    this.input = recordsOf(feeds, mostPerFeed).flatMap((record) => {
      const keys = [versions.old?.keyOf(record), versions.new.keyOf(record)].filter((key) => key !== undefined);
      const unseen = [...new Set(keys)].filter((key) => !copied.has(key));
      if (unseen.length > 0 && copied.size >= MAX_SHADOW_KEYS) {
        this.missed++;
        return [];
      }
      for (const key of unseen) copied.set(key, { seq: -1, atStart: false });
      fresh.push(...unseen);
      return [{ ...record, key: keys[0] }];
    });
    return { result: fresh };
  }

  compareKeys(): Halting<KeyComparison> {
    const { old, new: next } = this.versions as Required<Versions>;
    const written = compareKeyText(old, next);
    const keys = this.input
      .filter(({ input }) => this.setup.sharedInputs.includes(input))
      .map((record) => ({ old: old.keyOf(record), new: next.keyOf(record) }))
      .filter((pair): pair is { old: string; new: string } => pair.old !== undefined && pair.new !== undefined);
    if (this.seals.halt) return { result: { ...written, compared: 0, reachedOut: true } };
    return { result: { ...written, compared: keys.length, changed: keys.find((pair) => pair.old !== pair.new) } };
  }

  /** Each recording runs on the state from before it. The records in hand that none holds run on empty state. */
  runTrial(copies: StateCopy[], recordings: Recording[]): Promise<Halting<Findings>> {
    return this.seals.unlessHalted(async () => {
      const { versions, setup } = this;
      const today = await this.checkpointOf(copies.map(({ rows }) => rows));
      await this.tryMigrations(today);
      await this.tryInnerState(today);
      const broadcast = await today.rows(setup.table, [BROADCAST_GROUP]);
      const replays = recordings.map((it) => ({
        rows: [it.broadcast ?? broadcast, it.rows],
        records: readRecording(it),
      }));
      const recorded = new Set(replays.flatMap(({ records }) => records.map(({ id }) => id)));
      replays.push({ rows: [broadcast], records: this.input.filter(({ id }) => !recorded.has(id)) });

      const [whole, swapped] = [new Comparison(versions, setup), new Comparison(versions, setup)];
      const secondHalves = await this.replay(whole, versions.new.faults.length > 0 ? [] : replays);
      const missed = replays.reduce((sum, { records }) => sum + records.length, 0) - whole.records;
      // A recording may begin before its keys had any state, so only a swap shows how the running version's is met.
      if (missed === 0 && this.inheritsState) await this.replay(swapped, secondHalves);
      await this.awaitUntracked(whole);
      for (const comparison of [whole, swapped]) comparison.close();
      const findings = judge(whole.report(missed), [whole, swapped], versions);
      return findings.refusals.length > 0 ? findings : { ...findings, refusals: await this.trySuspects(replays) };
    });
  }

  /** Runs those records in hand that their key's copy has not seen, and gives the report so far. */
  runShadow({ copies, watermark, leftMs }: ShadowRound): Promise<Halting<TrialReport>> {
    return this.seals.unlessHalted(async () => {
      const atStart = !this.shadow;
      this.shadow ??= new Comparison(this.versions, this.setup);
      const { shadow, copied } = this;
      const store = await this.checkpointOf(copies.map(({ rows }) => rows));
      await (atStart ? shadow.open(store) : shadow.addKeys(store));
      if (copies.length > 0) await this.tryMigrations(store, atStart);
      for (const { rows, seq } of copies) {
        for (const { group, key } of readStateRows(rows)) {
          if (group !== BROADCAST_GROUP) copied.set(key, { seq, atStart });
          else if (atStart) copied.set(undefined, { seq, atStart });
        }
      }

      const unseen = this.input.filter(({ key, seq }) => {
        const copy = copied.get(key);
        if (copy && seq <= copy.seq && !copy.atStart) this.missed++;
        return !copy || seq > copy.seq;
      });
      const [before, hasTime] = [shadow.records, within(Math.max(0, leftMs) + STAGE_MS)];
      await shadow.play(unseen, hasTime);
      await shadow.advance(watermark, hasTime);
      this.missed += unseen.length - (shadow.records - before);
      if (leftMs <= 0) await this.awaitUntracked(shadow);
      return shadow.report(this.missed);
    });
  }

  /** Adds to the input in hand, and runs the new version on it for a moment. False if the round needs another call. */
  runOutput(feeds: Feed[], round: OutputRound): Promise<Halting<boolean>> {
    return this.seals.unlessHalted(async () => {
      this.output ??= await OutputFork.open(this.versions.new);
      this.input = this.input.concat(recordsOf(feeds, Infinity));
      return this.output.run(this.input, round, within(OUTPUT_MS));
    });
  }

  fetchOutput(): Promise<Halting<FetchedOutput>> {
    return this.seals.unlessHalted(async () => {
      this.output ??= await OutputFork.open(this.versions.new);
      return this.output.fetch();
    });
  }

  private get inheritsState(): boolean {
    const { keyed, table } = this.setup.new.deployments[this.setup.service];
    return keyed && table === this.setup.table;
  }

  /** Gives the start of each replay's second half, with the state that the running version had written by then. */
  private async replay(comparison: Comparison, replays: Replay[]): Promise<Replay[]> {
    const end = performance.now() + STAGE_MS;
    const hasTime = (): boolean =>
      comparison.records === 0 || performance.now() < end + comparison.records * MS_PER_RECORD;
    const secondHalves: Replay[] = [];
    for (const { rows, records } of replays) {
      if (records.length === 0 || !hasTime()) continue;
      const [first, second] = [records.slice(0, records.length >> 1), records.slice(records.length >> 1)];
      await comparison.open(await this.checkpointOf(rows));
      await comparison.play(first, hasTime);
      const written = comparison.stateOf('old');
      if (written) secondHalves.push({ rows: [written], records: second.slice(0, RECORDS_AFTER_SWAP) });
      await comparison.play(second, hasTime);

      const hasTimeForTimers = within(STAGE_MS);
      await comparison.advance(Math.max(...records.map(({ time }) => time)), hasTimeForTimers);
      await comparison.advance(Infinity, hasTimeForTimers, TIMERS_PER_KEY * comparison.keys);
    }
    return secondHalves;
  }

  private async checkpointOf(rows: Uint8Array[]): Promise<StateStore> {
    const [store, { table }] = [new MemoryStateStore(), this.setup];
    const changes = rows.map((part) => ({ table, rows: part }));
    await store.commit({ seq: 0, summary: JSON.stringify(summaryOf(undefined)), changes, tables: [table] });
    return store;
  }

  /** Migrates every stored value, whether or not a record reads it. */
  private async tryMigrations(store: StateStore, withBroadcast = true): Promise<void> {
    if (!this.inheritsState) return;
    const { old, new: next } = this.versions;
    const hasTime = within(STAGE_MS);
    const state = await this.stateIn(store, withBroadcast ? [BROADCAST_GROUP, ...KEYED_GROUPS] : KEYED_GROUPS);
    for (const key of [undefined, ...state.keys()]) {
      const whose = key === undefined ? 'the broadcast state' : `key "${key}"`;
      for (const cell of (key === undefined ? state.broadcast : state.get(key))?.all() ?? []) {
        const problem = next.tryMigration(cell);
        // A value that already fails an earlier migration is not this version's doing.
        if (!problem || old?.tryMigration(cell)) continue;
        next.fault({ ...problem, message: `${problem.message} (${whose})` }, /\bmigrate\b/);
      }
      if (!hasTime()) return;
    }
  }

  private async tryInnerState(store: StateStore): Promise<void> {
    const { old, new: next } = this.versions;
    if (!this.inheritsState || next.faults.length > 0) return;
    const [state, hasTime] = [await this.stateIn(store, KEYED_GROUPS), within(STAGE_MS)];
    const [before, after] = [old && new InnerState(old, state), new InnerState(next, state)];
    for (const key of [...state.keys()]) {
      const losses = after.lossesOf(key);
      // What the running version does not use either was left by an earlier one.
      const stale = losses.size > 0 ? before?.lossesOf(key) : undefined;
      for (const [address, loss] of losses) if (!stale?.has(address)) next.fault(loss);
      if (next.faults.length > 0 || !hasTime()) return;
    }
  }

  /** Gives the variables that the check of the code was not sure of, if the output turns out to depend on one. */
  private async trySuspects(replays: Replay[]): Promise<Problem[]> {
    const { setup, seals, codecs } = this;
    const { bundle, program } = this.versions.new;
    // A version that may reach the outside world would repeat its calls there.
    if (program.definition.trial === true || program.definition.untracked) return [];
    const { suspects } = await durabilityOf(bundle);
    if (suspects.length === 0) return [];
    const longest = replays.reduce((most, other) => (other.records.length > most.records.length ? other : most));
    const differs = await differsWhenRebuilt(longest, {
      setup,
      load: () => new Version('new', setup, seals, codecs),
      checkpointOf: (rows) => this.checkpointOf(rows),
      hasTime: within(REBUILDS_MS),
    });
    const shown = 'in a trial, a restart between records changed the output';
    return differs ? suspects.map((suspect) => ({ ...suspect, message: `${suspect.message}; ${shown}` })) : [];
  }

  private async stateIn(store: StateStore, groups: number[]): Promise<KeyedState> {
    const state = new KeyedState();
    state.load(await store.rows(this.setup.table, groups));
    return state;
  }

  /** Lets promises and short timers run. A version that has emitted nothing may be holding it all, and gets longer. */
  private async awaitUntracked(comparison: Comparison): Promise<void> {
    const { records, new: figures } = comparison.report(0);
    const hasTime = within(records > 0 && figures.outputs === 0 ? SILENT_UNTRACKED_MS : UNTRACKED_MS);
    do {
      this.versions.new.enter();
      await sleep(5);
      // A timer counts as active until its callback has returned.
      await new Promise(setImmediate);
    } while (
      process.getActiveResourcesInfo().includes('Timeout') &&
      this.versions.new.faults.length === 0 &&
      hasTime()
    );
  }
}

function within(ms: number): () => boolean {
  const end = performance.now() + ms;
  return () => performance.now() < end;
}

/** The newest records that each edge carries, in the order in which the service gets them. */
function recordsOf(feeds: Feed[], mostPerFeed: number): (InputRecord & { seq: number })[] {
  const all = Batch.merge(
    feeds.map(({ edge, batches }) => {
      const emitted = new Outcome();
      emitted.outputs.set(edge.output, Batch.merge(batches.map(Batch.unpack)));
      const [[, carried]] = batchesByEdge([edge], emitted);
      return carried.slice(Math.max(0, carried.length - mostPerFeed), carried.length).named(edge.input);
    }),
  );
  return all.values.map((value, row) => {
    return {
      value,
      input: all.inputOf(row),
      id: all.id(row),
      time: all.time(row),
      seq: all.seq(row),
      watermark: NO_WATERMARK,
    };
  });
}

/** The listener stays after the trial, so that what a version left running does not end the thread under its next user. */
function blameUncaught({ old, new: next }: Versions): void {
  const blame = (error: unknown, message: string): void => {
    const suspects = old ? (tracker.read().version === 'old' ? [old, next] : [next, old]) : [next];
    const found = suspects.find(({ program }) => program.locate(error));
    // An error with a stack in neither version was left behind by another service that this thread tried.
    if (!found && error instanceof Error && error.stack?.includes(SCRIPT_PREFIX)) return;
    (found ?? suspects[0]).fault({ message, place: found?.program.locate(error) });
  };
  process.setMaxListeners(0);
  process.on('uncaughtException', (error: unknown) =>
    blame(error, `an error was thrown outside any record's turn, and nothing caught it: ${messageOf(error)}`),
  );
  process.exit = (): never => {
    const error = new Error('a service must not call process.exit()');
    blame(error, error.message);
    throw error;
  };
}
