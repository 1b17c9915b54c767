/** One subscription of one durable operator: its inputs, its output, and its end. */

import type { Subscriber } from 'rxjs';
import { type Call, hasExpired } from '../../operators/calls.js';
import type {
  Emitter,
  Handlers,
  Hooks,
  InnerHandlers,
  Inners,
  Input,
  Operation,
  Recipe,
  StreamRef,
} from '../../operators/durable.js';
import { type GraphNode, splitSubkey } from './graph.js';
import { InnerSubscriptions } from './inner-subscriptions.js';
import { OperatorCells } from './operator-cells.js';
import { currentTurn, Link, type PipelinePosition, type Running, type Scope } from './wiring.js';

/** How often one operator may repeat after the end of the input, before it counts as endless. A call counts for more. */
const REPEATS_AT_END = 200;
const REPEATS_PER_CALL = 20;

export class RunningOperator extends OperatorCells implements Running {
  readonly hooks: Hooks = {};
  /** Undefined for a provider, and for one that has outlived its subscriber. */
  private subscriber: Subscriber<unknown> | undefined;
  private readonly output: Emitter<unknown> | undefined;
  private readonly links: (Link | undefined)[] = [];
  private innerSubscriptions: InnerSubscriptions<object, unknown> | undefined;
  private source: Handlers<unknown> | undefined;
  private closing: (() => void) | undefined;
  private repeats = 0;
  private callsSeen = 0;

  constructor(
    readonly scope: Scope,
    private readonly node: GraphNode,
    readonly recipe: Recipe,
    subscriber: Subscriber<never> | undefined,
    readonly consumer: Running | undefined,
  ) {
    super(scope.context, scope.prefix + node.name, recipe.traits.pointwise === true && !scope.outer);
    this.subscriber = subscriber as Subscriber<unknown> | undefined;
    this.output = this.subscriber ?? (recipe.traits.outlives ? undefined : this.stream());
  }

  get key(): string {
    const { key } = currentTurn();
    for (let { outer } = this.scope; outer && key === ''; { outer } = outer.operator.scope) {
      const { stream } = outer.value as { stream?: StreamRef };
      if (stream && 'key' in stream) return String(stream.key);
    }
    return key;
  }

  get stage(): string | undefined {
    return this.scope.outer ? undefined : this.address;
  }

  get isPrivate(): boolean {
    return this.context.host.isPrivate;
  }

  next(value: unknown): void {
    if (!this.closed) this.output?.next(value);
  }

  error(error: unknown): void {
    if (this.ends()) this.output?.error(error);
  }

  complete(): void {
    if (this.ends()) this.output?.complete();
  }

  release(value: unknown): void {
    // A timer's count says nothing to whoever reads the dead letter.
    const outer = this.recipe.traits.ticks ? (this.scope.outer?.value as { value?: unknown }) : undefined;
    this.attempt(outer?.value ?? value, 'after', () => this.next(value));
  }

  pass(value: unknown): void {
    if (currentTurn().firing) this.release(value);
    else this.next(value);
  }

  admit(value: unknown, take: () => void): void {
    this.attempt(value, this.recipe.traits.flattens ? 'before' : undefined, take);
  }

  attempt(value: unknown, side: PipelinePosition['side'] | undefined, pass: () => void): boolean {
    const { stage: state } = this;
    return this.closed || currentTurn().release(value, side && state !== undefined ? { state, side } : undefined, pass);
  }

  enter(side: PipelinePosition['side'], value: unknown): void {
    if (side === 'after') this.next(value);
    else this.source?.next(value);
  }

  fire(cell: string): void {
    try {
      if (!this.firesTimer(cell)) this.hooks.timer?.(splitSubkey(cell)[1]);
    } catch (error) {
      this.error(error);
    }
  }

  refuse(problem: string): void {
    this.context.fail(new RangeError(problem));
  }

  keep(): void {
    if (!this.closed) this.context.cells.set(`${this.address}.kept`, true);
  }

  mayRepeat(): boolean {
    const { ending } = this.context;
    if (!ending) return true;
    this.repeats += ending.calls > this.callsSeen ? REPEATS_PER_CALL : 1;
    this.callsSeen = ending.calls;
    ending.overran ||= this.repeats > REPEATS_AT_END;
    return !ending.isEndless && !ending.overran;
  }

