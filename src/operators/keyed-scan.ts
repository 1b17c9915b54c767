import type { OperatorFunction } from 'rxjs';
import { NO_TIMERS } from './ambient.js';
import { expiryOf, type StateOptions, timeToLive, trackedOperator } from './tracked-operator.js';

/**
 * `scan` with one state for each key, which survives swaps, rescales and restarts. Emits the new state for each record.
 * The reducer must return a new value and leave the old one as it is.
 *
 * @example
 * fixes$.pipe(keyedScan('top', (top, fix) => Math.max(top, fix.speed ?? 0), () => 0));
 */
export function keyedScan<In, State>(
  name: string,
  reducer: (state: NoInfer<State>, record: In) => NoInfer<State>,
  seed: (key: string) => State,
  options: StateOptions = {},
): OperatorFunction<In, State> {
  if (typeof seed !== 'function')
    throw new TypeError(`the seed of keyedScan('${name}') must be a function, like () => 0`);
  const ttl = timeToLive(options);
  return trackedOperator('keyedScan', (downstream, replica) => {
    replica.declareState(name, { expires: ttl < Infinity });
    return (record, turn) => {
      const cell = turn.read(name);
      const value = reducer(cell ? (cell.value as State) : seed(turn.key), record);
      turn.write(name, { value, timers: NO_TIMERS, expires: expiryOf(turn, ttl) });
      downstream.next(value);
    };
  });
}
