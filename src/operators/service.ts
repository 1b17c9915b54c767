/** The definition of a service, which is what a user's module exports, and the checks of its parameters. */

import type { Observable } from 'rxjs';
import { messageOf } from '../base/errors.js';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import { didYouMean } from '../workflow/suggest.js';
import { noteOrigin } from './origins.js';

export type Params = Record<string, unknown>;

/** A table as it stood when the record in hand arrived. Read it in callbacks, and not while the pipeline is built. */
export interface Table<Row = Record<string, unknown>> {
  readonly name: string;
  /** A key is compared as text, so 550 finds "550". */
  get(key: string | number | null | undefined): Row | undefined;
  has(key: string | number | null | undefined): boolean;
  values(): IterableIterator<Row>;
  readonly size: number;
  /** All rows by key. It is another object whenever a row has changed, so a `WeakMap` can keep what is made of it. */
  readonly rows: ReadonlyMap<string, Row>;
}

export type Tables = Readonly<Record<string, Table>>;

export interface PipelineContext<P = Params> {
  params: P;
  /** Those that the workflow lists for this service. */
  tables: Tables;
}

export interface KeyContext<P = Params> {
  params: P;
  /** The name of the input that the record came from. */
  input: string;
}

// Method syntax lets a migration declare the type of the old value, which only its author knows.
export type Migration = { migrate(old: unknown, fromVersion: string): unknown }['migrate'];

/** State that every key sees. The records that feed it reach every replica, and do not enter the pipeline. */
export interface Broadcast<P = Params> {
  /** Which records feed it. Left out: those of the input that has its name. */
  when?(record: unknown, context: KeyContext<P>): boolean;
  seed(context: Pick<PipelineContext<P>, 'params'>): unknown;
  /** Returns the new state, and leaves the old one as it is. */
  reduce(state: unknown, record: unknown, context: KeyContext<P> & { time: number }): unknown;
}

export interface ServiceDefinition<In = unknown, Out = unknown, P = Params> {
  /** Shown in `status`. Migrations run when it changes. Left out: `1`. */
  version?: string | number;
  /** Records of one key reach one replica, in order, and share state. Each has its own subscription. */
  key?: (record: In, context: KeyContext<P>) => string | number;
  /** Checks the workflow's `params` and fills in defaults. A throw refuses the deployment. */
  params?: (given: Params) => P;
  /** Called once for each replica. */
  pipeline: (records$: Observable<In>, context: PipelineContext<P>) => Observable<Out>;
  /** By state name: turns the previous version's value into this version's. */
  migrate?: Record<string, Migration>;
  /** By state name: undoes `migrate` after a rollback. `fromVersion` is the version that runs again. */
  revert?: Record<string, Migration>;
  /** True lets trials and shadows reach the outside world, and false skips them. Left out: they end at such a call. */
  trial?: boolean;
  /** By state name, for `withBroadcast`. It needs a `key`. */
  broadcast?: Record<string, Broadcast<P>>;
  /** Forgets all that a key holds once it has had no record for this long, in event time. Left out: never. */
  ttl?: Duration;
  /** Gives the pipeline RxJS's own operators, on the wall clock and with no saved state, and waives the guarantees. */
  untracked?: boolean;
}

/** Declares a service. Make it the module's default export. */
export function defineService<In, Out, P = Params>(
  definition: ServiceDefinition<In, Out, P>,
): ServiceDefinition<In, Out, P> {
  noteOrigin(definition, defineService);
  return definition;
}

export type ParamsOf<Shape extends Record<string, Param<unknown>>> = { [Name in keyof Shape]: ReturnType<Shape[Name]> };

// An intersection, since with a plain function type TypeScript types `pipeline` before it has inferred the params.
export type ParamSchema<P> = ((given: Params) => P) & { readonly names: readonly string[] };

interface ParamFault {
  name: string;
  message: string;
}

/** Keeps the faults apart, so that each can be shown at its own line of a workflow. */
export class ParamError extends TypeError {
  constructor(readonly faults: ParamFault[]) {
    super(faults.map(({ message }) => message).join('\n  '));
  }
}

/** Makes a service's `params` function. It fills in defaults, and reports every fault at once. */
export function paramSchema<Shape extends Record<string, Param<unknown>>>(shape: Shape): ParamSchema<ParamsOf<Shape>> {
  const names = Object.keys(shape);
  const known = names.length > 0 ? `The parameters are ${names.join(', ')}.` : 'The service takes none.';
  const read = (given: Params): ParamsOf<Shape> => {
    const faults = Object.keys(given)
      .filter((name) => !names.includes(name))
      .map((name) => ({ name, message: `there is no parameter "${name}". ${didYouMean(name, names) ?? known}` }));
    const params: Params = {};
    for (const name of names) {
      try {
        // A key left empty in a workflow file counts as left out.
        params[name] = shape[name](given[name] === null || given[name] === '' ? undefined : given[name]);
      } catch (error) {
        faults.push({ name, message: `"${name}" ${messageOf(error)}` });
      }
    }
    if (faults.length > 0) throw new ParamError(faults);
    return params as ParamsOf<Shape>;
  };
  return Object.assign(read, { names });
}

