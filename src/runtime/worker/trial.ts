import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../errors.js';
import type { TrialReport } from '../change-types.js';
import { Batch } from '../engine/batch.js';
import { Outcome } from '../engine/outcome.js';
import { SCRIPT_PREFIX } from '../modules/locate.js';
import { batchesByEdge } from './routing.js';
import { compareKeys, keyOfRow } from './trial-keys.js';
import { Pair, type Versions } from './trial-pair.js';
import { judge, runPasses } from './trial-passes.js';
import {
  type Feed,
  type Findings,
  type KeyComparison,
  Pulse,
  type TrialCalls,
  type TrialSetup,
} from './trial-protocol.js';
import { Version } from './trial-version.js';

const STRAYS_MS = 200;
const SILENT_STRAYS_MS = 1500;
const SHADOW_ROUND_MS = 500;
const MAX_SHADOW_KEYS = 100_000;

/** A trial or a shadow of one service, on a spare worker. */
class Trial {
  readonly versions: Versions;
  private readonly running: Version | undefined;
  private readonly pairs: Pair[] = [];
  private readonly keys = new Set<string>();
  private input = new Batch();
  private unmigrated: string[] = [];
  private missed = 0;

  constructor(
    private readonly setup: TrialSetup,
    private readonly pulse: Pulse,
  ) {
    this.running = setup.old && new Version('old', setup, setup.old, pulse);
    // A version that opted out has side effects, so only its key function is ever called.
    const old = this.running?.program.definition.trial === false ? undefined : this.running;
    this.versions = { old, new: new Version('new', setup, setup.new, pulse) };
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
    const inputs: string[] = [];
    this.input = new Batch();
    this.input.input = inputs;
    this.unmigrated = [];
    for (let row = 0; row < all.length; row++) {
      const keys = [this.versions.new, this.versions.old].map((version) => version && keyOfRow(version, all, row));
      const unseen = [...new Set(keys)].filter((key): key is string => key !== undefined && !this.keys.has(key));
      if (unseen.length > 0 && this.keys.size >= MAX_SHADOW_KEYS) {
        this.missed++;
        continue;
      }
      for (const key of unseen) this.keys.add(key);
      this.unmigrated.push(...unseen);
      this.input.copy(all, row);
      inputs.push(all.inputOf(row));
    }
    return this.unmigrated;
  }

  compareKeys(): KeyComparison {
    return compareKeys(this.running as Version, this.versions.new, this.input, this.setup.sharedInputs);
  }

  async run(rows: Uint8Array[]): Promise<Findings> {
    const passes = await runPasses(this.versions, (versions) => this.pair(versions), this.input, rows);
    await this.awaitStrays(passes[0]);
    return judge(passes);
  }

  async shadow(rows: Uint8Array[], watermark: number, last: boolean): Promise<TrialReport> {
    const first = this.pairs.length === 0;
    const pair = first ? this.pair(this.versions) : this.pairs[0];
    // From then on, each version keeps its own broadcast state.
    pair.load(rows, first ? undefined : 'keys');
    if (first || this.unmigrated.length > 0) pair.migrate(this.unmigrated, performance.now() + SHADOW_ROUND_MS);
    const done = await pair.run(this.input, performance.now() + SHADOW_ROUND_MS);
    this.missed += this.input.length - done;
    if (watermark > pair.watermark) await pair.fire(watermark, Infinity, performance.now() + SHADOW_ROUND_MS);
    if (watermark < Infinity) pair.watermark = Math.max(pair.watermark, watermark);
    if (last) await this.awaitStrays(pair);
    return { ...pair.report(), missed: this.missed };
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
  return {
    openTrial(setup, pulse) {
      trial = new Trial(setup, new Pulse(pulse));
      return trial.versions.new.program.definition.trial !== false;
    },
    feedTrial: (feeds, limitPerFeed) => trial.feed(feeds, limitPerFeed),
    compareKeys: () => trial.compareKeys(),
    runTrial: (rows) => trial.run(rows),
    runShadow: (rows, watermark, last) => trial.shadow(rows, watermark, last),
    closeTrial: () => trial.close(),
  };
}
