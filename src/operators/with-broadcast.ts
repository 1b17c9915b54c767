import type { OperatorFunction } from 'rxjs';
import { trackedOperator } from './tracked-operator.js';

/**
 * Combines each record with a state that the service declares under `broadcast`, and that every key sees.
 *
 * @example
 * fixes$.pipe(withBroadcast('fences', (fix, fences) => zoneIndex(fences).at(fix)));
 */
export function withBroadcast<In, State, Out>(
  name: string,
  combine: (record: In, state: State) => Out,
): OperatorFunction<In, Out> {
  return trackedOperator('withBroadcast', (downstream, replica) => {
    replica.declareBroadcast(name);
    return (record, turn) => downstream.next(combine(record, turn.broadcast(name) as State));
  });
}
