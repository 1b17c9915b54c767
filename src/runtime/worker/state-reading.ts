/** Reads keyed state for those who look in, and leaves it as it was. */
import { ContraflowError, messageOf } from '../../errors.js';
import { toArray } from '../../operators/list.js';
import type { KeyedState } from '../engine/keyed-state.js';
import { copyOf } from '../engine/packing.js';
import type { Program } from '../engine/program.js';
import type { KeyState } from '../inspection-types.js';

/** The rows of these keys, of the broadcast state, and of up to `others` further keys. */
export function copyState(state: KeyedState | undefined, keys: string[], others: number): Uint8Array {
  if (!state) return new Uint8Array(0);
  const chosen = new Set(keys);
  const most = chosen.size + others;
  for (const key of state.keys()) {
    if (chosen.size >= most) break;
    chosen.add(key);
  }
  return state.copy(chosen);
}

/** A key's states as the running version would read them. */
export function readKey(state: KeyedState, program: Program, key: string): KeyState['states'] {
  const held = (state.get(key)?.cells ?? []).filter((cell) => !program.isWithdrawn(cell));
  const cells = held.map((cell) => {
    try {
      return cell.stamp === program.stamp ? cell : program.migrate(cell);
    } catch (error) {
      throw new ContraflowError('MODULE_INVALID', { message: messageOf(error), place: program.locate(error) });
    }
  });
  return Object.fromEntries(
    cells.map(({ name, value, timers, expires }) => [
      name,
      { value: copyOf(value), timers: toArray(timers), ...(expires < Infinity && { expires }) },
    ]),
  );
}
