/** Operators for a service with several inputs: picking out one of them, and reading one that is broadcast. */

import type { OperatorFunction } from 'rxjs';
import { trackedOperator } from './ambient.js';

/**
 * Keeps the records that came by one input of the service. What a timer emits has no input, so apply it first.
 *
 * @example
 * records$.pipe(fromInput<VehicleFix>('buses'));
 */
export function fromInput<Out>(name: string): OperatorFunction<unknown, Out> {
  return trackedOperator('fromInput', (downstream) => (record, turn) => {
    if (turn.input === name) downstream.next(record as Out);
  });
}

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
