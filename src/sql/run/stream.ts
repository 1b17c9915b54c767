/** The rows of a step. Steps with no state are gathered into one operator, since each operator costs every record a call. */

import type { Observable, OperatorFunction } from 'rxjs';
import { ambient, type TurnScope } from '../../operators/ambient.js';
import { durable, type Operation, PASSING } from '../../operators/durable.js';
import { trackedOperator } from '../../operators/tracked.js';

export type Taker = (row: unknown, turn: TurnScope) => void;
export type Stage = (next: Taker) => Taker;

export class Stream {
  constructor(
    private readonly source$: Observable<unknown>,
    private readonly stages: Stage[] = [],
  ) {}

  /** RxJS's `merge` can end, so it would give each key a subscription of its own. */
  static merged(streams: Stream[]): Stream {
    const inputs = streams.map((stream) => stream.observable());
    const run = (op: Operation<unknown>): void => {
      for (const at of inputs.keys()) op.input(at, { next: (row) => op.next(row) }).start();
    };
    return new Stream(durable({ kind: 'union', traits: PASSING, inputs, replica: ambient.building, run }));
  }

  staged(stage: Stage): Stream {
    return new Stream(this.source$, [...this.stages, stage]);
  }

  through<Out>(operator: OperatorFunction<unknown, Out>): Stream {
    return new Stream(operator(this.observable()));
  }

  /** For rows that come of several records. One that fails further on fails alone, and not the record in hand. */
  released(): Stream {
    return new Stream(this.observable((op) => (row) => op.release(row)));
  }

  observable(
    last = (op: Operation<unknown>): Taker =>
      (row) =>
        op.next(row),
  ): Observable<unknown> {
    const { source$, stages } = this;
    if (stages.length === 0) return source$;
    return trackedOperator({ kind: 'select', stateless: true }, () => (op) => ({
      next: stages.reduceRight((next, stage) => stage(next), last(op)),
    }))(source$);
  }
}

/** Passes the row on under another event time. */
export function passAt(time: number, row: unknown, turn: TurnScope, next: Taker): void {
  const own = turn.time;
  turn.time = time;
  next(row, turn);
  turn.time = own;
}
