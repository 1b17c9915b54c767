/** Two forks over one log, of the running version and of the new one, whose output is compared turn by turn. */
import { inspect, isDeepStrictEqual } from 'node:util';
import type { Problem } from '../../base/errors.js';
import type { LogReader, StateStore } from '../../storage/contracts.js';
import { EntryKind, type Tick } from '../../storage/entries.js';
import type { TopologyNode } from '../../workflow/topology.js';
import { Batch } from '../engine/batch.js';
import type { KeyEntry } from '../engine/cells.js';
import { jsonWithRecord } from '../engine/dead-letter.js';
import type { Retry } from '../engine/decode.js';
import { deepFreeze, isAlteration } from '../engine/frozen.js';
import { failureLetter, type TurnListener } from '../engine/job.js';
import type { KeyedState } from '../engine/keyed-state.js';
import { MAIN_OUTPUT, type Outcome } from '../engine/outcome.js';
import { MaxKeysError } from '../engine/program.js';
import type { Untracked } from '../engine/replica.js';
import type { Turn } from '../engine/turn.js';
import { MemoryLog } from '../executor/memory.js';
import type { InputRecord } from '../executor/recorder.js';
import type { TrialReport, VersionFigures } from '../public/changes.js';
import { END_OF_TIME, NO_WATERMARK } from '../time/node-time.js';
import { Fork, type ForkListener, KEYED_GROUPS } from './fork.js';
import {
  CheckedState,
  type CountedProblem,
  countProblem,
  type Side,
  type TrialSetup,
  type Version,
} from './version.js';

const MAX_DIFFERENCES = 5;
const MAX_OUTPUTS_SHOWN = 10;
/** Epochs grow to this size, or to the service's concurrency, for as long as they are quick. */
const EPOCH_RECORDS = 32;
const SLOW_EPOCH_MS = 500;
const FIRST_STRIDE_MS = 1000;
const FEW_FAILURES = 3;
const CLEAR_SHARE = 0.05;

export interface Versions {
  old?: Version;
  new: Version;
}

/** What a version made of one record, or of one key's timers of one time. */
interface Result {
  key: string;
  /** Left out for timers. */
  record?: { value: unknown };
  outputs: unknown[];
  failure?: Problem;
}

/** Failures among the records, or the timers, that at least one version could handle. */
class Score {
  cases = 0;
  onlyNew = 0;
  readonly problems: CountedProblem[] = [];
  private onlyOld = 0;

  constructor(readonly unit: string) {}

  add(old: Result | undefined, { failure }: Result): void {
    if (failure && old?.failure) return;
    this.cases++;
    if (old?.failure) this.onlyOld++;
    if (!failure) return;
    this.onlyNew++;
    countProblem(this.problems, failure);
  }

  /** With no running version to compare, a minority of failures may be the feed's fault. */
  isClearlyWorse(compared: boolean): boolean {
    const excess = this.onlyNew - this.onlyOld;
    return excess > this.cases / 2 || (compared && excess >= FEW_FAILURES && excess >= this.cases * CLEAR_SHARE);
  }
}

export class Comparison {
  readonly recordScore = new Score('recent records');
  readonly timerScore = new Score('timers');
  records = 0;
  private readonly old: VersionRun | undefined;
  private readonly new: VersionRun;
  private readonly runs: VersionRun[];
  private readonly differences: TrialReport['differences'] = [];
  private differing = 0;
  private log = new MemoryLog();
  private watermark = NO_WATERMARK;
  private epochRecords = 1;
  private timers = 0;

  constructor(
    versions: Versions,
    private readonly setup: TrialSetup,
    /** Told of the new version's outputs. */
    private readonly heard?: (key: string, outputs: unknown[]) => void,
  ) {
    this.old = versions.old && new VersionRun(versions.old, setup.sharedInputs);
    this.new = new VersionRun(versions.new);
    this.runs = this.old ? [this.old, this.new] : [this.new];
  }

  /** How many keys hold state, in the fork that has more. */
  get keys(): number {
    return Math.max(...this.runs.map(({ state }) => state.size));
  }

  /** Opens both forks on that state and a new log. The figures of earlier forks are kept. */
  async open(store: StateStore): Promise<void> {
    this.log = new MemoryLog();
    this.watermark = NO_WATERMARK;
    for (const run of this.runs) await run.open(this.log, store);
  }

  /** Adds the state of further keys. Each fork keeps its own broadcast state. */
  async addKeys(store: StateStore): Promise<void> {
    for (const { fork } of this.runs) await fork.load(store, KEYED_GROUPS);
  }

  /** The state that a version has written so far. */
  stateOf(side: Side): Uint8Array | undefined {
    const state = this[side]?.state;
    return state?.copy([...state.keys()]);
  }

