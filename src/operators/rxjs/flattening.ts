/**
 * Operators that subscribe to what a callback returns. The outer value of each open inner subscription is stored, and
 * the callback is called again with it to rebuild that subscription.
 */

import { EMPTY } from 'rxjs';
import type { Inner } from '../durable.js';
import { map, mappingOf, ownCopy } from './accumulating.js';
import {
  type Callback,
  checkMembers,
  creation,
  from,
  indexer,
  inners,
  type Op,
  type Operator,
  operator,
  type Project,
  Queue,
  restored,
  type Saved,
  type Source,
  saved,
} from './parts.js';

interface Strategy {
  /** How many inner subscriptions may be open, and what happens to a value beyond that. Left out: it waits. */
  limit: number;
  excess?: 'switch' | 'ignore';
  /** An inner subscription ends at its first value, and its outer value is emitted instead. */
  once?: boolean;
  /** Inner values go round again as outer ones. */
  expands?: boolean;
  /** The callback also gets the latest inner value, starting with this. */
  seed?: [unknown];
}

export function flattening(project: Project, { limit, excess, once, expands, seed }: Strategy): Operator {
  const run = (op: Op): void => {
    const [index, waiting] = [indexer(op, project, seed ? 2 : 1), new Queue(op, 'waiting')];
    const latest = seed && op.variable<unknown>('', undefined);
    let draining = false;

    const begin = (value: unknown): void => {
      checkMembers(op, open.size, 'inner subscriptions', 'let each of them complete, with take or takeUntil');
      if (expands) op.next(value);
      open.open(latest ? [latest.isSet ? latest.get() : ownCopy(seed[0]), value] : value, index());
    };
    const take = (value: unknown): void => {
      if (excess === 'switch') open.close();
      if (open.size < limit) begin(value);
      else if (!excess) waiting.push(saved(value));
    };
    const goOn = (): void => {
      // A loop, since a long queue of inner subscriptions that end at once would overflow the stack.
      if (draining) return;
      draining = true;
      while (!op.closed && open.size < limit && waiting.length > 0) {
        const value = restored(waiting.shift() as Saved);
        op.admit(value, () => begin(value));
      }
      draining = false;
      if (source.ended && open.size === 0) op.complete();
    };
    const next = (value: unknown, inner: Inner<Saved>): void => {
      latest?.set(value);
      if (expands) take(value);
      else if (!once) op.pass(value);
      else {
        op.release(restored(inner.value));
        open.close(inner.id);
        goOn();
      }
    };
    const projection: Project = seed ? (pair, at) => (project as Callback)(...(pair as []), at) as Source : project;
    const open = inners(op, projection, { single: limit === 1 && !expands, next, complete: goOn });
    const source = op.input(0, { next: take, complete: goOn });
    source.start();
  };
  return operator({ flattens: limit, stateless: !seed && !once }, run);
}

function selecting(project: Project, select: unknown): Project {
  if (typeof select !== 'function') return project;
  const combined = (outer: unknown, at: number): Source =>
    from(project(outer, at)).pipe(
      map(select.length > 3 ? (inner, place) => select(outer, inner, at, place) : (inner) => select(outer, inner, at)),
    );
  return project.length > 1 || select.length > 2 ? combined : (outer) => combined(outer, 0);
}

export function mergeMap(project: Project, select?: unknown, concurrent = Infinity): Operator {
  return flattening(selecting(project, select), { limit: typeof select === 'number' ? select : concurrent });
}

export const flatMap: typeof mergeMap = mergeMap;

export function concatMap(project: Project, select?: unknown): Operator {
  return flattening(selecting(project, select), { limit: 1 });
}

export function switchMap(project: Project, select?: unknown): Operator {
  return flattening(selecting(project, select), { limit: 1, excess: 'switch' });
}

export function exhaustMap(project: Project, select?: unknown): Operator {
  return flattening(selecting(project, select), { limit: 1, excess: 'ignore' });
}

export function mergeMapTo(inner: Source, select?: unknown, concurrent?: number): Operator {
  return mergeMap(() => inner, select, concurrent);
}

export function concatMapTo(inner: Source, select?: unknown): Operator {
  return concatMap(() => inner, select);
}

export function switchMapTo(inner: Source, select?: unknown): Operator {
  return switchMap(() => inner, select);
}

/** An observable cannot be stored, so the `map` that made it becomes the callback, and its value is stored. */
function flatteningAll(strategy: Strategy): Operator {
  return (observables$) => {
    const { source, project } = mappingOf(observables$);
    return flattening(project as Project, strategy)(source);
  };
}

export const mergeAll = (limit = Infinity): Operator => flatteningAll({ limit });
export const concatAll = (): Operator => flatteningAll({ limit: 1 });
export const switchAll = (): Operator => flatteningAll({ limit: 1, excess: 'switch' });
export const exhaustAll = (): Operator => flatteningAll({ limit: 1, excess: 'ignore' });
export const exhaust: typeof exhaustAll = exhaustAll;

export function mergeScan(accumulate: Project, seed: unknown, limit = Infinity): Operator {
  return flattening(accumulate, { limit, seed: [seed] });
}

export function switchScan(accumulate: Project, seed: unknown): Operator {
  return flattening(accumulate, { limit: 1, excess: 'switch', seed: [seed] });
}

export function expand(project: Project, limit = Infinity): Operator {
  return flattening(project, { limit: limit >= 1 ? limit : Infinity, expands: true });
}

export function defer(factory: () => unknown): Source {
  const run = (op: Op): void => {
    const handlers = { single: true, next: (value: unknown) => op.next(value), complete: () => op.complete() };
    const made = inners(op, () => factory() as Source, handlers);
    if (made.size === 0) made.open();
  };
  return creation({ concludes: true }, [], run, 'defer');
}

export function iif(condition: () => unknown, ifTrue: unknown, ifFalse: unknown): Source {
  return defer(() => (condition() ? ifTrue : ifFalse));
}

/** For `combineLatestAll` and `zipAll`. */
export function joiningAll(join: (sources: unknown[]) => Source, select?: Callback): Operator {
  return (observables$) => {
    const { source, project } = mappingOf(observables$);
    const joined: Project = (all) => {
      const sources = (all as Saved[]).map((stored, index) => project(restored(stored), index));
      return sources.length > 0 ? join(sources) : EMPTY;
    };
    const run = (op: Op): void => {
      const gathered = new Queue(op);
      const next = (values: unknown): void => op.pass(select ? select(...(values as [])) : values);
      const all = inners(op, joined, { single: true, next, complete: () => op.complete() });
      op.input(0, {
        next: (value) => gathered.push(saved(value)),
        complete: () => all.open(gathered.values()),
      }).start();
    };
    return operator({ concludes: true }, run)(source);
  };
}
