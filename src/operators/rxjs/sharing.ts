/** Operators that give several subscribers one subscription to their source. */

import { AsyncSubject, BehaviorSubject, ReplaySubject } from 'rxjs';
import { shared } from '../durable.js';
import {
  type Callback,
  notifier,
  type Op,
  type Operator,
  operator,
  Queue,
  restored,
  type Saved,
  type Source,
  saved,
} from './parts.js';
import { signalling } from './recovering.js';

type Reset = boolean | Callback;

interface ShareConfig {
  connector?(): unknown;
  resetOnError?: Reset;
  resetOnComplete?: Reset;
  resetOnRefCountZero?: Reset;
}

interface Replay {
  size: number;
  ms: number;
}

type Ending = { error?: Saved };

function sharing(
  { resetOnError = true, resetOnComplete = true, resetOnRefCountZero = true }: ShareConfig,
  replay?: Replay,
): Operator {
  const run = (op: Op): void => {
    const [kept, ending] = [new Queue(op), op.variable<Ending | undefined>('ending', undefined)];
    const listeners = op.stream();
    const resetOf = (): Reset =>
      !ending.isSet ? resetOnRefCountZero : ending.get()?.error ? resetOnError : resetOnComplete;
    const wait = notifier(
      op,
      (error) => (resetOf() as Callback)(error) as Source,
      () => op.close(),
    );
    const reset = (error?: unknown): void => {
      wait.close();
      const when = resetOf();
      if (when === true) op.close();
      else op.keep();
      if (typeof when === 'function') wait.open(error);
    };
    const recent = (): [value: unknown, time: number][] => {
      const values = kept.values() as [unknown, number][];
      const stale = values.findIndex(([, time]) => time + (replay as Replay).ms > op.now);
      if (stale !== 0 && values.length > 0) kept.shift(stale < 0 ? values.length : stale);
      return stale < 0 ? [] : values.slice(stale);
    };
    op.hooks.deserted = () => ending.isSet || reset();
    op.hooks.joined = (listener, isNew) => {
      const end = ending.get();
      if (!isNew) return;
      if (!end) wait.close();
      for (const [value] of replay ? recent() : []) listener.next(value);
      if (end?.error) listener.error(restored(end.error));
      else if (end) listener.complete();
    };
    op.input(0, {
      next(value) {
        if (replay && replay.ms < Infinity) recent();
        if (replay && kept.length >= replay.size) kept.shift();
        if (replay) kept.push([value, op.now]);
        listeners.next(value);
      },
      error(error) {
        ending.set({ error: saved(error) });
        reset(error);
        listeners.error(error);
      },
      complete() {
        ending.set({});
        reset();
        listeners.complete();
      },
    }).start();
  };
  const stateless = !replay && [resetOnError, resetOnComplete, resetOnRefCountZero].every((reset) => reset === true);
  return (source) => shared({ kind: 'share', traits: { stateless }, inputs: [source], run });
}

export function share(config: ShareConfig = {}): Operator {
  const subject = config.connector?.();
  if (subject instanceof BehaviorSubject || subject instanceof AsyncSubject) {
    const instead = subject instanceof AsyncSubject ? 'takeLast(1)' : 'startWith(value)';
    throw new TypeError(`share cannot save this kind of subject; write ${instead} and then shareReplay(1)`);
  }
  if (!(subject instanceof ReplaySubject)) return sharing(config);
  const { _bufferSize: size, _windowTime: ms } = subject as unknown as Record<string, number>;
  return sharing(config, { size, ms });
}

interface ReplayConfig {
  bufferSize?: number;
  windowTime?: number;
  refCount?: boolean;
}

export function shareReplay(given?: number | ReplayConfig, ms?: number): Operator {
  const config: ReplayConfig =
    typeof given === 'object' && given ? given : { bufferSize: given ?? undefined, windowTime: ms };
  const { bufferSize = Infinity, windowTime = Infinity, refCount = false } = config;
  const replay = { size: Math.max(1, bufferSize), ms: Math.max(1, windowTime) };
  return sharing({ resetOnComplete: false, resetOnRefCountZero: refCount }, replay);
}

export function connect(select: Callback): Operator {
  return operator({ concludes: true }, (op) => {
    const stream = signalling(op, select, { next: (value) => op.next(value), complete: () => op.complete() });
    stream();
    op.input(0, {
      next: (value) => stream().next(value),
      error: (error) => stream(true).error(error),
      complete: () => stream(true).complete(),
    }).start();
  });
}
