import type { OperatorFunction } from 'rxjs';
import { trackedOperator } from '../tracked-operator.js';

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
