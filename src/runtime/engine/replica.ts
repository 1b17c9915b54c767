import { inspect } from 'node:util';
import { isObservable, type Observable, type Subscriber } from 'rxjs';
import { messageOf, type Place } from '../../base/errors.js';
import type { FieldWatch } from '../../formats/field-watch.js';
import { ambient, type CallPatience, type ReplicaScope, type Slot } from '../../operators/ambient.js';
import { CallQueue } from '../../operators/calls.js';
import { durable, PASSING, type Recipe } from '../../operators/durable.js';
import { Graph, HAND_MADE } from '../subscription/graph.js';
import { KeySubscription } from '../subscription/key-subscription.js';
import { type Nature, natureOf } from '../subscription/nature.js';
import type { Running, SubscriptionHost } from '../subscription/wiring.js';
import { KeyTurns } from './key-turns.js';
import { MAIN_OUTPUT } from './outcome.js';
import { plainRecord } from './plain-data.js';
import type { Program } from './program.js';
import type { Turn } from './turn.js';
import { tracker } from './turn-tracker.js';

export const BY_HAND =
  "the service's records are subscribed to by hand, and what that keeps cannot be saved; " +
  'use tap for a side effect and withLatestFrom for a value, or set `untracked: true` in the service';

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
  limitOverlap(turns: number): void;
  /** The subscriptions that stay built between turns, by key. All of a worker's replicas share them. */
  readonly kept: Map<string, KeySubscription>;
}

/** One instance of a service's pipeline, which runs each turn in the subscription of that turn's key. */
export class Replica implements ReplicaScope, SubscriptionHost {
  /** Those of Contraflow's own operators, in pipeline order. */
  readonly states: string[] = [];
  readonly nature: Nature;
  readonly untracked: boolean;
  readonly isPrivate: boolean;
  readonly calls: CallQueue = new CallQueue(this);
  isBuilt = false;
  usesTimers = false;
  concurrency = 0;
  retries = false;
  openTurns = 0;
  fields: FieldWatch | undefined;
  private readonly output$: Observable<unknown>;
  readonly graph: Graph;
  private readonly turns: KeyTurns;
  /** The one that serves all keys, unless each needs its own. It begins again after an error or a completion. */
  private common: KeySubscription | undefined;
  /** The subscriptions to its records that `pipeline()` made by hand. */
  private readonly byHand: [recipe: object, subscriber: Subscriber<never>][] = [];

  constructor(
    private readonly program: Program,
    private readonly listener: ReplicaListener,
  ) {
    const { definition, params, tables } = program;
    const run: Recipe['run'] = (op) => op.listen('records');
    const records$ = durable({ kind: 'records', traits: PASSING, inputs: [], replica: this, run });
    const providers: Recipe[] = [];
    this.untracked = definition.untracked === true;
    this.output$ = this.apply(providers, false, () => definition.pipeline(records$, { params, tables: tables.view }));
    if (!isObservable(this.output$)) throw new TypeError('pipeline() must return an Observable: records$.pipe(...)');
    this.isBuilt = true;
    const tracked = providers.filter(({ replica }) => replica || !this.untracked);
    this.graph = new Graph(this.output$, tracked, this.untracked, undefined, program.renames);
    this.nature = natureOf(this.graph, program.hints);
    this.isPrivate = this.nature.isPrivate;
    this.usesTimers ||= this.isPrivate || program.ttl < Infinity;
    this.concurrency ||= this.nature.concurrency;
    this.turns = new KeyTurns(program, this.nature, listener.kept, () => this.subscription());
  }

  /** What keeps it from being durable, as far as building it has shown. */
  get problem(): string | undefined {
    if (this.nature.isHandMade) return HAND_MADE;
    return this.byHand.length > 0 && !this.untracked ? BY_HAND : undefined;
  }

