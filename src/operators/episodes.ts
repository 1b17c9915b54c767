/** Operators that report when something lasting begins and ends for a key: a condition that holds, or a silence. */

import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../base/quantities.js';
import { type Emitter, holding, ON_KEY_CLOCK } from './holding.js';
import { keyedProcess, type ProcessContext } from './keyed-process.js';
import { itemAt } from './list.js';
import { Settings } from './settings.js';

/**
 * Reports when a condition has held for a time, and when it is over, by the times of each key's own records.
 *
 * @example
 * readings$.pipe(sustained('hot', { enter: (reading) => reading.celsius > 105, for: '30s' }));
 */
export function sustained<In>(name: string, options: SustainedOptions<In>): OperatorFunction<In, SustainedEvent<In>> {
  const settings = new Settings('sustained', name);
  const { enter, exit = (record: In): boolean => !enter(record) } = options;
  settings.callback('enter', enter);
  settings.callback('exit', exit);
  const holdFor = settings.duration('for', options.for);
  const clearAfter = settings.duration('clearAfter', options.clearAfter ?? 0);
  const maxGap = settings.duration('maxGap', options.maxGap ?? '1h', 1);

  function advance(run: Run<In> | undefined, record: In, emitter: Emitter<SustainedEvent<In>>): Run<In> {
    const { key, time } = emitter;
    const since = run?.since ?? time;
    if (run?.ending) {
      const exiting = exit(record);
      const ending = exiting && run.ending.exiting ? run.ending : { record, time, exiting };
      if (!exiting || time - ending.time < clearAfter) return { last: time, since, ending };
      emitter.emit({ key, phase: 'end', since, time: ending.time, record: ending.record, cause: 'exit' });
    } else if (enter(record)) {
      if (time - since < holdFor) return { last: time, since, ending: undefined };
      emitter.emit({ key, phase: 'start', since, time, record });
      return { last: time, since, ending: { record, time, exiting: false } };
    }
    return { last: time, since: undefined, ending: undefined };
  }

  return holding<In, Run<In>, SustainedEvent<In>>(settings, ON_KEY_CLOCK, {
    due: (run) => run.last + maxGap,
    add: (runs, record, clock, emitter) =>
      emitter.time <= clock ? undefined : [advance(itemAt(runs, 0), record, emitter)],
    release({ last, since = last, ending }, emitter, atEnd) {
      if (!ending) return;
      const cause = atEnd ? 'endOfInput' : 'gap';
      emitter.emit({ key: emitter.key, phase: 'end', since, time: ending.time, record: ending.record, cause }, last);
    },
  });
}

export interface SustainedOptions<In> {
  enter(record: In): boolean;
  /** Left out: whenever `enter` is false. */
  exit?(record: In): boolean;
  /** How long `enter` must hold before an episode starts. */
  for: Duration;
  /** How long `exit` must hold before it ends. Default 0. */
  clearAfter?: Duration;
  /** A longer pause between records ends an episode, or the wait for one. Default `1h`. */
  maxGap?: Duration;
}

export interface SustainedEvent<In> {
  key: string;
  phase: 'start' | 'end';
  /** When `enter` began to hold. */
  since: number;
  /** The time of `record`. */
  time: number;
  /** For a start, the one that confirmed it. For an end, the first of those that met `exit`, or else the last seen. */
  record: In;
  /** Why it ended. */
  cause?: 'exit' | 'gap' | 'endOfInput';
}

interface Run<In> {
  last: number;
  since: number | undefined;
  /** Where the episode would end as things stand. Undefined: none has started. */
  ending: { record: In; time: number; exiting: boolean } | undefined;
}

/**
 * Reports a key that sends nothing for longer than `after`, once, and again when it is back.
 *
 * @example
 * fixes$.pipe(silence('quiet', { after: '10m' }));
 */
export function silence<In>(name: string, options: SilenceOptions): OperatorFunction<In, SilenceEvent<In>> {
  const settings = new Settings('silence', name);
  const after = settings.duration('after', options.after, 1);
  const ttl = settings.duration('ttl', options.ttl ?? '1d', 1);
  const report = (context: ProcessContext<Watch<In>, SilenceEvent<In>>, watch: Watch<In>, time: number): void =>
    context.emit({ key: context.key, phase: 'silent', lastSeen: watch.lastSeen, time, last: watch.last }, time);

  return keyedProcess<In, Watch<In>, SilenceEvent<In>>(name, {
    onRecord(record, context) {
      const { key, time, state: watch } = context;
      // A key that uploads old records is not silent.
      const silentAt = Math.max(time, context.horizon) + after;
      // In a file, a whole silence can pass between two moves of the clock.
      const missed = watch?.silentAt !== undefined && context.listened(watch.silentAt - after, time) > after;
      if (watch && (watch.silentAt === undefined || missed)) {
        if (watch.silentAt !== undefined) report(context, watch, watch.silentAt);
        context.emit({ key, phase: 'back', lastSeen: watch.lastSeen, time, last: record });
        context.clearTimer();
      }
      // A record from the future counts as the newest only until the next one.
      context.state =
        watch && time < watch.lastSeen && watch.lastSeen <= context.present
          ? { ...watch, silentAt: Math.max(silentAt, watch.silentAt ?? silentAt) }
          : { last: record, lastSeen: time, silentAt };
      if ((context.nextTimer ?? Infinity) <= (context.state.silentAt as number)) return;
      context.clearTimer();
      context.setTimer(silentAt);
    },
    onTimer(context) {
      const { time, horizon, state: watch } = context;
      if (context.ended || watch?.silentAt === undefined) {
        context.state = undefined;
        return;
      }
      if (watch.silentAt > time) return context.setTimer(watch.silentAt);
      const remaining = after - context.listened(watch.silentAt - after, horizon);
      if (remaining > 0) return context.setTimer(horizon + Math.ceil(remaining));
      report(context, watch, time);
      context.state = { ...watch, silentAt: undefined };
      context.setTimer(time + ttl);
    },
  });
}

export interface SilenceOptions {
  after: Duration;
  /** How long a silent key is remembered, so that its return can be reported. Default `1d`. */
  ttl?: Duration;
}

export interface SilenceEvent<In> {
  key: string;
  phase: 'silent' | 'back';
  /** The time of the newest record before the silence. */
  lastSeen: number;
  /** When the key counted as silent, or the time of the record that it came back with. */
  time: number;
  /** The newest record: the one before the silence, or the one that it came back with. */
  last: In;
}

interface Watch<In> {
  last: In;
  lastSeen: number;
  /** Undefined once it has been reported. */
  silentAt: number | undefined;
}
