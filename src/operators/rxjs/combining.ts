/** Functions and operators that combine several observables. */

import { EMPTY, isObservable, of } from 'rxjs';
import type { Input } from '../durable.js';
import { joiningAll } from './flattening.js';
import {
  type Callback,
  creation,
  from,
  ignore,
  type Op,
  type Operator,
  operator,
  Queue,
  type Source,
  sourcesOf,
  withoutScheduler,
} from './parts.js';

function startAll(inputs: Input[]): void {
  for (const input of inputs) input.start();
}

/** Subscribes to the sources in order, to at most so many at once. */
function merging(kind: string, sources: unknown[], limit: number, onError?: 'resume'): Source {
  if (sources.length === 0) return EMPTY;
  const run = (op: Op): void => {
    let [next, open] = [0, 0];
    const goOn = (): void => {
      while (!op.closed && open < limit && next < inputs.length) {
        const input = inputs[next++];
        if (!input.ended) open++;
        input.start();
      }
      if (open === 0) op.complete();
    };
    const complete = (): void => {
      open--;
      goOn();
    };
    const handlers = { next: (value: unknown) => op.next(value), complete, error: onError && complete };
    const inputs: Input[] = sources.map((_, at) => op.input(at, handlers));
    goOn();
  };
  const waits = limit < sources.length || onError !== undefined;
  return creation({ stateless: !waits, concludes: waits }, sources, run, kind);
}

export function merge(...args: unknown[]): Source {
  const sources = [...withoutScheduler(args)];
  return merging('merge', sources, typeof sources.at(-1) === 'number' ? (sources.pop() as number) : Infinity);
}

export function concat(...args: unknown[]): Source {
  return merging('concat', withoutScheduler(args), 1);
}

export function onErrorResumeNext(...args: unknown[]): Source {
  return merging('onErrorResumeNext', sourcesOf(args)[0], 1, 'resume');
}

export function race(...args: unknown[]): Source {
  const [sources] = sourcesOf(args);
  const run = (op: Op): void => {
    const inputs: Input[] = sources.map((_, at) =>
      op.input(at, {
        next(value) {
          for (const [other, input] of inputs.entries()) if (other !== at && !input.ended) input.stop();
          op.next(value);
        },
      }),
    );
    startAll(inputs);
  };
  return creation({ concludes: true }, sources, run, 'race');
}

/** The sources, and how their values make a result. They may come as an object, and the result is then one too. */
function shapeOf(args: unknown[]): [sources: unknown[], result: (values: unknown[]) => unknown] {
  const [sources, select] = sourcesOf(args);
  const [only] = sources;
  const isObject = args[0] === only && sources.length === 1 && !isObservable(only);
  if (!isObject || Object.getPrototypeOf(only) !== Object.prototype) {
    return [sources, (values) => (select ? select(...values) : values)];
  }
  const names = Object.keys(only as object);
  return [
    Object.values(only as object),
    (values) => {
      const result = Object.fromEntries(names.map((name, at) => [name, values[at]]));
      return select ? select(result) : result;
    },
  ];
}

/** The latest value of each input. */
function latestOf(
  op: Op,
  count: number,
): { has(at: number): boolean; set(at: number, value: unknown): void; all(): unknown[] | undefined } {
  const latest = Array.from({ length: count }, (_, at) => op.variable<unknown>(`latest${at + 1}`, undefined));
  return {
    has: (at) => latest[at].isSet,
    set: (at, value) => latest[at].set(value),
    all: () => (latest.every(({ isSet }) => isSet) ? latest.map((each) => each.get()) : undefined),
  };
}

export function combineLatest(...args: unknown[]): Source {
  const [sources, result] = shapeOf(args);
  if (sources.length === 0) return EMPTY;
  const run = (op: Op): void => {
    const latest = latestOf(op, sources.length);
    const inputs: Input[] = sources.map((_, at) =>
      op.input(at, {
        next(value) {
          latest.set(at, value);
          const values = latest.all();
          if (values) op.next(result(values));
        },
        complete: () => inputs.every(({ ended }) => ended) && op.complete(),
      }),
    );
    startAll(inputs);
  };
  return creation({}, sources, run, 'combineLatest');
}

export function forkJoin(...args: unknown[]): Source {
  const [sources, result] = shapeOf(args);
  if (sources.length === 0) return EMPTY;
  const run = (op: Op): void => {
    const latest = latestOf(op, sources.length);
    const inputs: Input[] = sources.map((_, at) =>
      op.input(at, {
        next: (value) => latest.set(at, value),
        complete() {
          if (latest.has(at) && !inputs.findLast(({ ended }) => !ended)) op.next(result(latest.all() as unknown[]));
          else if (latest.has(at)) return;
          op.complete();
        },
      }),
    );
    startAll(inputs);
  };
  return creation({}, sources, run, 'forkJoin');
}

export function zip(...args: unknown[]): Source {
  const [sources, select] = sourcesOf(args);
  if (sources.length === 0) return EMPTY;
  const run = (op: Op): void => {
    const queues = sources.map((_, at) => new Queue(op, `waiting${at + 1}`));
    const isSpent = (at: number): boolean => inputs[at].ended && queues[at].length === 0;
    const inputs: Input[] = sources.map((_, at) =>
      op.input(at, {
        next(value) {
          queues[at].push(value);
          if (queues.some(({ length }) => length === 0)) return;
          const values = queues.map((queue) => queue.shift());
          op.admit(values, () => op.next(select ? select(...values) : values));
          if (inputs.some((_, other) => isSpent(other))) op.complete();
        },
        complete: () => isSpent(at) && op.complete(),
      }),
    );
    startAll(inputs);
  };
  return creation({}, sources, run, 'zip');
}

export function withLatestFrom(...args: unknown[]): Operator {
  const others = [...args];
  const select = typeof others.at(-1) === 'function' ? (others.pop() as Callback) : undefined;
  const run = (op: Op): void => {
    const latest = latestOf(op, others.length);
    startAll(others.map((_, at) => op.input(at + 1, { next: (value) => latest.set(at, value), complete: ignore })));
    const next = (value: unknown): void => {
      const values = latest.all();
      if (values) op.next(select ? select(value, ...values) : [value, ...values]);
    };
    op.input(0, { next }).start();
  };
  return operator({}, run, ...others);
}

/** The operator that puts its source before the function's other ones. */
function withSource(combine: (...args: unknown[]) => Source, spreads = false): (...args: unknown[]) => Operator {
  return (...args) =>
    (source) =>
      combine(source, ...(spreads && Array.isArray(args[0]) ? [...args[0], ...args.slice(1)] : args));
}

export const mergeWith = withSource(merge);
export const concatWith = withSource(concat);
export const raceWith = withSource(race, true);
export const zipWith = withSource(zip);
export const combineLatestWith = withSource(combineLatest, true);
export const onErrorResumeNextWith = withSource(onErrorResumeNext, true);

export function startWith(...values: unknown[]): Operator {
  return (source) => concat(of(...withoutScheduler(values)), source);
}

export function endWith(...values: unknown[]): Operator {
  return (source) => concat(source, of(...withoutScheduler(values)));
}

export const combineLatestAll = (select?: Callback): Operator => joiningAll((all) => combineLatest(all), select);
export const combineAll: typeof combineLatestAll = combineLatestAll;
export const zipAll = (select?: Callback): Operator => joiningAll((all) => zip(all), select);

export const NEVER: Source = creation({}, [], ignore, 'NEVER');
export const never = (): Source => NEVER;

export { from };
