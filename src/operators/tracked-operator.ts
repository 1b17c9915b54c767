/** The base of every operator that needs the turn, and the time to live of the state that one keeps. */

import { Observable, type OperatorFunction, type Subscriber, share } from 'rxjs';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import { ambient, buildingReplica, type ReplicaScope, type TurnScope } from './ambient.js';

/** Reaches whoever is subscribed now, so that it outlives the resubscription that follows an error. */
export interface Downstream<Out> {
  next(value: Out): void;
  error(error: unknown): void;
}

/** The mechanics of every operator that needs the turn. `attach` runs once for each replica. */
export function trackedOperator<In, Out>(
  operator: string,
  attach: (downstream: Downstream<Out>, replica: ReplicaScope) => (value: In, turn: TurnScope) => void,
): OperatorFunction<In, Out> {
  return (source) => {
    const replica = buildingReplica(operator);
    let current: Subscriber<Out> | undefined;
    const onValue = attach({ next: (value) => current?.next(value), error: (error) => current?.error(error) }, replica);
    return new Observable<Out>((subscriber) => {
      current = subscriber;
      return source.subscribe({
        next(value) {
          if (!ambient.turn) return replica.outsideTurn(operator, value);
          try {
            onValue(value, ambient.turn);
          } catch (error) {
            subscriber.error(error);
          }
        },
        error: (error) => subscriber.error(error),
        complete: () => subscriber.complete(),
      });
      // Shared, so that two branches of a pipeline do not apply one record to the state twice.
    }).pipe(share());
  };
}

export interface StateOptions {
  /** Forgets a key's state this long, in event time, after it was last written. Left out: never. */
  ttl?: Duration;
}

export function timeToLive({ ttl }: StateOptions): number {
  return ttl === undefined ? Infinity : toMilliseconds(ttl);
}

export function expiryOf(turn: TurnScope, ttl: number): number {
  return Math.max(turn.time, turn.fired) + ttl;
}
