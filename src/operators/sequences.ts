/** Operators that compare a record with the earlier ones of its key, and pair, drop or reorder it. */

import { isDeepStrictEqual } from 'node:util';
import type { MonoTypeOperatorFunction, OperatorFunction } from 'rxjs';
import type { Duration } from '../base/quantities.js';
import type { StateOptions } from './ambient.js';
import { type ClockOptions, holding, ON_KEY_CLOCK } from './holding.js';
import { keyedProcess } from './keyed-process.js';
import { countWhile, inserted, isArray, type List, toArray } from './list.js';
import { Settings } from './settings.js';

/**
 * `pairwise` for each key, in order of arrival. A key's first record emits nothing.
 *
 * @example
 * points$.pipe(withPrevious('last'), map(([from, to]) => distance(from, to)));
 */
export function withPrevious<In>(
  name: string,
  { ttl }: StateOptions = {},
): OperatorFunction<In, [previous: In, current: In]> {
  // Wrapped, so that a repeated or undefined value still counts as a write.
  return keyedProcess<In, { record: In }, [In, In]>(name, {
    ttl,
    onRecord(record, context) {
      if (context.state) context.emit([context.state.record, record]);
      context.state = { record };
    },
  });
}

/**
 * Passes a key's first record, and each whose selected value differs in content from the one before.
 *
 * @example
 * fixes$.pipe(onChange('ignition', (fix) => fix.ignition));
 */
export function onChange<In>(
  name: string,
  select: (record: In) => unknown,
  { ttl }: StateOptions = {},
): MonoTypeOperatorFunction<In> {
  new Settings('onChange', name).callback('the second argument', select);
  return keyedProcess<In, { value: unknown }, In>(name, {
    ttl,
    onRecord(record, context) {
      const value = select(record);
      const { state } = context;
      const changed = !state || (state.value !== value && !isDeepStrictEqual(state.value, value));
      // Only a write renews the time to live.
      if (changed || ttl !== undefined) context.state = { value };
      if (changed) context.emit(record);
      else context.skip('unchanged');
    },
  });
}

/**
 * Holds each record for `delay`, and emits a key's records in order of event time. Ties keep their order.
 *
 * @example
 * fixes$.pipe(reorder('order', { delay: '10s' }));
 */
export function reorder<In>(name: string, options: ClockOptions & { delay: Duration }): MonoTypeOperatorFunction<In> {
  const settings = new Settings('reorder', name);
  const delay = settings.duration('delay', options.delay);
  return holding<In, { record: In; time: number }, In>(settings, options, {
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

/**
 * Passes the first of each identity, and counts the rest as skipped with the reason `duplicate`.
 *
 * @example
 * fixes$.pipe(dedupe('seen', { by: (fix) => fix.time, within: '5m' }));
 */
export function dedupe<In>(name: string, options: DedupeOptions<In>): MonoTypeOperatorFunction<In> {
  const settings = new Settings('dedupe', name);
  settings.callback('by', options.by);
  const within = settings.duration('within', options.within);
  return holding<In, Seen, In>(settings, ON_KEY_CLOCK, {
    due: (seen) => seen.since + within,
    add(seen, record, clock, emitter) {
      const given = options.by(record) ?? settings.refuse('by gave nothing for this record');
      const id = typeof given === 'object' ? JSON.stringify(given) : given;
      if (!Number.isNaN(id) && includes(seen, id)) {
        emitter.skip('duplicate');
        return seen;
      }
      emitter.emit(record);
      // From the key's newest time, so that an old record is remembered as long as a fresh one.
      return inserted(seen, seen.length, { id, since: clock + 1 });
    },
    release() {},
  });
}

export interface DedupeOptions<In> {
  /** What makes two records of a key the same. Arrays and objects are compared as JSON. */
  by(record: In): unknown;
  /** How long a record is remembered, on its key's own clock. */
  within: Duration;
}

interface Seen {
  id: unknown;
  since: number;
}

const MOST_SCANNED = 64;
const identities = new WeakMap<List<Seen>, Set<unknown>>();

/** Only the two ends of the list change, so each part between them is indexed once. */
function includes(seen: List<Seen>, id: unknown): boolean {
  if (isArray(seen)) return seen.length > MOST_SCANNED ? indexOf(seen).has(id) : seen.some((one) => one.id === id);
  const last = seen.parts.length - 1;
  return seen.parts.some((part, at) => (at === 0 || at === last ? includes(part, id) : indexOf(part).has(id)));
}

function indexOf(seen: List<Seen>): Set<unknown> {
  let index = identities.get(seen);
  if (!index) {
    index = new Set(toArray(seen).map(({ id }) => id));
    identities.set(seen, index);
  }
  return index;
}
