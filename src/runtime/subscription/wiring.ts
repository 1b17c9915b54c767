/** How the parts of a key's subscription see each other, and the link by which one subscribes to another. */

import { type Observable, Subscriber } from 'rxjs';
import { ambient, type Hold, type Slot, type StateCell, type TurnScope } from '../../operators/ambient.js';
import type { CallQueue } from '../../operators/calls.js';
import type { Emitter, Operation, Recipe } from '../../operators/durable.js';
import { type Graph, type GraphNode, HAND_MADE } from './graph.js';
import type { PendingCells, StoredCells } from './pending-cells.js';

/** Where a retried dead letter enters the pipeline: as the named operator's input, or as its output. */
export interface PipelinePosition {
  state: string;
  side: 'before' | 'after';
}

/** A turn, as a subscription uses it. */
export interface SubscriptionTurn extends TurnScope, StoredCells {
  /** Set in a timer's turn. */
  readonly firing: object | undefined;
  /** The event time that the key's timers are being fired up to. */
  readonly catchingUpTo: number;
  /** Unlike `peek`, it tells the turns of the key that run beside this one. */
  read(name: string): StateCell | undefined;
  /** Runs `pass` for a value that was held. If that failed in an earlier attempt, it makes a dead letter and gives false. */
  release(value: unknown, stage: PipelinePosition | undefined, pass: () => void): boolean;
  /** Keeps the turn open until the hold is resumed. */
  hold(): Hold;
  fail(error: unknown): void;
}

export const currentTurn = (): SubscriptionTurn => ambient.turn as SubscriptionTurn;

/** The replica, as a subscription uses it. */
export interface SubscriptionHost {
  readonly untracked: boolean;
  /** Each key needs a subscription of its own. If not, one serves them all, and its operators' cells are all that differs. */
  readonly isPrivate: boolean;
  readonly calls: CallQueue;
  /** Runs a callback that applies operators, and collects its providers. */
  apply<T>(providers: Recipe[], rebuilding: boolean, callback: () => T): T;
  /** A value reached the operator outside any turn. */
  outsideTurn(operator: string, value: unknown): void;
  /** No more turns of one key may await at once. */
  limitOverlap(turns: number): void;
  /** A shared subscription begins again after an error, while calls of the old one may be on their way. */
  successorOf(address: string): Running | undefined;
}

/** The last turn of a subscription, at the end of the input. */
export interface Ending {
  /** It was found to go on for ever, so nothing may repeat. */
  readonly isEndless: boolean;
  inputEnded: boolean;
  overran: boolean;
  calls: number;
  timers: number;
  /** The running totals of the operators that have closed. A file may yet grow, so they are put back. */
  readonly totals: Map<string, StateCell>;
}

/** The cell of an RxJS timer that is firing. */
export interface FiredTimer {
  /** How many timers in a row have each been set by the one before. */
  readonly value: unknown;
  readonly order?: number;
}

/** A running operator, as the rest of its subscription sees it. */
export interface Running extends Operation<unknown> {
  readonly recipe: Recipe;
  readonly scope: Scope;
  /** The next operator downstream. */
  readonly consumer: Running | undefined;
  /** Runs `pass` as the release of a value. False if that is known to fail. */
  attempt(value: unknown, side: PipelinePosition['side'] | undefined, pass: () => void): boolean;
  /** Its subscriber has left. */
  leave(): void;
  onClose(action: () => void): void;
  rebuildInner(id: string): void;
  fire(cell: string): void;
  enter(side: PipelinePosition['side'], value: unknown): void;
}

/** One key's subscription. */
export interface Context {
  readonly host: SubscriptionHost;
  readonly cells: PendingCells;
  readonly running: Map<string, Running>;
  /** Operators that close now are only dropped, and leave their cells as they are. */
  readonly isDropping: boolean;
  readonly ending: Ending | undefined;
  readonly timer: FiredTimer | undefined;
  /** The pipeline's own operators are no longer as they were built, so no other turn can use them. */
  reshaped(): void;
  fail(error: unknown): void;
  /** Rebuilds the inner subscriptions around the address, if need be. */
  find(address: string): Running | undefined;
  listen(listener: Running, stream: Parameters<Running['listen']>[0]): void;
  join(listener: Running, provider: Recipe, node: GraphNode | undefined): void;
  stream(operator: string, id: string | undefined): Emitter<unknown>;
}

/** The operators of the pipeline itself, or of one inner subscription. */
export interface Scope {
  readonly context: Context;
  readonly graph: Graph;
  readonly prefix: string;
  readonly outer: Outer | undefined;
  start(node: GraphNode, recipe: Recipe, subscriber?: Subscriber<never>, consumer?: Running): void;
  /** Rebuilds those of the nodes, or of those upstream, that run on with no subscriber. */
  startKept(nodes: GraphNode[]): void;
  /** Subscribes to an inner observable, in a scope of its own. */
  nest(outer: Outer, observable: Observable<unknown>, providers: Recipe[]): InnerScope;
}

export interface Outer {
  readonly operator: Running;
  readonly id: string;
  /** As it is stored. */
  readonly value: object;
  /** The turn that opened it, unless it has been rebuilt since. */
  readonly openedIn: TurnScope | undefined;
}

export interface InnerScope {
  subscribe(observer: Emitter<unknown>): void;
  close(): void;
}

/** One operator's subscription to one observable. The durable operators that this reaches claim it as their slot. */
export class Link extends Subscriber<unknown> implements Slot {
  private claims = 0;

  constructor(
    private readonly scope: Scope,
    private readonly nodes: GraphNode[],
    private readonly edge: string,
    private readonly consumer: Running | undefined,
    private readonly observer: Emitter<unknown>,
  ) {
    super();
  }

  get untracked(): boolean {
    return this.scope.context.host.untracked;
  }

  connect(observable: Observable<unknown>): void {
    const { slot } = ambient;
    ambient.slot = this;
    try {
      observable.subscribe(this);
    } finally {
      ambient.slot = slot;
    }
    if (this.claims === 0 && !this.closed && !this.untracked) this.scope.context.fail(new Error(HAND_MADE));
  }

  claim(given: object, subscriber: Subscriber<never>): void {
    const [recipe, at] = [given as Recipe, this.claims++];
    const expected: GraphNode | undefined = this.nodes[at];
    const node =
      expected?.recipe.kind === recipe.kind ? expected : this.scope.graph.adopt(`${this.edge}:${at}`, recipe);
    const { slot } = ambient;
    ambient.slot = undefined;
    try {
      this.scope.start(node, recipe, subscriber, this.consumer);
    } finally {
      ambient.slot = slot;
    }
  }

  // A source may emit while it is being subscribed to, and what runs then must not take this link for its own slot.
  protected override _next(value: unknown): void {
    const { slot } = ambient;
    ambient.slot = undefined;
    try {
      if (ambient.turn || !this.consumer) this.observer.next(value);
      else this.scope.context.host.outsideTurn(this.consumer.recipe.kind, value);
    } catch (error) {
      this.threw(error);
    }
    ambient.slot = slot;
  }

  protected override _error(error: unknown): void {
    this.end(() => this.observer.error(error));
  }

  protected override _complete(): void {
    this.end(() => this.observer.complete());
  }

  private end(tell: () => void): void {
    const { slot } = ambient;
    ambient.slot = undefined;
    try {
      tell();
    } catch (error) {
      this.threw(error);
    }
    this.unsubscribe();
    ambient.slot = slot;
  }

  private threw(error: unknown): void {
    if (this.consumer) this.consumer.error(error);
    else this.scope.context.fail(error);
  }
}
