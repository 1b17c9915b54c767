import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { keyedProcess, type ProcessContext } from '../keyed-process.js';
import { Settings } from '../settings.js';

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