  /** Gives both forks the records, each at the watermark that it met, for as long as there is time. */
  async play(records: InputRecord[], hasTime: () => boolean): Promise<void> {
    const { id, name } = this.new.version.node;
    // A record that fails would cancel the untracked promises of the others in its epoch.
    const untracked = this.runs.some(({ version }) => version.program.definition.untracked);
    const most = untracked ? 1 : Math.max(EPOCH_RECORDS, this.setup.new.deployments[name].concurrency);
    for (let at = 0; at < records.length; ) {
      const { watermark } = records[at];
      await this.advance(watermark, hasTime);
      if (!hasTime()) return;
      for (let size = 0; size < this.epochRecords && records[at]?.watermark === watermark; size++) {
        const { input, time, value } = records[at++];
        const retry: Retry = { node: name, input, time, record: value };
        this.log.append(EntryKind.retry, id, { payload: jsonWithRecord(retry) });
        this.records++;
      }
      const began = performance.now();
      await this.runForks();
      const isQuick = performance.now() - began < SLOW_EPOCH_MS;
      this.epochRecords = isQuick ? Math.min(this.epochRecords * 2, most) : Math.ceil(this.epochRecords / 2);
    }
  }

  /**
   * Moves the clock towards an event time, until time is up or so many timers have fired. It goes in growing strides,
   * since one leap could fire a timer that sets itself again millions of times.
   */
  async advance(target: number, hasTime: () => boolean, timers = Infinity): Promise<void> {
    const enough = this.timers + timers;
    for (let stride = FIRST_STRIDE_MS; this.watermark < target && this.timers < enough && hasTime(); stride *= 2) {
      const due = target - this.watermark > stride ? Math.min(...this.runs.map((run) => run.nextDue())) : -Infinity;
      const watermark = Math.min(target, Math.max(this.watermark, due) + stride);
      if (watermark >= END_OF_TIME) return;
      this.watermark = watermark;
      this.log.append(EntryKind.tick, 0, {
        payload: JSON.stringify({ wall: 0, sources: {}, watermark } satisfies Tick),
      });
      await this.runForks();
    }
  }

  report(missed: number): TrialReport {
    const { records, differing, differences } = this;
    const old = this.old && { old: this.old.figures(records) };
    const { service } = this.setup;
    return { service, records, missed, ...old, new: this.new.figures(records), differing, differences };
  }

  close(): void {
    for (const { forks } of this.runs) for (const fork of forks) fork.close();
  }

  private async runForks(): Promise<void> {
    // Whichever goes first warms the caches for the other, so they take turns.
    for (const { version, fork } of this.runs.reverse()) {
      version.enter();
      await fork.run();
    }
    this.log.trim(this.log.readable);
    const [olds, news] = [this.old?.takeResults(), this.new.takeResults()];
    for (const id of new Set([...news.keys(), ...(olds?.keys() ?? [])])) {
      this.compare(olds?.get(id), news.get(id) ?? { key: '', outputs: [] });
    }
  }

  private compare(found: Result | undefined, result: Result): void {
    const { key, record } = result;
    this.heard?.(key, result.outputs);
    // A timer that only one version set is compared with nothing. A record that only the new one reads is not compared.
    const old = found ?? (this.old && !record ? { key, outputs: [] } : undefined);
    if (!record) this.timers++;
    (record ? this.recordScore : this.timerScore).add(old, result);
    if (!old || isDeepStrictEqual(old.outputs, result.outputs) || this.differing++ >= MAX_DIFFERENCES) return;
    const shown = ({ outputs }: Result): unknown[] => outputs.slice(0, MAX_OUTPUTS_SHOWN).map(printable);
    this.differences.push({ ...(record && { input: printable(record.value) }), old: shown(old), new: shown(result) });
  }
}

export interface Findings {
  report: TrialReport;
  refusals: Problem[];
  warnings: Problem[];
}

/** Refuses a version that has a fault or is clearly worse, and warns of one that fails now and then. */
export function judge(report: TrialReport, comparisons: Comparison[], versions: Versions): Findings {
  const scores = comparisons
    .flatMap(({ recordScore, timerScore }) => [recordScore, timerScore])
    .filter(({ onlyNew }) => onlyNew > 0)
    .sort((a, b) => b.onlyNew / b.cases - a.onlyNew / a.cases);
  const describe = ({ onlyNew, cases, unit, problems }: Score): Problem[] => {
    const { message, place } = problems.reduce((most, other) => (other.count > most.count ? other : most));
    const against = versions.old ? ' that the running version handles' : '';
    const failed = `the new version of "${report.service}" fails on ${onlyNew} of ${cases} ${unit}`;
    return [{ message: `${failed}${against}: ${message}`, place }];
  };
  const clear = scores.find((score) => score.isClearlyWorse(versions.old !== undefined));
  const faults = versions.new.faults.map(({ message, place, hint }) => ({ message, place, hint }));
  return {
    report,
    refusals: [...faults, ...(clear ? describe(clear) : [])],
    warnings: !clear && scores.length > 0 ? describe(scores[0]) : [],
  };
}

