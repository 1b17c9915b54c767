/**
 * One version of a service on a spare thread: its program, and the faults that are found in it. Its modules are loaded
 * sealed until they are known to have `trial: true`.
 */

import { isDeepStrictEqual } from 'node:util';
import { messageOf, type Place, type Problem } from '../../base/errors.js';
import type { Codecs } from '../../formats/codec.js';
import type { TableChange } from '../../storage/table-store.js';
import { type Plan, tablesReadBy } from '../../workflow/plan.js';
import { type TopologyNode, topologyOf } from '../../workflow/topology.js';
import type { Cell } from '../engine/cells.js';
import { deepFreeze, FrozenState } from '../engine/frozen.js';
import { stateProblem } from '../engine/plain-data.js';
import type { LoadedModule, Program } from '../engine/program.js';
import { HeldTables } from '../engine/tables.js';
import { tracker } from '../engine/turn-tracker.js';
import { programOf } from '../executor/pools.js';
import type { InputRecord } from '../executor/recorder.js';
import type { Bundle } from '../modules/bundle.js';
import { findInCode, placeInCode } from '../modules/locate.js';
import { loadModule, ModuleCache } from '../modules/module-cache.js';
import { OPT_IN_HINT, sealOf } from '../modules/seal.js';
import type { NotTried } from '../public/changes.js';

const MAX_PROBLEMS = 5;
const LEAVES_TURN = /\b(set(Timeout|Interval|Immediate)|queueMicrotask|nextTick|observeOn|subscribeOn)\b/;
const MAY_LEAVE_TURN = /\bnew [\w.]*(Observable|Subject)\b|\.subscribe\(/;

export type Side = NotTried['side'];
export type CountedProblem = Problem & { count: number };

/** The two plans whose versions of one service are tried. */
export interface TrialSetup {
  service: string;
  /** Left out for a new service, and if the running version cannot be tried. */
  old?: Plan;
  new: Plan;
  bundles: Record<string, Bundle>;
  /** By id, what gives today's rows of each table that either version reads. */
  tables?: Record<string, TableChange[]>;
  /** Names the running version's state. The new version inherits that state if it has the same table. */
  table: number;
  /** The names of the inputs that the running version reads too. */
  sharedInputs: string[];
  /** The bundles that may reach the outside world. */
  unsealed: string[];
}

export class Version {
  readonly plan: Plan;
  readonly node: TopologyNode;
  readonly program: Program;
  readonly bundle: Bundle;
  /** What is wrong however seldom it happens. */
  readonly faults: CountedProblem[] = [];
  private readonly places = new Map<string, Place>();
  private readonly held = new HeldTables();

  constructor(
    readonly side: Side,
    setup: TrialSetup,
    seals: Seals,
    readonly codecs: Codecs,
  ) {
    this.enter();
    this.plan = setup[side] as Plan;
    this.node = topologyOf(this.plan).get(this.plan.ids[setup.service]) as TopologyNode;
    this.bundle = setup.bundles[this.plan.deployments[setup.service].bundle];
    // Each has its own modules, or two versions that differ only in params would share their variables.
    const modules = new ModuleCache(seals.load);
    modules.add(setup.bundles);
    for (const id of tablesReadBy(this.plan, [setup.service])) this.addRows(id, setup.tables?.[id] ?? []);
    this.program = programOf(this.plan, this.node, (hash) => modules.get(hash), codecs, this.held);
    if (this.program.definition.trial === false) seals.optOut(side, this.bundle);
  }

  /** Only the newest version of a table is kept. */
  addRows(table: string, changes: TableChange[]): void {
    tracker.storing(() => this.held.add(table, Infinity, changes));
  }

  /** Call it before the version's code runs, so that the main thread knows which version to blame for a hang. */
  enter(): void {
    tracker.enterVersion(this.side);
  }

  /** Undefined if the record feeds a broadcast state, or has no key. */
  keyOf({ value, input }: InputRecord): string | undefined {
    const { program } = this;
    this.enter();
    try {
      return !this.node.keyed || program.broadcastOf(value, input) ? undefined : program.keyOf(value, input);
    } catch {
      return undefined;
    }
  }

  /** Migrates a value without storing it, and gives what went wrong. */
  tryMigration(cell: Cell): Problem | undefined {
    const { program } = this;
    if (cell.stamp === program.stamp) return undefined;
    this.enter();
    try {
      const message = stateProblem(cell.name, program.migrate(cell).value, undefined);
      return message ? { message } : undefined;
    } catch (error) {
      return { message: messageOf(error), place: program.locate(error) };
    }
  }

  /** A problem with no place gets the first line that one of the patterns matches. */
  fault(problem: Problem, ...near: RegExp[]): void {
    countProblem(this.faults, { ...problem, place: problem.place ?? this.placeNear(...near) });
  }

  leftTurn(message: string): void {
    const hint = 'To let such values through without guarantees, set `untracked: true` in the service.';
    this.fault({ message, hint }, LEAVES_TURN, MAY_LEAVE_TURN);
  }

  placeNear(...patterns: RegExp[]): Place {
    const place = this.places.get(patterns.join()) ?? placeInCode(this.bundle, ...patterns);
    this.places.set(patterns.join(), place);
    return place;
  }
}

/** Problems from one line count as one, since their messages often hold a record's values. */
export function countProblem(problems: CountedProblem[], problem: Problem): void {
  const shape = ({ place, message }: Problem): string =>
    `${place?.file}:${place?.line} ${message.replace(/\d+/g, '').slice(0, 12)}`;
  const known = problems.find((other) => shape(other) === shape(problem));
  if (known) known.count++;
  else if (problems.length < MAX_PROBLEMS) problems.push({ ...problem, count: 1 });
}

/** What can be told of two key functions from their source text alone. */
export function compareKeyText(old: Version, next: Version): { sameText: boolean; paramsMatter: boolean } {
  const text = keyText(next);
  const paramsMatter = !isDeepStrictEqual(paramsReadBy(text, old), paramsReadBy(text, next));
  return { sameText: text === keyText(old), paramsMatter };
}

/** Each that a key function's text names as `params.NAME`, or all of them where it passes them on. */
function paramsReadBy(text: string, { program: { params } }: Version): unknown[] {
  // The function's own `{ params }` is no use of them.
  const uses = text.replace(/^([^)]*)\bparams\b(?!:)/, '$1').matchAll(/\bparams\b(?:\.(\w+))?/g);
  return [...uses].map(([, name]) => (name === undefined ? params : params[name]));
}

