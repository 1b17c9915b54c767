import { isDeepStrictEqual } from 'node:util';
import type { MonoTypeOperatorFunction } from 'rxjs';
import { keyedProcess } from '../keyed-process.js';
import { Settings } from '../settings.js';
import type { StateOptions } from '../tracked-operator.js';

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