/** Listens to one version's forks. Only the new version meets frozen values; the running one runs as it does live. */
class VersionRun implements ForkListener {
  /** Newest first. Earlier ones stay open, since a plain timer in them may yet give an untracked value. */
  readonly forks: Fork[] = [];
  private readonly turns: [Turn, seq: number][] = [];
  private readonly totals = { outputs: 0, errors: 0, cpuMs: 0, waitMs: 0 };
  private readonly problems: CountedProblem[] = [];

  /** `inputs` names those that it reads, if not all. */
  constructor(
    readonly version: Version,
    private readonly inputs?: string[],
  ) {}

  get fork(): Fork {
    return this.forks[0];
  }

  get state(): KeyedState {
    return this.fork.stateOf(this.version.node.id);
  }

  async open(log: LogReader, store: StateStore): Promise<void> {
    const { version } = this;
    const { plan, node, program, codecs } = version;
    const newState = version.side === 'new' ? () => new CheckedState(version) : undefined;
    const options = { plan, nodes: [node.id], log, store, codecs, programOf: () => program, newState, listener: this };
    version.enter();
    this.forks.unshift(await Fork.open(options));
  }

  nextDue(): number {
    const { state } = this;
    return [...state.keys()].reduce((least, key) => Math.min(least, (state.get(key) as KeyEntry).due), Infinity);
  }

  input(batch: Batch): Batch {
    const { inputs, version } = this;
    if (version.side === 'new') for (const value of batch.values) deepFreeze(value);
    if (!inputs) return batch;
    const rows = [...batch.values.keys()].filter((row) => inputs.includes(batch.inputOf(row)));
    return rows.length === batch.length ? batch : Batch.merge(rows.map((row) => batch.slice(row, row + 1)));
  }

  /** Turns are read later, since time spent here would count as the version's cost. */
  readonly turn: TurnListener = (turn, seq) => void this.turns.push([turn, seq]);

  /** A record's result goes by its place in the log, and that of timers by their time and key. */
  takeResults(): Map<number | string, Result> {
    const results = new Map<number | string, Result>();
    for (const [turn, seq] of this.turns.splice(0)) {
      const id = turn.firing ? `${turn.firing.time} ${turn.key}` : seq;
      const result = results.get(id) ?? {
        key: turn.key,
        record: turn.firing ? undefined : { value: turn.value },
        outputs: [],
      };
      results.set(id, result);
      for (const { kind, name, value } of turn.emissions ?? []) {
        if (kind !== 'value' || (name !== MAIN_OUTPUT && !this.version.node.sideOutputs.includes(name))) continue;
        result.outputs.push(name === MAIN_OUTPUT ? value : { [name]: value });
        this.totals.outputs++;
      }
      const failed = turn.failure ?? turn.emissions?.findLast(({ kind }) => kind === 'failure');
      if (failed && !(failed.error instanceof MaxKeysError)) result.failure = this.failureOf(turn, failed.error);
    }
    return results;
  }

  output(_node: TopologyNode, { tally }: Outcome): void {
    this.totals.cpuMs += tally.cpuMs;
    this.totals.waitMs += tally.waitMs;
    const { state } = this;
    if (!(state instanceof CheckedState)) return;
    this.totals.cpuMs -= Math.min(tally.cpuMs, state.freezingMs);
    state.freezingMs = 0;
  }

  untracked({ problem }: Untracked): void {
    if (problem === undefined) this.totals.outputs++;
    else this.version.leftTurn(problem);
  }

  figures(records: number): VersionFigures {
    const { outputs, errors, cpuMs, waitMs } = this.totals;
    const { program, faults } = this.version;
    return {
      version: program.version,
      outputs,
      errors: faults.reduce((sum, fault) => sum + fault.count, errors),
      microsecondsPerRecord: records === 0 ? 0 : Math.round((cpuMs * 10_000) / records) / 10,
      ...(waitMs > 0 && records > 0 && { waitMsPerRecord: Math.round((waitMs * 1000) / records) / 1000 }),
      problems: [...faults, ...this.problems].map(({ message, place, count }) => ({ message, place, count })),
    };
  }

  /** Undefined for an alteration of a frozen value, which is a fault of the version and not one record's failure. */
  private failureOf(turn: Turn, error: unknown): Problem | undefined {
    const { version } = this;
    const letter = failureLetter(turn, error, '', version.program);
    // A turn that reached no replica failed while its key was worked out.
    const place = letter.place ?? (turn.replica ? version.placeNear() : version.placeNear(/\bkey\b/));
    if (version.side === 'new' && isAlteration(error)) {
      const hint =
        'Make a copy, as in { ...record, speed }: other services, and the undoing of a failure, use the original.';
      version.fault({ message: `the new version alters a record or an old state: ${letter.error}`, place, hint });
      return undefined;
    }
    this.totals.errors++;
    countProblem(this.problems, { message: letter.error, place });
    return { message: letter.error, place };
  }
}

/** A report crosses threads and is sent as JSON, whatever the service emitted. */
function printable(value: unknown): unknown {
  try {
    return JSON.parse(JSON.stringify(value));
  } catch {
    return inspect(value, { depth: 8, breakLength: Infinity });
  }
}
