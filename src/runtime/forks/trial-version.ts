import { messageOf, type Problem } from '../../base/errors.js';
import { Batch } from '../engine/batch.js';
import type { DeadLetter } from '../engine/dead-letter.js';
import { deepFreeze } from '../engine/frozen.js';
import type { Job, JobNode } from '../engine/job.js';
import type { Cell } from '../engine/keyed-state.js';
import { MAIN_OUTPUT, type Outcome } from '../engine/outcome.js';
import { copyOf } from '../engine/plain-data.js';
import { Program } from '../engine/program.js';
import type { Untracked } from '../engine/replica.js';
import { Runner } from '../engine/runner.js';
import { loadMigrations } from '../executor/pools.js';
import type { Bundle } from '../modules/bundle.js';
import { placeInCode } from '../modules/locate.js';
import { ModuleCache } from '../modules/module-cache.js';
import { timeAt } from '../time/node-time.js';
import type { TrialModules } from './trial-modules.js';
import type { Pulse, Side, TrialSetup, VersionSetup } from './trial-protocol.js';
import { CheckedState, TrialState } from './trial-state.js';

const FAILURES = ['error', 'timeout', 'migration'];
const ALTERS = /Cannot (assign to read only|(add|delete|define|redefine) property|alter a Map)|is not extensible/;
const LEAVES_TURN = /\b(delay(When)?|(buffer|debounce|audit|sample|window)Time|observeOn|interval|timer|setTimeout)\b/;
const MAY_LEAVE_TURN = /\b((merge|concat|switch|exhaust)Map|startWith)\b/;
const MAX_PROBLEMS = 5;

export type CountedProblem = Problem & { count: number };

/** Problems from one line count as one, since their messages often hold a record's values. */
export function sameProblem(a: Problem, b: Problem): boolean {
  const shape = ({ message }: Problem): string => message.replace(/\d+/g, '').slice(0, 12);
  return a.place?.file === b.place?.file && a.place?.line === b.place?.line && shape(a) === shape(b);
}

export function countProblem(problems: CountedProblem[], problem: Problem): void {
  const known = problems.find((other) => sameProblem(other, problem));
  if (known) known.count++;
  else if (problems.length < MAX_PROBLEMS) problems.push({ ...problem, count: 1 });
}

/** What a version made of one record, or of one key's timers of one time. */
export interface Result {
  outputs: unknown[];
  failure?: Problem & { reason: string };
  cpuMs: number;
  waitMs: number;
}

/** One of the two versions in a trial. */
export class Version {
  readonly program: Program;
  readonly bundle: Bundle;
  /** What is wrong however seldom it happens. */
  readonly faults: CountedProblem[] = [];
  private readonly places = new Map<string, Problem['place']>();

  constructor(
    readonly side: Side,
    { service, bundles }: TrialSetup,
    { bundle, params, migrations }: VersionSetup,
    readonly pulse: Pulse,
    { load }: TrialModules,
  ) {
    pulse.beat(side);
    // Each has its own modules, or two versions that differ only in params would share their variables.
    const modules = new ModuleCache(load);
    modules.add(bundles);
    const steps = loadMigrations(migrations, (hash) => modules.get(hash));
    this.bundle = bundles[bundle];
    this.program = new Program(service, modules.get(bundle), params, steps);
  }

  fault(problem: Problem, ...near: RegExp[]): void {
    countProblem(this.faults, { ...problem, place: problem.place ?? this.placeNear(...near) });
  }

  placeNear(...patterns: RegExp[]): Problem['place'] {
    const id = patterns.join();
    if (!this.places.has(id)) this.places.set(id, placeInCode(this.bundle, ...patterns));
    return this.places.get(id);
  }
}

/** A version on one copy of the state. Only the new one meets frozen values; the old one runs as it does live. */
export class VersionRun {
  readonly state: TrialState;
  readonly runner: Runner;
  untrackedOutputs = 0;

  constructor(
    readonly version: Version,
    private readonly node: JobNode,
  ) {
    version.pulse.beat(version.side);
    this.state =
      version.side === 'new' ? new CheckedState((name, problem) => this.onFlaw(name, problem)) : new TrialState();
    this.runner = new Runner(version.program, (stray) => this.onUntracked(stray), this.state);
  }

  record(from: Batch, row: number, watermark: number): Promise<Result> {
    const value = from.values[row];
    const input = new Batch();
    input.input = from.inputOf(row);
    input.follow(from, row).push(this.version.side === 'new' ? deepFreeze(value) : copyOf(value), from.time(row));
    return this.submit({ input, time: timeAt(watermark) });
  }

  timers(key: string, watermark: number, until: number): Promise<Result> {
    this.state.firing = key;
    return this.submit({ input: new Batch(), time: timeAt(watermark), tick: { seq: 0, time: timeAt(until) } });
  }

  /** Migrates without storing, and gives what went wrong. */
  tryMigration(cell: Cell): Problem | undefined {
    const { program, pulse, side } = this.version;
    if (cell.stamp === program.stamp) return undefined;
    pulse.beat(side);
    try {
      const migrated = program.migrate(cell);
      if (this.state instanceof CheckedState) this.state.check(migrated.name, migrated.value);
      return undefined;
    } catch (error) {
      return { message: messageOf(error), place: program.locate(error) };
    }
  }

  private submit(job: Omit<Job, 'node' | 'done'>): Promise<Result> {
    const { pulse, side } = this.version;
    pulse.beat(side);
    this.state.checkMs = 0;
    return new Promise((resolve) => {
      const done = (outcome: Outcome): void => {
        pulse.beat(side);
        resolve(this.resultOf(outcome));
      };
      this.runner.submit({ ...job, node: this.node, done });
    });
  }

  private resultOf({ outputs, letters, tally }: Outcome): Result {
    const result: Result = { outputs: [], cpuMs: Math.max(0, tally.cpuMs - this.state.checkMs), waitMs: tally.waitMs };
    this.state.checkMs = 0;
    for (const [name, { values }] of outputs) {
      for (const value of values) result.outputs.push(name === MAIN_OUTPUT ? value : { [name]: value });
    }
    for (const [, json] of letters) {
      const { reason, error, place } = JSON.parse(json) as DeadLetter;
      // The other reasons are side outputs that nothing reads, such as `late`.
      if (!FAILURES.includes(reason)) continue;
      const altered = reason === 'error' && this.version.side === 'new' && ALTERS.test(error);
      result.failure = { reason: altered ? 'altered' : reason, message: error, place };
      result.failure.place ??= this.version.placeNear(...(error.startsWith('key()') ? [/\bkey\b/] : []));
    }
    return result;
  }

  private onUntracked({ problem }: Untracked): void {
    if (problem === undefined) this.untrackedOutputs++;
    else {
      const hint = 'To let such values through without guarantees, set `untracked: true` in the service.';
      this.version.fault({ message: problem, hint }, LEAVES_TURN, MAY_LEAVE_TURN);
    }
  }

  private onFlaw(name: string, message: string): void {
    const hint = 'Keep state as plain data: objects, arrays, Maps, Sets, Dates, strings and numbers.';
    const escaped = name.replace(/\W/g, '\\$&');
    this.version.fault({ message, hint }, new RegExp(`["'\`]${escaped}["'\`]`), new RegExp(`\\b${escaped}:`));
  }
}
