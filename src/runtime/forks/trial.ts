import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import { Batch } from '../engine/batch.js';
import { Outcome } from '../engine/outcome.js';
import type { Recording, StateCopy } from '../executor/recorder.js';
import { batchesByEdge } from '../executor/routing.js';
import { SCRIPT_PREFIX } from '../modules/locate.js';
import type { TrialReport } from '../public/changes.js';
import { compareKeys, keyOfRow } from './trial-keys.js';
import { inspectSealed, TrialModules } from './trial-modules.js';
import { Pair, type Versions } from './trial-pair.js';
import { judge, runPasses } from './trial-passes.js';
import {
  type Feed,
  type Findings,
  type KeyComparison,
  Pulse,
  type ShadowRound,
  type TrialCalls,
  type TrialSetup,
} from './trial-protocol.js';
import { rowsOf } from './trial-replay.js';
import { type RowKey, Shadow } from './trial-shadow.js';
import { Version } from './trial-version.js';

const STRAYS_MS = 200;
const SILENT_STRAYS_MS = 1500;
const MAX_SHADOW_KEYS = 100_000;

/** A trial or a shadow of one service, on a spare worker. */
class Trial {
  private readonly versions: Versions;
  private readonly pairs: Pair[] = [];
  private readonly keys = new Set<string>();
  private input = new Batch();
  private inputKeys: RowKey[] = [];
  private shadow: Shadow | undefined;
  private missed = 0;

  constructor(
    private readonly setup: TrialSetup,
    private readonly pulse: Pulse,
    private readonly modules: TrialModules,
  ) {
    const old = setup.old && new Version('old', setup, setup.old, pulse, modules);
    this.versions = { old, new: new Version('new', setup, setup.new, pulse, modules) };
    for (const { side, bundle, program } of old ? [old, this.versions.new] : [this.versions.new]) {
      if (program.definition.trial === false) modules.optOut(side, bundle);
    }
    if (setup.keysOnly) modules.forgetLoading();
    // It stays after the trial, so that what a version left running does not end the worker under its next user.
    process.on('uncaughtException', this.onUncaught);
    process.setMaxListeners(0);
    process.exit = (): never => {
      const error = new Error('a service must not call process.exit()');
      this.blame(error, error.message);
      throw error;
    };
  }

  feed(feeds: Feed[], limitPerFeed: number): string[] {
    const all = Batch.merge(
      feeds.map(({ edge, batches }) => {
        const emitted = new Outcome();
        emitted.outputs.set(edge.output, Batch.merge(batches.map(Batch.unpack)));
        const [[, taken]] = batchesByEdge([edge], emitted);
        return taken.slice(Math.max(0, taken.length - limitPerFeed), taken.length).named(edge.input);
      }),
    );
    const fresh: string[] = [];
    this.inputKeys = [];
    this.input = rowsOf(all, (row) => {
      const keys = [this.versions.new, this.versions.old].map((version) => version && keyOfRow(version, all, row));
      const unseen = [...new Set(keys)].filter(
        (key): key is string => key !== undefined && !this.keys.has(key) && !this.shadow?.copied.has(key),
      );
      if (unseen.length > 0 && this.keys.size >= MAX_SHADOW_KEYS) {
        this.missed++;
        return false;
      }
      for (const key of unseen) this.keys.add(key);
      fresh.push(...unseen);
      this.inputKeys.push(keys[1] ?? keys[0]);
      return true;
    });
    return fresh;
  }

  compareKeys(): KeyComparison {
    const found = compareKeys(this.versions.old as Version, this.versions.new, this.input, this.setup.sharedInputs);
    return this.modules.halt ? { ...found, compared: 0, changed: undefined, reachedOut: true } : found;
  }

  async run(copies: StateCopy[], recordings: Recording[]): Promise<Findings> {
    const sample = { newest: this.input, rows: copies.map(({ rows }) => rows), recordings };
    const passes = await runPasses(this.versions, (versions) => this.pair(versions), sample);
    await this.awaitStrays(passes[0]);
    return judge(passes);
  }

  async shadowRound(round: ShadowRound): Promise<TrialReport> {
    this.shadow ??= new Shadow(this.pair(this.versions));
    const { shadow } = this;
    await shadow.round(round, this.input, this.inputKeys);
    if (round.last) await this.awaitStrays(shadow.pair);
    return { ...shadow.pair.report(), missed: this.missed + shadow.missed };
  }

  close(): void {
    for (const pair of this.pairs.splice(0)) pair.dispose();
  }

  private pair(versions: Versions): Pair {
    const pair = new Pair(versions, this.setup);
    this.pairs.push(pair);
    return pair;
  }

  /** Lets promises and short timers run. A version that has emitted nothing may be holding it all, and gets longer. */
  private async awaitStrays(pair: Pair): Promise<void> {
    const { records, new: figures } = pair.report();
    const deadline = performance.now() + (records > 0 && figures.outputs === 0 ? SILENT_STRAYS_MS : STRAYS_MS);
    const pending = (): boolean => process.getActiveResourcesInfo().includes('Timeout');
    do {
      this.pulse.beat('new');
      await sleep(5);
      // A timer counts as active until its callback has returned.
      await new Promise(setImmediate);
    } while (pending() && this.versions.new.faults.length === 0 && performance.now() < deadline);
  }

  private readonly onUncaught = (error: unknown): void => {
    this.blame(error, `an error was thrown outside any record's turn, and nothing caught it: ${messageOf(error)}`);
  };

  private blame(error: unknown, message: string): void {
    const { old, new: next } = this.versions;
    const suspects = old ? (this.pulse.side === 'old' ? [old, next] : [next, old]) : [next];
    const found = suspects.find(({ program }) => program.locate(error));
    // An error with a stack in neither version was left behind by another service that this worker tried.
    if (!found && error instanceof Error && error.stack?.includes(SCRIPT_PREFIX)) return;
    (found ?? suspects[0]).fault({ message, place: found?.program.locate(error) });
  }
}

export function trialCalls(): TrialCalls {
  let trial: Trial;
  let modules: TrialModules;
  return {
    inspectSealed,
    openTrial(setup, pulse) {
      modules = new TrialModules(setup);
      return modules.unlessHalted(() => {
        trial = new Trial(setup, new Pulse(pulse), modules);
      });
    },
    feedTrial: (feeds, limitPerFeed) => trial.feed(feeds, limitPerFeed),
    compareKeys: () => trial.compareKeys(),
    runTrial: (copies, recordings) => modules.unlessHalted(() => trial.run(copies, recordings)),
    runShadow: (round) => modules.unlessHalted(() => trial.shadowRound(round)),
    closeTrial: () => trial.close(),
  };
}
