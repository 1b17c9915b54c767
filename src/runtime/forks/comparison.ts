/** Two forks over one log, of the running version and of the new one, whose output is compared turn by turn. */
import { inspect, isDeepStrictEqual } from 'node:util';
import type { Problem } from '../../base/errors.js';
import { type FieldCensus, joinCensus, type UnseenField } from '../../formats/codec.js';
import type { LogReader, StateStore } from '../../storage/contracts.js';
import type { TopologyNode } from '../../workflow/topology.js';
import { Batch } from '../engine/batch.js';
import { deepFreeze, isAlteration } from '../engine/frozen.js';
import { failureLetter, type TurnListener } from '../engine/job.js';
import type { KeyedState } from '../engine/keyed-state.js';
import { MAIN_OUTPUT, type Outcome } from '../engine/outcome.js';
import { MaxKeysError } from '../engine/program.js';
import type { Untracked } from '../engine/replica.js';
import type { Turn } from '../engine/turn.js';
import { MemoryLog } from '../executor/memory.js';
import type { TrialReport, VersionFigures } from '../public/changes.js';
import { NO_WATERMARK } from '../time/node-time.js';
import { Fork, type ForkListener, KEYED_GROUPS } from './fork.js';
import { Playback } from './playback.js';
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
const FEW_FAILURES = 3;
const CLEAR_SHARE = 0.05;
const NEW_FIELD = 'If the name is right and the field is rare, pass --no-trial.';
/** Fewer say nothing of which fields a feed has. */
const LEAST_RECORDS = 3;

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

export class Comparison extends Playback<VersionRun> {
  readonly recordScore = new Score('recent records');
  readonly timerScore = new Score('timers');
  private readonly old: VersionRun | undefined;
  private readonly new: VersionRun;
  protected readonly runs: VersionRun[];
  private readonly differences: TrialReport['differences'] = [];
  private differing = 0;

  constructor(
    versions: Versions,
    private readonly setup: TrialSetup,
    /** Told of the new version's outputs. */
    private readonly heard?: (key: string, outputs: unknown[]) => void,
  ) {
    super(versions.new);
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

  /** The fields that only the new version reads, and that none of its records has had. */
  get unseenFields(): UnseenField[] {
    const { records = 0, unseen = [] } = this.new.census ?? {};
    const known = this.old?.version.program.query?.fields.map((path) => path.join('.')) ?? [];
    return records < LEAST_RECORDS ? [] : unseen.filter(({ path }) => !known.includes(path));
  }

  /** The state that a version has written so far. */
  stateOf(side: Side): Uint8Array | undefined {
    const state = this[side]?.state;
    return state?.copy([...state.keys()]);
  }

  report(missed: number): TrialReport {
    const { records, differing, differences } = this;
    const old = this.old && { old: this.old.figures(records) };
    const { service } = this.setup;
    const figures = this.new.figures(records);
    figures.problems.push(...this.unseenFields.map(({ message }) => ({ message, count: records })));
    return { service, records, missed, ...old, new: figures, differing, differences };
  }

  close(): void {
    for (const { forks } of this.runs) for (const fork of forks) fork.close();
  }

  protected override async runForks(): Promise<void> {
    await super.runForks();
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
  // The first has had all the records.
  const [{ unseenFields: unseen }] = comparisons;
  // With a near name in the records it is a slip, which would make every value NULL.
  const slips = unseen.filter(({ suggests }) => suggests).map(({ message }) => ({ message, hint: NEW_FIELD }));
  return {
    report,
    refusals: [...faults, ...slips, ...(clear ? describe(clear) : [])],
    warnings: [
      ...(!clear && scores.length > 0 ? describe(scores[0]) : []),
      ...unseen.map(({ message }) => ({ message })),
    ],
  };
}

/** Listens to one version's forks. Only the new version meets frozen values; the running one runs as it does live. */
class VersionRun implements ForkListener {
  /** Newest first. Earlier ones stay open, since a plain timer in them may yet give an untracked value. */
  readonly forks: Fork[] = [];
  private readonly turns: [Turn, seq: number][] = [];
  private readonly totals = { outputs: 0, errors: 0, cpuMs: 0, waitMs: 0 };
  private readonly problems: CountedProblem[] = [];
  census: FieldCensus | undefined;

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
    const stateOf = version.side === 'new' ? () => new CheckedState(version) : undefined;
    const options = { plan, nodes: [node.id], log, store, codecs, programOf: () => program, stateOf, listener: this };
    version.enter();
    this.forks.unshift(await Fork.open(options));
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
    if (tally.census) this.census = joinCensus(this.census, tally.census);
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
