import type { MonoTypeOperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { type ClockOptions, DEFAULT_IDLE_MS, holding } from '../holding.js';
import { countWhile, inserted } from '../list.js';
import { Settings } from '../settings.js';

/**
 * Holds each record for `delay`, and emits a key's records in order of event time. Ties keep their order.
 *
 * @example
 * fixes$.pipe(reorder('order', { delay: '10s' }));
 */
export function reorder<In>(name: string, options: ClockOptions & { delay: Duration }): MonoTypeOperatorFunction<In> {
  const settings = new Settings('reorder', name);
  const delay = settings.duration('delay', options.delay);
  const idle = settings.duration('idle', options.idle ?? DEFAULT_IDLE_MS);
  return holding<In, { record: In; time: number }, In>(name, settings.clock(options.clock), idle, {
    delaysRecords: true,
    due: (held) => held.time + delay,
    add(waiting, record, clock, { time }, timers) {
      if (time + delay <= clock) return undefined;
      const at = countWhile(waiting, (held) => held.time <= time);
      timers?.setTimer(time + delay);
      return inserted(waiting, at, { record, time });
    },
    release: (held, emitter) => emitter.emit(held.record, held.time),
  });
}
