import { inspect, isDeepStrictEqual } from 'node:util';
import type { Problem } from '../../base/errors.js';
import { BROADCAST_GROUP } from '../../base/key-groups.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { readStateRows, writeStateRow } from '../../storage/state-rows.js';
import type { Batch } from '../engine/batch.js';
import type { Cell } from '../engine/keyed-state.js';
import type { TrialReport, VersionFigures } from '../public/changes.js';
import { NO_WATERMARK } from '../time/node-time.js';
import type { TrialSetup } from './trial-protocol.js';
import { type CountedProblem, countProblem, type Result, type Version, VersionRun } from './trial-version.js';

const MAX_DIFFERENCES = 5;
const MAX_OUTPUTS_SHOWN = 10;
const SLOW_WAVE_MS = 500;

export interface Versions {
  old?: Version;
  new: Version;
}

/** Failures among the records, or the timers, that at least one version could handle. */
export class Score {
  cases = 0;
  onlyOld = 0;
  onlyNew = 0;
  problems: CountedProblem[] = [];

  add(old: Result | undefined, { failure }: Result): void {
    if (failure && old?.failure) return;
    this.cases++;
    if (old?.failure) this.onlyOld++;
    if (!failure) return;
    this.onlyNew++;
    countProblem(this.problems, { message: failure.message, place: failure.place });
  }
}

class Figures {
  private readonly totals = { outputs: 0, errors: 0, cpuMs: 0, waitMs: 0 };
  private readonly problems: CountedProblem[] = [];

  add({ outputs, failure, cpuMs, waitMs }: Result): void {
    this.totals.outputs += outputs.length;
    this.totals.cpuMs += cpuMs;
    this.totals.waitMs += waitMs;
    if (!failure) return;
    this.totals.errors++;
    countProblem(this.problems, { message: failure.message, place: failure.place });
  }

  of(version: Version, runs: VersionRun[], records: number): VersionFigures {
    const { outputs, errors, cpuMs, waitMs } = this.totals;
    const problems = [...version.faults, ...this.problems];
    return {
      version: version.program.version,
      outputs: runs.reduce((sum, run) => sum + (run.version === version ? run.untrackedOutputs : 0), outputs),
      errors: version.faults.reduce((sum, fault) => sum + fault.count, errors),
      microsecondsPerRecord: records === 0 ? 0 : Math.round((cpuMs * 10_000) / records) / 10,
      ...(waitMs > 0 && records > 0 && { waitMsPerRecord: Math.round((waitMs * 1000) / records) / 1000 }),
      problems: problems.map(({ message, place, count }) => ({ message, place, count })),
    };
  }
}

/** Both versions, each on its own copy of one state, given the same records and compared one by one. */
export class Pair {
  old: VersionRun | undefined;
  new!: VersionRun;
  readonly recordScore = new Score();
  readonly timerScore = new Score();
  watermark = NO_WATERMARK;
  records = 0;
  /** Records that there was no time for. */
  missed = 0;
  private readonly figures = { old: new Figures(), new: new Figures() };
  private readonly differences: TrialReport['differences'] = [];
  /** Earlier ones are not ended, since their timers may yet give a stray value. */
  private readonly runs: VersionRun[] = [];
  private differing = 0;
  private waveSize = 1;
  private waves = 0;

  constructor(
    private readonly versions: Versions,
    private readonly setup: TrialSetup,
  ) {
    this.restart();
  }

  /** Goes on from empty state, and keeps the figures. */
  restart(): void {
    const { versions, setup } = this;
    this.old = versions.old && new VersionRun(versions.old, setup.node);
    this.new = new VersionRun(versions.new, setup.node);
    this.runs.push(...(this.old ? [this.old, this.new] : [this.new]));
    this.watermark = NO_WATERMARK;
  }

  load(copies: Uint8Array[], only?: 'broadcast' | 'keys'): void {
    const out = new ByteWriter();
    for (const rows of copies) {
      for (const row of readStateRows(rows)) {
        if (!only || (row.group === BROADCAST_GROUP) === (only === 'broadcast')) writeStateRow(out, row);
      }
    }
    this.old?.state.load(Buffer.from(out.bytes()));
    if (this.setup.keepsState) this.new.state.load(Buffer.from(out.bytes()));
  }