/**
 * Reads one parameter, which is `undefined` if it was left out. What it throws is shown after the parameter's name,
 * so any such function can stand in a `paramSchema`.
 */
// An intersection, since with a plain function type TypeScript types a connector's `open` before it has inferred its settings.
export type Param<T> = ((given: unknown) => T) & { readonly name: string };

interface NumberOptions {
  default?: number;
  min?: number;
  max?: number;
  integer?: boolean;
}

const DECIMAL = /^\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*$/i;

/** `read` gives undefined for a value that is not what is `expected`. With no fallback, the parameter is required. */
function define<T>(expected: string, fallback: unknown, read: (given: unknown) => T | undefined): Param<T> {
  return (given = fallback) => {
    if (given === undefined) throw new TypeError(`is missing; give it ${expected}`);
    const value = read(given);
    if (value === undefined) throw new TypeError(`cannot be ${describe(given)}; it takes ${expected}`);
    return value;
  };
}

function describe(given: unknown): string {
  if (typeof given === 'object') return Array.isArray(given) ? 'a list' : 'a map';
  return typeof given === 'string' ? JSON.stringify(given) : String(given);
}

function rangeText(min: unknown, max: unknown): string {
  if (min === undefined) return max === undefined ? '' : ` up to ${max}`;
  return max === undefined ? ` of ${min} or more` : ` from ${min} to ${max}`;
}

function number({ default: fallback, min, max, integer }: NumberOptions = {}): Param<number> {
  return define(`a ${integer ? 'whole ' : ''}number${rangeText(min, max)}`, fallback, (given) => {
    const value = typeof given === 'string' && DECIMAL.test(given) ? Number(given) : given;
    if (typeof value !== 'number' || !Number.isFinite(value) || (integer && !Number.isInteger(value))) return undefined;
    return value >= (min ?? value) && value <= (max ?? value) ? value : undefined;
  });
}

/** Gives milliseconds. A bare number other than 0 is refused, since `30` is as likely to mean seconds. */
function duration(fallback?: Duration, { min, max }: { min?: Duration; max?: Duration } = {}): Param<number> {
  const [least, most] = [toMilliseconds(min ?? 0), toMilliseconds(max ?? Infinity)];
  const read = define(`a duration${rangeText(min, max) || ' such as 250ms, 30s, 5m or 1h'}`, fallback, (given) => {
    try {
      const value = toMilliseconds(given as Duration);
      return value >= least && value <= most ? value : undefined;
    } catch {
      return undefined;
    }
  });
  return (given) => {
    if (/^(number|string)$/.test(typeof given) && Number(given) > 0) {
      throw new TypeError(`needs a unit; write ${given}s for seconds or ${given}ms for milliseconds`);
    }
    return read(given);
  };
}

function oneOf<const T extends string>(choices: readonly T[], fallback?: NoInfer<T>): Param<T> {
  return define(`one of ${choices.join(', ')}`, fallback, (given) => {
    const written = typeof given === 'object' ? undefined : String(given).trim().toLowerCase();
    return choices.find((choice) => choice === given) ?? choices.find((choice) => choice.toLowerCase() === written);
  });
}

function boolean(fallback?: boolean): Param<boolean> {
  return define('true or false', fallback, (given) => {
    const written = typeof given === 'object' ? '' : String(given).trim();
    if (/^(true|yes|on|1)$/i.test(written)) return true;
    return /^(false|no|off|0)$/i.test(written) ? false : undefined;
  });
}

function optional<T>(inner: Param<T>): Param<T | undefined> {
  return (given) => (given === undefined ? undefined : inner(given));
}

function text(): Param<string | undefined>;
function text(fallback: string): Param<string>;
function text(fallback?: string): Param<string | undefined> {
  const read = define('text', fallback, (given) => (typeof given === 'object' ? undefined : String(given)));
  return fallback === undefined ? optional(read) : read;
}

/** Anything, or nothing. `read` checks or indexes it once, so that bad data refuses the deployment. */
function data<T = unknown>(read: (given: unknown) => T = (given) => given as T): Param<T | undefined> {
  return optional((given) => {
    try {
      return read(given);
    } catch (cause) {
      throw new TypeError(`is not valid: ${messageOf(cause)}`, { cause });
    }
  });
}

function required<T>(inner: Param<T | undefined>): Param<T> {
  return (given) => {
    const value = inner(given);
    if (value === undefined) throw new TypeError('is missing');
    return value;
  };
}

/** The kinds of parameter. One with no default is required, except for `text` and `data`. */
export const param = { number, duration, oneOf, boolean, text, data, optional, required };
