import type { MonoTypeOperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { DEFAULT_IDLE_MS, holding } from '../holding.js';
import { inserted, isArray, type List, toArray } from '../list.js';
import { Settings } from '../settings.js';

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
  return holding<In, Seen, In>(name, 'key', DEFAULT_IDLE_MS, {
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