  /** Migrates the state of these keys and the broadcast state, whether or not a record reads it. */
  migrate(keys: Iterable<string>, deadline: number): void {
    const { state, version } = this.new;
    const check = (cells: readonly Cell[], whose: string): void => {
      for (const cell of cells) {
        const problem = this.new.tryMigration(cell);
        // A value that already fails an earlier migration is not this version's doing.
        if (!problem || this.old?.tryMigration(cell)) continue;
        version.fault({ ...problem, message: `${problem.message} (${whose})` }, /\bmigrate\b/);
      }
    };
    check(state.broadcast.cells, 'the broadcast state');
    for (const key of keys) {
      check(state.get(key)?.cells ?? [], `key "${key}"`);
      if (performance.now() > deadline) return;
    }
  }

  /** Runs at least one record, and gives how many it had time for. */
  async run(input: Batch, deadline: number): Promise<number> {
    let done = 0;
    while (done < input.length && (done === 0 || performance.now() < deadline)) {
      const began = performance.now();
      const rows = Array.from({ length: Math.min(this.waveSize, input.length - done) }, (_, at) => done + at);
      await this.wave(input, rows);
      done += rows.length;
      // A version that awaits gets several records at once, as long as a wave stays short.
      const size = performance.now() - began < SLOW_WAVE_MS ? this.waveSize * 2 : this.waveSize >> 1;
      this.waveSize = Math.max(1, Math.min(size, this.new.runner.concurrency));
    }
    this.records += done;
    return done;
  }

  /** Fires each key's timers up to a time, and at most so many times of them. */
  async fire(until: number, timesPerKey: number, deadline: number): Promise<void> {
    const runs = this.old ? [this.old, this.new] : [this.new];
    for (const key of new Set(runs.flatMap(({ state }) => [...state.keys()]))) {
      for (let fired = 0, last = -Infinity; fired < timesPerKey; fired++) {
        const due = Math.min(...runs.map(({ state }) => state.dueOf(key)).filter((time) => time > last));
        if (due === Infinity || due > until) break;
        if (performance.now() > deadline) return;
        const old = await this.old?.timers(key, this.watermark, due);
        this.compare(undefined, old, await this.new.timers(key, this.watermark, due), this.timerScore);
        last = due;
      }
    }
  }

  report(): TrialReport {
    const { records, missed, differing, differences, figures, runs } = this;
    return {
      service: this.setup.service,
      records,
      missed,
      ...(this.old && { old: figures.old.of(this.old.version, runs, records) }),
      new: figures.new.of(this.new.version, runs, records),
      differing,
      differences,
    };
  }

  dispose(): void {
    for (const { runner } of this.runs) runner.dispose();
  }

  private async wave(input: Batch, rows: number[]): Promise<void> {
    const reads = (row: number): boolean => this.setup.sharedInputs.includes(input.inputOf(row));
    const runOld = (): Promise<(Result | undefined)[]> =>
      Promise.all(rows.map((row) => (reads(row) ? this.old?.record(input, row, this.watermark) : undefined)));
    // Whichever goes first warms the caches for the other, so they take turns.
    const early = this.waves++ % 2 === 1 ? await runOld() : undefined;
    const results = await Promise.all(rows.map((row) => this.new.record(input, row, this.watermark)));
    const olds = early ?? (await runOld());
    for (const [at, row] of rows.entries()) this.compare(input.values[row], olds[at], results[at], this.recordScore);
  }

  private compare(input: unknown, old: Result | undefined, result: Result, score: Score): void {
    const { failure } = result;
    if (failure?.reason === 'altered') {
      this.new.version.fault(alteration(failure));
      result.failure = undefined;
    }
    score.add(old, result);
    this.figures.new.add(result);
    if (!old) return;
    this.figures.old.add(old);
    if (isDeepStrictEqual(old.outputs, result.outputs)) return;
    if (this.differing++ >= MAX_DIFFERENCES) return;
    const shown = ({ outputs }: Result): unknown[] => outputs.slice(0, MAX_OUTPUTS_SHOWN).map(printable);
    this.differences.push({
      ...(input !== undefined && { input: printable(input) }),
      old: shown(old),
      new: shown(result),
    });
  }
}

function alteration({ message, place }: Problem): Problem {
  const hint =
    'Make a copy, as in { ...record, speed }: other services, and the undoing of a failure, use the original.';
  return { message: `the new version alters a record or an old state: ${message}`, place, hint };
}

/** A report crosses threads and is sent as JSON, whatever the service emitted. */
function printable(value: unknown): unknown {
  try {
    return JSON.parse(JSON.stringify(value));
  } catch {
    return inspect(value, { depth: 8, breakLength: Infinity });
  }
}
