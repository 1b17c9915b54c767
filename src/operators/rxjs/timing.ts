/** Timers, delays, rate limits and timeouts, all on the key's event time. */

import { ignoreElements, type ObservableInput, TimeoutError } from 'rxjs';
import { concat } from './combining.js';
import { flattening } from './flattening.js';
import {
  creation,
  from,
  ignore,
  inners,
  isBeginning,
  isScheduler,
  notifier,
  type Op,
  type Operator,
  operator,
  type Project,
  reacting,
  type Source,
} from './parts.js';
import { take } from './taking.js';

const delayOf = (op: Op, due: number | Date): number => (due instanceof Date ? due.getTime() - op.now : due);

export function timer(due: number | Date = 0, period?: unknown): Source {
  const every = period === undefined || period === null || isScheduler(period) ? -1 : (period as number);
  const run = (op: Op): void => {
    const count = op.variable('', 0);
    const timers = op.timers(() => {
      if (every >= 0 && !op.mayRepeat()) return op.complete();
      const value = count.get();
      count.set(value + 1);
      op.release(value);
      if (every < 0) op.complete();
      else if (value > 0 || due === every) timers.repeat(every);
      else timers.set(every);
    });
    if (!timers.has()) timers.set(delayOf(op, due));
  };
  return creation({ ticks: true }, [], run, 'timer');
}

export function interval(period = 0): Source {
  return timer(Math.max(0, period), Math.max(0, period));
}

export function delayWhen(durationOf: Project, start?: Source): Operator {
  if (start) return (source) => concat(start.pipe(take(1), ignoreElements()), delayWhen(durationOf)(source));
  return flattening(durationOf, { limit: Infinity, once: true });
}

export function delay(due: number | Date): Operator {
  return delayWhen(() => timer(due));
}

export function debounceTime(dueMs: number): Operator {
  return reacting({}, (op) => {
    const [latest, quietFrom] = [op.variable<unknown>('', undefined), op.variable('since', 0)];
    const waited = op.variable('waited', dueMs);
    const emit = (): void => {
      if (!latest.isSet) return;
      const value = latest.get();
      latest.clear();
      quietFrom.clear();
      waited.clear();
      timers.clear();
      op.release(value);
    };
    // A timer that is too early moves itself on, as RxJS's does. That decides the order of timers of one time.
    const timers = op.timers(() => {
      const left = quietFrom.get() + dueMs - op.now;
      if (left <= 0) return emit();
      if (left === waited.get()) timers.repeat(left);
      else timers.set(left);
      waited.set(left);
    });
    return {
      next(value) {
        latest.set(value);
        quietFrom.set(op.now);
        if (!timers.has()) timers.set(dueMs);
      },
      complete() {
        emit();
        op.complete();
      },
    };
  });
}

/** The newest value that has not been emitted. */
function holder(op: Op): { readonly holds: boolean; hold(value: unknown): void; drop(): void; emit(): unknown } {
  const latest = op.variable<unknown>('', undefined);
  return {
    get holds() {
      return latest.isSet;
    },
    hold: (value) => latest.set(value),
    drop: () => latest.clear(),
    emit() {
      if (!latest.isSet) return undefined;
      const value = latest.get();
      latest.clear();
      op.release(value);
      return value;
    },
  };
}

/** A callback that does not read the value needs no copy of it. */
const argumentOf = (callback: Project, value: unknown): unknown => (callback.length > 0 ? value : undefined);

export function debounce(durationOf: Project): Operator {
  return reacting({}, (op) => {
    const latest = holder(op);
    const duration = notifier(op, durationOf, latest.emit);
    return {
      next(value) {
        duration.close();
        latest.hold(value);
        duration.open(argumentOf(durationOf, value));
      },
      complete() {
        duration.close();
        latest.emit();
        op.complete();
      },
    };
  });
}

export function audit(durationOf: Project): Operator {
  return operator({}, (op) => {
    const latest = holder(op);
    const settle = (): void => void (source.ended && op.complete());
    const end = (): void => {
      latest.emit();
      settle();
    };
    const duration = notifier(op, durationOf, end, settle);
    const source = op.input(0, {
      next(value) {
        latest.hold(value);
        if (duration.size === 0) duration.open(argumentOf(durationOf, value));
      },
      complete: () => (!latest.holds || duration.size === 0) && op.complete(),
    });
    source.start();
  });
}