/** Leaves out the name of the record's parameter, which the compiler may change. */
function keyText({ program }: Version): string {
  const text = String(program.definition.key);
  const name = /^[^(]*\((\w+)[,)]/.exec(text)?.[1];
  return (name ? text.replace(new RegExp(`(?<![\\w.$"'])${name}\\b`, 'g'), '#') : text).replace(/\n\s*/g, '');
}

/** The new version's state. Its values are frozen, and one that is not plain data is a fault. */
export class CheckedState extends FrozenState {
  /** Time spent on freezing, which is no part of the version's cost. */
  freezingMs = 0;

  constructor(private readonly version: Version) {
    super();
  }

  override load(rows: Uint8Array): void {
    super.load(rows);
    for (const cell of this.broadcast.cells) deepFreeze(cell.value);
  }

  override check(name: string, value: unknown, old?: unknown): void {
    try {
      super.check(name, value, old);
    } catch (error) {
      const hint = 'Keep state as plain data: objects, arrays, Maps, Sets, Dates, strings and numbers.';
      const escaped = name.replace(/\W/g, '\\$&');
      const near = [new RegExp(`["'\`]${escaped}["'\`]`), new RegExp(`\\b${escaped}:`)];
      this.version.fault({ message: messageOf(error), hint }, ...near);
      throw error;
    }
  }

  protected override freeze(value: unknown): void {
    const began = performance.now();
    super.freeze(value);
    this.freezingMs += performance.now() - began;
  }
}

/** Why a trial cannot go on: a version may not be run, or bundles that were loaded sealed have `trial: true`. */
export type Halt = NotTried | { optedIn: string[] };
export type Halting<T> = { result: T } | { halt: Halt };

/** Loads the modules of one trial, and halts the trial when one of them may not go on. */
export class Seals {
  private readonly sealed = new Set<string>();
  private readonly optedIn: string[] = [];
  private notTried: NotTried[] = [];
  private onHalt = (): void => {};

  constructor(private readonly setup: TrialSetup) {}

  /** The new version comes first, since without it there is nothing to try again. */
  get halt(): Halt | undefined {
    const { optedIn, notTried } = this;
    return optedIn.length > 0 ? { optedIn } : (notTried.find(({ side }) => side === 'new') ?? notTried[0]);
  }

  readonly load = (bundle: Bundle, hash: string): LoadedModule => {
    if (this.setup.unsealed.includes(hash)) return loadModule(bundle);
    let module: LoadedModule | undefined;
    this.sealed.add(hash);
    this.listen(hash);
    try {
      module = loadModule(bundle, sealOf(bundle));
      return module;
    } finally {
      if (optsIn(bundle, module)) {
        this.optedIn.push(hash);
        this.onHalt();
      }
    }
  };

  optOut(side: Side, bundle: Bundle): void {
    this.notTried.push({ side, reason: 'it has `trial: false`', place: placeInCode(bundle, /\btrial:/) });
  }

  /** From here on, only what the modules do next counts. */
  forgetLoading(): void {
    this.notTried = [];
    for (const hash of this.sealed) this.listen(hash);
  }

  /** Work that was halted ran on stand-ins, so its result means nothing, and it may never end. */
  async unlessHalted<T>(work: () => T | Promise<T>): Promise<Halting<T>> {
    try {
      const result = await new Promise<T | undefined>((resolve, reject) => {
        this.onHalt = () => resolve(undefined);
        Promise.resolve(this.halt ? undefined : work()).then(resolve, reject);
      });
      return this.halt ? { halt: this.halt } : { result: result as T };
    } catch (error) {
      if (!this.halt) throw error;
      return { halt: this.halt };
    }
  }

  private listen(hash: string): void {
    const { bundles, old, service } = this.setup;
    // If both use the bundle, the trial without the running version shows whether the new one reaches out too.
    const side = bundlesOfService(old, service).includes(hash) ? 'old' : 'new';
    sealOf(bundles[hash]).onNextReach(({ what, place }) => {
      this.notTried.push({ side, reason: `it ${what}`, place, hint: OPT_IN_HINT });
      this.onHalt();
    });
  }
}

/** The hashes of a service's code, and of the code of its migrations. */
export function bundlesOfService(plan: Plan | undefined, service: string): string[] {
  const deployment = plan?.deployments[service];
  return deployment ? [deployment, ...deployment.migrations].map(({ bundle }) => bundle) : [];
}

/** A top level that needs real answers gives no definition while it is sealed, which leaves only its text. */
export function optsIn(bundle: Bundle, module: LoadedModule | undefined): boolean {
  return module ? module.definition.trial === true : findInCode(bundle, /\btrial: true\b/) !== undefined;
}
