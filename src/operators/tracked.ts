/** The base of Contraflow's own operators, each of which needs the turn that a value belongs to. */

import type { OperatorFunction } from 'rxjs';
import { ambient, type ReplicaScope, type TurnScope } from './ambient.js';
import { durable, type Operation, type Recipe, shared } from './durable.js';

interface Tracking extends Pick<Recipe, 'kind' | 'name'> {
  stateless?: boolean;
  /** Two branches of a pipeline must not give it one record twice. */
  shared?: boolean;
}

export interface TrackedHandlers<In> {
  next(value: In, turn: TurnScope): void;
  complete?(): void;
}

/** `apply` runs when the operator is put in a pipeline, and what it returns runs for each subscription. */
export function trackedOperator<In, Out>(
  { kind, name, stateless, shared: isShared }: Tracking,
  apply: (replica: ReplicaScope) => (op: Operation<Out>) => TrackedHandlers<In>,
): OperatorFunction<In, Out> {
  return (source) => {
    const replica = ambient.building;
    if (!replica) {
      throw new Error(
        `${kind} must be applied in a service's pipeline, or in the callback of one of its operators; ` +
          'an untracked service can apply it only in the pipeline itself',
      );
    }
    const subscribed = apply(replica);
    const run = (op: Operation<Out>): void => {
      const { next, complete } = subscribed(op);
      op.input(0, { next: (value: In) => next(value, ambient.turn as TurnScope), complete }).start();
    };
    const recipe: Recipe<Out> = {
      kind,
      name,
      traits: { pointwise: true, lasting: true, stateless },
      inputs: [source],
      replica,
      run,
    };
    return isShared ? shared(recipe) : durable(recipe);
  };
}