export function auditTime(ms: number): Operator {
  return audit(() => timer(ms));
}

interface ThrottleConfig {
  leading?: boolean;
  trailing?: boolean;
}

export function throttle(durationOf: Project, config?: ThrottleConfig): Operator {
  const { leading = true, trailing = false } = config ?? {};
  return operator({}, (op) => {
    const latest = holder(op);
    const begin = (value: unknown): void => void (source.ended || duration.open(argumentOf(durationOf, value)));
    const settle = (): void => void (source.ended && op.complete());
    const end = (): void => {
      if (latest.holds) begin(latest.emit());
      settle();
    };
    const duration = notifier(op, durationOf, end, settle);
    const source = op.input(0, {
      next(value) {
        const sends = leading && duration.size === 0;
        if (trailing && !sends) latest.hold(value);
        if (duration.size > 0) return;
        if (sends) {
          latest.drop();
          op.next(value);
        }
        begin(value);
      },
      complete: () => !(latest.holds && duration.size > 0) && op.complete(),
    });
    source.start();
  });
}

export function throttleTime(ms: number, _scheduler?: unknown, config?: ThrottleConfig): Operator {
  return throttle(() => timer(ms), config);
}

export function sample(signal: unknown): Operator {
  const run = (op: Op): void => {
    const latest = holder(op);
    op.input(0, { next: latest.hold }).start();
    op.input(1, { next: latest.emit, complete: ignore }).start();
  };
  return operator({}, run, signal);
}

export function sampleTime(ms: number): Operator {
  return sample(interval(ms));
}

interface TimeoutInfo {
  meta: unknown;
  seen: number;
  lastValue: unknown;
}

interface TimeoutConfig {
  first?: number | Date;
  each?: number;
  with?(info: TimeoutInfo): ObservableInput<unknown>;
  meta?: unknown;
}

export function timeout(given: number | Date | TimeoutConfig): Operator {
  const config = given instanceof Date ? { first: given } : typeof given === 'number' ? { each: given } : given;
  const { first, each, meta = null } = config;

  const firstDue = first ?? each;
  if (firstDue === undefined || firstDue === null) throw new TypeError('No timeout provided.');
  return operator({}, (op) => {
    const seen = op.variable('', 0);
    // RxJS has let go of the last value by the time that it calls `with`.
    const project: Project = (count) =>
      (config as Required<TimeoutConfig>).with({ meta, lastValue: null, seen: count as number });
    const fallback = inners(op, project, {
      single: true,
      next: (value) => op.next(value),
      complete: () => op.complete(),
    });
    const expire = (): void => {
      timers.clear();
      source.stop();
      if (config.with) fallback.open(seen.get());
      else op.error(new TimeoutError({ meta, lastValue: null, seen: seen.get() }));
    };
    const timers = op.timers(expire);
    const source = op.input(0, {
      next(value) {
        timers.clear();
        seen.set(seen.get() + 1);
        op.next(value);
        if ((each ?? 0) > 0) timers.set(each as number);
      },
    });
    if (typeof firstDue === 'number') op.hooks.callLimit = { ms: firstDue, expire };
    const begins = isBeginning(op);
    source.start();
    if (begins && seen.get() === 0) timers.set(delayOf(op, firstDue));
  });
}

export function timeoutWith(due: number | Date, fallback: unknown): Operator {
  if (!fallback) throw new TypeError('No observable provided to switch to');
  return timeout({ ...(due instanceof Date ? { first: due } : { each: due }), with: () => from(fallback) });
}

export function timestamp(): Operator {
  return reacting({ pointwise: true, stateless: true }, (op) => (value) => op.next({ value, timestamp: op.now }));
}

export function timeInterval(): Operator {
  return reacting({}, (op) => {
    const last = op.variable<number | undefined>('', undefined);
    if (!last.isSet) last.set(op.now);
    return (value) => {
      const interval = op.now - (last.get() as number);
      last.set(op.now);
      op.next({ value, interval });
    };
  });
}
