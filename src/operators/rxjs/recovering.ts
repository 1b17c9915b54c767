/** Operators that act when their source fails or ends. */

import { EMPTY, identity } from 'rxjs';
import type { Emitter } from '../durable.js';
import {
  type Callback,
  creation,
  inners,
  notifier,
  type Op,
  type Operator,
  operator,
  type Project,
  type Source,
  streamOf,
} from './parts.js';
import { nothing } from './taking.js';
import { timer } from './timing.js';

export function catchError(select: Callback): Operator {
  return (source$) => {
    const run = (op: Op): void => {
      const project: Project = (error) => {
        const caught$ = catchError(select)(source$);
        const fallback$ = select(error, caught$) as Source;
        // As an inner subscription, it would nest one deeper at each error.
        again = fallback$ === caught$;
        return again ? EMPTY : fallback$;
      };
      let again = false;
      const complete = (): void => (again && op.mayRepeat() ? source.restart() : op.complete());
      const fallback = inners(op, project, { single: true, next: (value) => op.next(value), complete });
      const source = op.input(0, { next: (value) => op.next(value), error: (error) => fallback.open(error) });
      source.start();
    };
    return creation({}, [source$], run, 'catchError');
  };
}

interface Again {
  count?: number;
  delay?: number | Callback;
  resetOnSuccess?: boolean;
}

export function retry(given: number | Again = Infinity): Operator {
  const {
    count = Infinity,
    delay,
    resetOnSuccess,
  } = typeof given === 'object' && given ? given : ({ count: given } as Again);
  if (count <= 0) return identity;
  const counts = count < Infinity || (typeof delay === 'function' && delay.length > 1);
  return operator({}, (op) => {
    const tries = op.variable('', 0);
    const project: Project = (error, tried) =>
      typeof delay === 'number' ? timer(delay) : (delay?.(error, tried) as Source);
    const wait = notifier(
      op,
      project,
      () => source.restart(),
      () => op.complete(),
    );
    const source = op.input(0, {
      next(value) {
        if (resetOnSuccess) tries.clear();
        op.next(value);
      },
      error(error) {
        const tried = tries.get() + 1;
        if (tried > count || (count === Infinity && !op.mayRepeat())) return op.error(error);
        if (counts) tries.set(tried);
        if (delay === undefined || delay === null) source.restart();
        else wait.open(typeof delay === 'number' ? undefined : error, tried);
      },
    });
    source.start();
  });
}

export function repeat(given?: number | Again): Operator {
  const { count = Infinity, delay } =
    typeof given === 'object' && given ? given : ({ count: given ?? undefined } as Again);
  if (count <= 0) return nothing;
  return operator({ concludes: true }, (op) => {
    const runs = op.variable('', 0);
    const project: Project = (_, ran) => (typeof delay === 'number' ? timer(delay) : (delay?.(ran) as Source));
    const wait = notifier(
      op,
      project,
      () => source.restart(),
      () => op.complete(),
    );
    const source = op.input(0, {
      next: (value) => op.next(value),
      complete() {
        const ran = runs.get() + 1;
        if (ran >= count || (count === Infinity && !op.mayRepeat())) return op.complete();
        runs.set(ran);
        if (delay === undefined || delay === null) source.restart();
        else wait.open(undefined, ran);
      },
    });
    source.start();
  });
}

/** At first use, gives the callback a stream and subscribes to what it returns. `closing` ends the stream. */
export function signalling(
  op: Op,
  select: Callback,
  handlers: { next(value: unknown): void; complete(): void },
): (closing?: boolean) => Emitter<unknown> {
  const [id, open] = [op.variable('stream', ''), op.table<string>('streams')];
  const listening = inners(op, (stream$) => select(stream$) as Source, { ...handlers, single: true });
  return (closing) => {
    if (!id.isSet) {
      id.set(op.newId());
      open.set('1', id.get());
      listening.open(streamOf({ operator: op.address, id: id.get(), table: 'streams', member: '1' }));
    }
    if (closing) open.delete('1');
    return op.stream(id.get());
  };
}

export function retryWhen(select: Callback): Operator {
  return operator({}, (op) => {
    const errors = signalling(op, select, {
      next: () => op.mayRepeat() && source.restart(),
      complete: () => op.complete(),
    });
    const source = op.input(0, { next: (value) => op.next(value), error: (error) => errors().next(error) });
    source.start();
  });
}

export function repeatWhen(select: Callback): Operator {
  return operator({ concludes: true }, (op) => {
    const last = op.variable('', false);
    const completions = signalling(op, select, {
      next: () => (op.mayRepeat() ? source.restart() : op.complete()),
      complete: () => (source.ended ? op.complete() : last.set(true)),
    });
    const source = op.input(0, {
      next: (value) => op.next(value),
      complete: () => (last.get() ? op.complete() : completions().next(undefined)),
    });
    source.start();
  });
}

export function finalize(callback: () => void): Operator {
  return operator({ pointwise: true, stateless: true }, (op) => {
    op.hooks.closed = callback;
    op.input(0, { next: (value) => op.next(value) }).start();
  });
}
