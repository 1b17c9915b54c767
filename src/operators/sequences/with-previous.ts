import type { OperatorFunction } from 'rxjs';
import { keyedProcess } from '../keyed-process.js';
import type { StateOptions } from '../tracked-operator.js';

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
