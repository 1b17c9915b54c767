/** The rule: a window that reads another window's results counts each once, even one that is given again. */
import { ambient } from '../ambient.js';
import { countWhile, EMPTY_LIST, inserted, type List, replaced, toArray } from '../list.js';
import { type Aggregate, resultOf } from './aggregates.js';

interface Part {
  readonly record: { key: string; start: number; revised?: true };
  readonly time: number;
}

/** No record can be taken out of an accumulator, so those that may yet be revised wait beside it, in order of time. */
interface WithParts<Acc> {
  readonly $parts: List<Part>;
  readonly rest: Acc;
}

const hasParts = <Acc>(kept: Acc | WithParts<Acc>): kept is WithParts<Acc> =>
  typeof kept === 'object' && kept !== null && '$parts' in kept;

function isWindowResult(record: unknown): record is Part['record'] {
  const { key, start, end } = (record ?? {}) as Record<string, unknown>;
  return typeof key === 'string' && typeof start === 'number' && typeof end === 'number';
}

export function takingRevisions<In, Acc, Out>(
  aggregate: Aggregate<In, Acc, Out>,
): Aggregate<In, Acc | WithParts<Acc>, Out> {
  const apart = (kept: Acc | WithParts<Acc>): WithParts<Acc> =>
    hasParts(kept) ? kept : { $parts: EMPTY_LIST, rest: kept };
  const added = (rest: Acc, parts: Part[]): Acc =>
    parts.reduce((sum, { record, time }) => aggregate.add(sum, record as In, time), rest);
  const whole = (kept: Acc | WithParts<Acc>): Acc => (hasParts(kept) ? added(kept.rest, toArray(kept.$parts)) : kept);

  return {
    seed: () => aggregate.seed(),
    add(kept, record, time) {
      if (!isWindowResult(record)) {
        if (!hasParts(kept)) return aggregate.add(kept, record, time);
        return { ...kept, rest: aggregate.add(kept.rest, record, time) };
      }
      let { $parts: parts, rest } = apart(kept);
      // So that a record which the aggregate refuses fails now, and not its whole window later.
      aggregate.add(rest, record, time);
      if (record.revised) {
        const at = toArray(parts).findIndex(
          (part) => part.record.key === record.key && part.record.start === record.start,
        );
        if (at >= 0) parts = replaced(parts, at, at + 1);
      }
      const final = countWhile(parts, (part) => part.time <= (ambient.turn?.watermark ?? -Infinity));
      rest = added(rest, toArray(parts, 0, final));
      parts = replaced(parts, 0, final);
      return {
        $parts: inserted(
          parts,
          countWhile(parts, (part) => part.time <= time),
          { record, time },
        ),
        rest,
      };
    },
    merge: (earlier, later) => aggregate.merge(whole(earlier), whole(later)),
    result: (kept) => resultOf(aggregate, whole(kept)),
  };
}