  /** Starts the turn, or continues it with `step`. */
  run(turn: Turn, step?: () => void): void {
    if (!this.isPrivate && (!this.common || this.common.closed)) {
      this.common = this.subscription();
      for (const claim of this.byHand) if (!claim[1].closed) this.common.looseSlot().claim(...claim);
      this.common.build();
    }
    ambient.turn = turn;
    try {
      this.turns.run(turn, this.isPrivate ? undefined : this.common, step);
    } catch (error) {
      turn.fail(error);
    } finally {
      ambient.turn = undefined;
    }
  }

  /** Call it when the turn awaits nothing, and is the oldest of its key. True if it has changed what later turns read. */
  finish(turn: Turn): boolean {
    try {
      return this.turns.finish(turn);
    } catch (error) {
      turn.fail(error);
      return false;
    }
  }

  /** Completes the input, so that whatever RxJS's own operators hold comes out. Calls `done` once the pipeline ends. */
  flush(done: () => void): void {
    const { common } = this;
    this.common = undefined;
    common?.complete();
    if (common) common.onClosed(done);
    else done();
  }

  dispose(): void {
    this.common?.drop();
  }

  apply<T>(providers: Recipe[], rebuilding: boolean, callback: () => T): T {
    const { building, providers: outer } = ambient;
    // One turn may rebuild a million groups, which is no stall.
    if (rebuilding) tracker.beat();
    ambient.building = this;
    ambient.providers = providers;
    try {
      return callback();
    } finally {
      ambient.building = building;
      ambient.providers = outer;
    }
  }

  declareState(name: string, { timed }: { timed: boolean }): void {
    if (typeof name !== 'string' || name === '') throw new TypeError('a stateful operator takes its name first');
    if (this.isBuilt) return;
    if (!this.program.definition.key)
      throw new Error(`the state '${name}' is kept by key, but the service has no \`key\``);
    if (this.states.includes(name) || this.program.broadcasts.some(([other]) => other === name)) {
      throw new Error(`two states are named '${name}'; give each its own name`);
    }
    this.states.push(name);
    this.usesTimers ||= timed;
  }

  declareBroadcast(name: string): void {
    if (!this.program.broadcasts.some(([other]) => other === name)) {
      throw new Error(`the service declares no \`broadcast\` named '${name}'`);
    }
  }

  declareFields(watch: FieldWatch): void {
    this.fields = watch;
  }

  declarePlainState(): void {
    this.program.checksState = false;
  }

  declareConcurrency(concurrency: number, retries: boolean): void {
    if (!this.isBuilt) this.concurrency += concurrency;
    this.retries ||= retries;
  }

  get patience(): CallPatience {
    return this.program.patience;
  }

  waited(replicaMs: number): void {
    this.listener.waited(replicaMs);
  }

  limitOverlap(turns: number): void {
    this.listener.limitOverlap(turns);
  }

  successorOf(address: string): Running | undefined {
    return this.common?.running.get(address);
  }

  looseSlot(): Slot {
    if (!this.isBuilt) return { untracked: this.untracked, claim: (...claim) => void this.byHand.push(claim) };
    if (!this.common) throw new Error(BY_HAND);
    return this.common.looseSlot();
  }

  outsideTurn(reached: string, value: unknown): void {
    const problem =
      `a value reached ${reached} outside its record's turn, from a timer or a callback that the runtime does not know. ` +
      "Use RxJS's operators to wait, and a promise in mergeMap or mapAsync to await";
    this.emitUntracked(value, problem);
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

  private subscription(): KeySubscription {
    const subscription: KeySubscription = new KeySubscription(this, this.graph, this.output$, {
      next: (value) => {
        if (ambient.turn) ambient.turn.divert(MAIN_OUTPUT, value);
        else if (this.untracked) this.emitUntracked(value);
        else this.outsideTurn('the output', value);
      },
      error: (error) => {
        if (ambient.turn) (ambient.turn as Turn).fail(error);
        else this.listener.untracked({ problem: `the pipeline failed outside any record's turn: ${error}` });
        subscription.drop();
      },
      complete: () => this.isPrivate && this.turns.completed(subscription),
    });
    return subscription;
  }
}
