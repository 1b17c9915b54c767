import type { MonoTypeOperatorFunction } from 'rxjs';
import type { Duration } from '../../duration.js';
import { DEFAULT_IDLE_MS, holding } from '../windows/holding.js';
import { Settings } from '../windows/settings.js';

export interface DedupeOptions<In> {
  /** What makes two records of a key the same. Arrays and objects are compared as JSON. */
  by(record: In): unknown;
  /** How long a record is remembered, on its key's own clock. */
  within: Duration;
}

/** Passes the first of each identity, and counts the rest as skipped with the reason `duplicate`. */
export function dedupe<In>(name: string, options: DedupeOptions<In>): MonoTypeOperatorFunction<In> {
  const settings = new Settings('dedupe', name);
  settings.callback('by', options.by);
  const within = settings.duration('within', options.within);
  return holding<In, { id: unknown; since: number }, In>(name, 'key', DEFAULT_IDLE_MS, {
    due: (seen) => seen.since + within,
    add(seen, record, clock, outlet) {
      const given = options.by(record) ?? settings.refuse('by gave nothing for this record');
      const id = typeof given === 'object' ? JSON.stringify(given) : given;
      for (let at = seen.length - 1; at >= 0; at--) {
        if (seen[at].id !== id) continue;
        outlet.skip('duplicate');
        return seen;
      }
      outlet.emit(record);
      // From the key's newest time, so that an old record is remembered as long as a fresh one.
      return seen.toSpliced(seen.length, 0, { id, since: clock + 1 });
    },
    release() {},
  });
}
