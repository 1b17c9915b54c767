import { inspect } from 'node:util';
import { defer, isObservable, type Observable, Subject, Subscription } from 'rxjs';
import { messageOf, type Place } from '../../base/errors.js';
import { ambient, type CallPatience, type ReplicaScope, type StateOperator } from '../../operators/ambient.js';
import type { PipelinePosition } from './dead-letter.js';
import { MAIN_OUTPUT } from './outcome.js';
import { plainRecord } from './plain-data.js';
import type { Program } from './program.js';
import type { Turn } from './turn.js';

/** What left a pipeline outside any turn: output if the service is untracked, and otherwise a dead letter. */
export interface Untracked {
  value?: unknown;
  problem?: string;
  /** Set for an error that nothing caught. */
  uncaught?: { place: Place | undefined };
}

export interface ReplicaListener {
  waited(replicaMs: number): void;
  untracked(value: Untracked): void;
}

/** One subscription of a service's pipeline. It subscribes again after an error or a completion. */
export class Replica implements ReplicaScope {
  /** In pipeline order. */
  readonly states = new Map<string, StateOperator>();
  usesTimers = false;
  concurrency = 0;
  openTurns = 0;
  private input = new Subject<unknown>();
  private subscription = Subscription.EMPTY;
  private readonly output$: Observable<unknown>;

  constructor(
    private readonly program: Program,
    private readonly listener: ReplicaListener,
  ) {
    ambient.building = this;
    try {
      this.output$ = program.definition.pipeline(
        defer(() => this.input),
        { params: program.params },
      );
    } finally {
      ambient.building = undefined;
    }
    if (!isObservable(this.output$)) throw new TypeError('pipeline() must return an Observable: records$.pipe(...)');
  }

  /** Starts the turn, or continues it with `step`. */
  run(turn: Turn, step?: () => void): void {
    if (this.subscription.closed) this.subscribe();
    ambient.turn = turn;
    try {
      if (step) step();
      else if (turn.firing) this.states.get(turn.firing.state)?.onTimer?.(turn.firing.time);
      else if (this.subscription.closed) throw new Error('the pipeline ends as soon as it is subscribed');
      else if (turn.stage) this.enterAt(turn.stage, turn.value);
      else this.input.next(turn.value);
    } catch (error) {
      turn.fail(error);
    } finally {
      ambient.turn = undefined;
    }
  }

  /** Completes the input, so that whatever stock operators hold comes out. Calls `done` once the pipeline ends. */
  flush(done: () => void): void {
    const { input, subscription } = this;
    this.input = new Subject();
    this.subscription = Subscription.EMPTY;
    input.complete();
    subscription.add(done);
  }

  dispose(): void {
    this.subscription.unsubscribe();
  }

  declareState(name: string, { expires, ...operator }: Parameters<ReplicaScope['declareState']>[1]): void {
    if (typeof name !== 'string' || name === '') throw new TypeError('a stateful operator takes its name first');
    if (!this.program.keyed) throw new Error(`the state '${name}' is kept by key, but the service has no \`key\``);
    if (this.states.has(name) || this.program.broadcasts.some(([other]) => other === name)) {
      throw new Error(`two states are named '${name}'; give each its own name`);
    }
    this.states.set(name, operator);
    this.usesTimers ||= expires || operator.onTimer !== undefined;
  }

  declareBroadcast(name: string): void {
    if (!this.program.broadcasts.some(([other]) => other === name)) {
      throw new Error(`the service declares no \`broadcast\` named '${name}'`);
    }
  }

  declareConcurrency(concurrency: number): void {
    this.concurrency += concurrency;
  }

  get patience(): CallPatience {
    return this.program.patience;
  }

  waited(replicaMs: number): void {
    this.listener.waited(replicaMs);
  }

  outsideTurn(reached: string, value: unknown): void {
    const problem =
      `a value reached ${reached} outside its record's turn, from a promise or a timer (mergeMap, delay, bufferTime). ` +
      'Use mapAsync to await, and a window or keyedProcess to wait';
    this.emitUntracked(value, problem);
  }

  private enterAt({ state, side }: PipelinePosition, value: unknown): void {
    const enter = this.states.get(state)?.[side];
    if (!enter) throw new Error(`the retry belongs ${side} the operator named '${state}', which this version lacks`);
    enter(value);
  }

  private emitUntracked(given: unknown, problem?: string): void {
    let untracked: Untracked;
    try {
      untracked = { value: plainRecord(given), problem };
    } catch (error) {
      untracked = { value: inspect(given), problem: problem ?? messageOf(error) };
    }
    this.listener.untracked(untracked);
  }

  private emit(turn: Turn, value: unknown): void {
    try {
      turn.divert(MAIN_OUTPUT, value);
    } catch (error) {
      turn.fail(error);
    }
  }

  private subscribe(): void {
    this.subscription = this.output$.subscribe({
      next: (value) => {
        if (ambient.turn) this.emit(ambient.turn as Turn, value);
        else if (this.program.definition.untracked) this.emitUntracked(value);
        else this.outsideTurn('the output', value);
      },
      error: (error) => {
        if (ambient.turn) (ambient.turn as Turn).fail(error);
        else this.listener.untracked({ problem: `the pipeline failed outside any record's turn: ${error}` });
      },
    });
  }
}
