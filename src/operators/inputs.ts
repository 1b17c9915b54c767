/** Operators for a service with several inputs: picking out one of them, and reading one that is broadcast. */

import type { OperatorFunction } from 'rxjs';
import { trackedOperator } from './tracked.js';

/**
 * Keeps the records that came by one input of the service. What a timer emits has no input, so apply it first.
 *
 * @example
 * records$.pipe(fromInput<VehicleFix>('buses'));
 */
export function fromInput<Out>(name: string): OperatorFunction<unknown, Out> {
  return trackedOperator({ kind: 'fromInput', stateless: true }, () => (op) => ({
    next(record, turn) {
      if (turn.input === name) op.next(record as Out);
      else if (turn.input === '')
        turn.warn(
          `fromInput('${name}') drops what a timer emits, as that has no input; apply it before the operator that waits`,
        );
    },
  }));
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
  return trackedOperator({ kind: 'withBroadcast', stateless: true, shared: true }, (replica) => {
    replica.declareBroadcast(name);
    return (op) => ({ next: (record, turn) => op.next(combine(record, turn.broadcast(name) as State)) });
  });
}