  input<T>(index: number, given: Handlers<T>): Input {
    const { context, links, node, recipe, scope } = this;
    const handlers = given as Handlers<unknown>;
    if (index === 0) this.source = handlers;
    // A pointwise operator ends with its input, so it need not remember that.
    const ended = recipe.traits.pointwise ? undefined : this.variable(`ended${index + 1}`, false);
    const stop = (): void => {
      ended?.set(true);
      links[index]?.unsubscribe();
      if (!scope.outer) context.reshaped();
    };
    const observer: Emitter<unknown> = {
      next: handlers.next,
      error: (error) => {
        if (!handlers.error) return this.error(error);
        stop();
        handlers.error(error);
      },
      complete: () => {
        if (!handlers.complete) return this.complete();
        stop();
        handlers.complete();
      },
    };
    const start = (): void => {
      if (this.closed) return;
      if (ended?.get()) {
        // At this point, so that they hear the records in the order in which they first did.
        scope.startKept(node.inputs[index] ?? []);
        return;
      }
      const link = new Link(scope, node.inputs[index] ?? [], `${node.name}:${index}`, this, observer);
      links[index] = link;
      if (!scope.outer) context.reshaped();
      link.connect(recipe.inputs[index]);
    };
    return new OperatorInput(ended, start, stop);
  }

  inners<V extends object, T>(handlers: InnerHandlers<V, T>): Inners<V> {
    const inners = new InnerSubscriptions(this, handlers);
    this.innerSubscriptions = inners as InnerSubscriptions<object, unknown>;
    return inners;
  }

  rebuildInner(id: string): void {
    this.innerSubscriptions?.rebuild(id);
  }

  /** Call it while the subscription is dropping. */
  dropInners(): void {
    this.innerSubscriptions?.drop();
  }

  call<T>(call: Call<T>, settled: (op: Operation<unknown>, failed: boolean, result: unknown) => void): void {
    const { host, ending } = this.context;
    const limit = call.queue ? undefined : this.callLimit();
    if (ending) ending.calls++;
    const resume = (failed: boolean, result: unknown): void => {
      if (failed && limit && hasExpired(result)) limit.expire();
      else settled((this.closed && host.successorOf(this.address)) || this, failed, result);
    };
    (call.queue ?? host.calls).add(limit ? { ...call, timeoutMs: limit.ms } : call, currentTurn().hold(), resume);
  }

  listen(stream: StreamRef | 'records'): void {
    this.context.listen(this, stream);
  }

  join(provider: Recipe): void {
    this.context.join(this, provider, this.node.provider);
  }

  stream<T>(id?: string): Emitter<T> {
    return this.context.stream(this.address, id);
  }

  onClose(action: () => void): void {
    this.closing = action;
  }

  leave(): void {
    const outlives = this.recipe.traits.outlives && !this.context.isDropping && this.cell(`${this.address}.listening`);
    if (outlives) {
      this.subscriber = undefined;
      this.keep();
    } else this.close();
  }

  close(): void {
    const { context, recipe, address } = this;
    if (this.closed) return;
    if (context.running.get(address) === this) context.running.delete(address);
    for (const link of this.links) link?.unsubscribe();
    if (context.isDropping) this.dropInners();
    else this.innerSubscriptions?.close();
    if (this.closed) return;
    this.closed = true;
    this.closing?.();
    if (context.isDropping) return;
    if (!this.scope.outer) context.reshaped();
    const lasts = this.isDirect && (recipe.traits.lasting || !this.isPrivate);
    if (!lasts) this.deleteCells();
    if (!this.subscriber || recipe.traits.outlives) {
      for (const mark of ['kept', 'listening']) context.cells.delete(`${address}.${mark}`);
    }
    this.hooks.closed?.();
  }

  /** True if it was still open. With no subscriber to close it, it closes first, so that a listener can start it anew. */
  private ends(): boolean {
    if (this.closed) return false;
    if (!this.subscriber) this.close();
    return true;
  }

  /**
   * The nearest `timeout` between a promise and its flattening operator. Those operators also learn that their inner
   * subscriptions await, since their limits then hold for the turns of a key.
   */
  private callLimit(): Hooks['callLimit'] {
    let [limit, flattened]: [Hooks['callLimit'], boolean] = [undefined, false];
    for (let from: Running | undefined = this; from; from = from.consumer) {
      if (!flattened) limit ??= from.hooks.callLimit;
      const { outer } = from.scope;
      if (!outer || outer.operator !== from.consumer || !outer.operator.recipe.traits.flattens) continue;
      flattened = true;
      if (outer.operator.scope.outer?.openedIn !== currentTurn())
        this.context.host.limitOverlap(outer.operator.recipe.traits.flattens);
    }
    return limit;
  }
}

class OperatorInput implements Input {
  constructor(
    private readonly flag: { get(): boolean; clear(): void } | undefined,
    readonly start: () => void,
    readonly stop: () => void,
  ) {}

  get ended(): boolean {
    return this.flag?.get() ?? false;
  }

  restart(): void {
    this.stop();
    this.flag?.clear();
    this.start();
  }
}
