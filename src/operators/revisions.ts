/** A window may give its result early, and again later. An aggregate of such results must count each only once. */

import { type Aggregate, resultOf } from './aggregates.js';
import { ambient } from './ambient.js';
import { countWhile, EMPTY_LIST, inserted, type List, replaced, toArray } from './list.js';

export interface Revisions<In> {
  /** The same for every result of one window and key. Undefined for a record that is never revised. */
  idOf(record: In): string | undefined;
  isRevised(record: In): boolean;
  /** The watermark from which it can no longer be revised. Left out: its event time. */
  finalAt?(record: In): number;
}

export const WINDOW_RESULTS: Revisions<unknown> = {
  idOf(record) {
    const { key, start, end } = (record ?? {}) as Record<string, unknown>;
    const isResult = typeof key === 'string' && typeof start === 'number' && typeof end === 'number';
    return isResult ? `${start} ${key}` : undefined;
  },
  isRevised: (record) => Boolean((record as { revised?: true }).revised),
};

interface Part<In> {
  readonly record: In;
  readonly time: number;
}

/** No record can be taken out of an accumulator, so those that may yet be revised wait beside it, in order of time. */
interface WithParts<In, Acc> {
  readonly $parts: List<Part<In>>;
  readonly rest: Acc;
}

const hasParts = <In, Acc>(kept: Acc | WithParts<In, Acc>): kept is WithParts<In, Acc> =>
  typeof kept === 'object' && kept !== null && '$parts' in kept;

export function takingRevisions<In, Acc, Out>(
  aggregate: Aggregate<In, Acc, Out>,
  { idOf, isRevised, finalAt }: Revisions<In> = WINDOW_RESULTS,
): Aggregate<In, Acc | WithParts<In, Acc>, Out> {
  type Kept = Acc | WithParts<In, Acc>;
  const apart = (kept: Kept): WithParts<In, Acc> => (hasParts(kept) ? kept : { $parts: EMPTY_LIST, rest: kept });
  const added = (rest: Acc, parts: Part<In>[]): Acc =>
    parts.reduce((sum, { record, time }) => aggregate.add(sum, record, time), rest);
  const whole = (kept: Kept): Acc => (hasParts(kept) ? added(kept.rest, toArray(kept.$parts)) : kept);

  return {
    seed: () => aggregate.seed(),
    add(kept, record, time) {
      const id = idOf(record);
      if (id === undefined) {
        if (!hasParts(kept)) return aggregate.add(kept, record, time);
        return { ...kept, rest: aggregate.add(kept.rest, record, time) };
      }
      let { $parts: parts, rest } = apart(kept);
      // So that a record which the aggregate refuses fails now, and not its whole window later.
      aggregate.add(rest, record, time);
      if (isRevised(record)) {
        const at = toArray(parts).findIndex((part) => idOf(part.record) === id);
        if (at >= 0) parts = replaced(parts, at, at + 1);
      }
      const watermark = ambient.turn?.watermark ?? -Infinity;
      const final = countWhile(parts, (part) => (finalAt?.(part.record) ?? part.time) <= watermark);
      rest = added(rest, toArray(parts, 0, final));
      parts = replaced(parts, 0, final);
      const place = countWhile(parts, (part) => part.time <= time);
      return { $parts: inserted(parts, place, { record, time }), rest };
    },
    merge: (earlier, later) => aggregate.merge(whole(earlier), whole(later)),
    result: (kept) => resultOf(aggregate, whole(kept)),
  };
}
