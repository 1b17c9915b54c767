/**
 * A key's subscription to a pipeline, built from its cells for one turn. If the turn leaves the pipeline's own operators
 * as they were, the next turn whose cells would build the same takes it over, whatever its key.
 */

import type { Observable, Subscriber } from 'rxjs';
import type { Slot } from '../../operators/ambient.js';
import type { Emitter, Recipe, StreamRef } from '../../operators/durable.js';
import { addressOfCell, Graph, type GraphNode, outerOf, splitSubkey } from './graph.js';
import { PendingCells, type Read } from './pending-cells.js';
import { RunningOperator } from './running-operator.js';
import { listenTo, RECORDS, Stream } from './streams.js';
import {
  type Context,
  type Ending,
  type FiredTimer,
  type InnerScope,
  Link,
  type Outer,
  type PipelinePosition,
  type Running,
  type Scope,
  type SubscriptionHost,
} from './wiring.js';

class OperatorScope implements Scope, InnerScope {
  readonly prefix: string;
  readonly operators = new Set<RunningOperator>();
  link: Link | undefined;

  constructor(
    readonly context: Context & { readonly calling: Set<Scope> },
    readonly graph: Graph,
    private readonly output$: Observable<unknown>,
    readonly outer: Outer | undefined,
  ) {
    this.prefix = outer ? `${outer.operator.address}/${outer.id}/` : '';
    if (outer && graph.nodes.some(({ recipe }) => recipe.traits.awaits)) context.calling.add(this);
  }

  subscribe(observer: Emitter<unknown>): void {
    const { graph } = this;
    this.link = new Link(this, graph.outputs, 'output', this.outer?.operator, observer);
    this.link.connect(this.output$);
    if (!this.link.closed) for (const node of graph.nodes) this.startIfKept(node);
  }

  startKept(nodes: GraphNode[]): void {
    for (const node of nodes) {
      if (node.provider && this.graph.providers.has(node.provider.recipe)) this.startKept([node.provider]);
      else if (!this.startIfKept(node)) for (const input of node.inputs) this.startKept(input);
    }
  }

  /** True if it is running. */
  private startIfKept(node: GraphNode): boolean {
    const { running, cells } = this.context;
    if (!node.recipe.traits.outlives && this.graph.providers.get(node.recipe) !== node) return false;
    const address = this.prefix + node.name;
    if (!running.has(address) && cells.has(`${address}.kept`)) this.start(node, node.recipe);
    return running.has(address);
  }

  start(node: GraphNode, recipe: Recipe, subscriber?: Subscriber<never>, consumer?: Running): void {
    const { running } = this.context;
    const operator = new RunningOperator(this, node, recipe, subscriber, consumer);
    // One that outlived its subscriber gives way to a new subscription.
    running.get(operator.address)?.close();
    running.set(operator.address, operator);
    for (const other of this.outer ? [] : this.operators) if (other.closed) this.operators.delete(other);
    this.operators.add(operator);
    subscriber?.add(() => operator.leave());
    try {
      if (!operator.closed) recipe.run(operator);
    } catch (error) {
      operator.error(error);
    }
  }

  nest(outer: Outer, observable: Observable<unknown>, providers: Recipe[]): InnerScope {
    return new OperatorScope(this.context, new Graph(observable, providers, false, this.graph), observable, outer);
  }

  close(): void {
    this.context.calling.delete(this);
    this.link?.unsubscribe();
    for (const operator of this.operators) operator.close();
  }
}

export class KeySubscription implements Context {
  readonly cells = new PendingCells();
  readonly running = new Map<string, Running>();
  /** The open inner subscriptions whose callbacks began a call. */
  readonly calling = new Set<Scope>();
  isDropping = false;
  ending: Ending | undefined;
  timer: FiredTimer | undefined;
  private readonly root: OperatorScope;
  private readonly records: Stream = new Stream(this, RECORDS);
  /** The outputs of providers, by their addresses. */
  private readonly streams = new Map<string, Stream>();
  private isBuilding = false;
  /** The reads that built it. Undefined once it is no longer as they made it. */
  private shape: Read[] | undefined;
  private looseSlots = 0;

  constructor(
    readonly host: SubscriptionHost,
    graph: Graph,
    output$: Observable<unknown>,
    private readonly observer: Emitter<unknown>,
  ) {
    this.root = new OperatorScope(this, graph, output$, undefined);
  }

  get closed(): boolean {
    return this.root.link?.closed ?? false;
  }

  get holdsCalls(): boolean {
    return this.calling.size > 0 && !this.closed;
  }

  /** Whether building it from the cells that it now has would give the same. */
  get fits(): boolean {
    return this.shape !== undefined && this.cells.agreeWith(this.shape);
  }

  build(): void {
    const { cells } = this;
    const [reads, writes]: [Read[], number] = [[], cells.writes];
    cells.reads = reads;
    this.isBuilding = true;
    this.root.subscribe(this.observer);
    this.isBuilding = false;
    cells.reads = undefined;
    if (cells.writes === writes && !this.closed) this.shape = reads;
  }

  next(record: unknown): void {
    this.timer = undefined;
    this.records.next(record);
  }

  complete(): void {
    this.records.complete();
  }

  /** `cell` is a timer's own, or else that of one of Contraflow's operators. */
  fire(cell: string, timer: FiredTimer | undefined): void {
    this.cells.firing = cell;
    const operator = this.running.get(cell) ?? this.find(timer ? addressOfCell(cell) : splitSubkey(cell)[0]);
    this.cells.firing = undefined;
    this.timer = timer;
    operator?.fire(cell);
  }

  enter({ state, side }: PipelinePosition, value: unknown): void {
    const operator = this.running.get(state);
    if (!operator) throw new Error(`the retry belongs ${side} the operator named '${state}', which this version lacks`);
    operator.enter(side, value);
  }

  /** Drops its inner subscriptions. True if another turn may be able to use the rest. */
  rest(): boolean {
    if (!this.shape || this.closed) return false;
    this.isDropping = true;
    for (const operator of this.root.operators) operator.dropInners();
    for (const address of this.streams.keys())
      if (!this.running.has(address) && outerOf(address)) this.streams.delete(address);
    this.isDropping = false;
    this.timer = undefined;
    return true;
  }

  /** Unsubscribes, and leaves the cells as they are. */
  drop(): void {
    this.isDropping = true;
    this.shape = undefined;
    this.root.close();
  }

  /** Unsubscribes for good. */
  close(): void {
    this.root.close();
  }

  onClosed(action: () => void): void {
    this.root.link?.add(action);
  }

  looseSlot(): Slot {
    const { root, host } = this;
    const claim = (recipe: Recipe, subscriber: Subscriber<never>): void =>
      root.start(root.graph.apart(`loose${this.looseSlots++}>`, recipe), recipe, subscriber);
    return { untracked: host.untracked, claim };
  }

  reshaped(): void {
    this.shape = undefined;
  }

  fail(error: unknown): void {
    this.observer.error(error);
  }

  find(address: string): Running | undefined {
    const outer = this.running.has(address) ? undefined : outerOf(address);
    if (outer) this.find(outer[0])?.rebuildInner(outer[1]);
    return this.running.get(address);
  }

  listen(listener: Running, stream: StreamRef | 'records'): void {
    if (stream !== RECORDS) listenTo(this, listener, stream);
    else if (this.ending?.inputEnded && !this.records.has(listener)) listener.complete();
    else this.records.add(listener, this.isBuilding, () => {});
  }

  join(listener: Running, provider: Recipe, surveyed: GraphNode | undefined): void {
    const { running, cells } = this;
    let scope: Scope | undefined = listener.scope;
    while (scope && !scope.graph.providers.has(provider)) scope = scope.outer?.operator.scope;
    const node = scope?.graph.providers.get(provider) ?? (surveyed as GraphNode);
    scope ??= listener.scope;
    const address = scope.prefix + node.name;
    const stream = this.stream(address, undefined);
    const joined = provider.traits.stateless || provider.traits.pointwise ? undefined : `${listener.address}.joined`;
    const isNew = joined !== undefined && !cells.has(joined);
    if (isNew) cells.set(joined, true);
    // One that is rebuilt to be told of the provider's end must not start it again.
    const hasEnded = this.host.isPrivate && stream.has(listener) && !cells.has(`${address}.kept`);
    const isStored = stream.add(listener, this.isBuilding, () => {
      if (joined) cells.delete(joined);
      const deserted = stream.hasListeners ? undefined : running.get(address);
      if (deserted?.hooks.deserted) deserted.hooks.deserted();
      else deserted?.close();
    });
    if (hasEnded) return;
    if (isStored) cells.set(`${address}.kept`, true);
    const known = running.get(address);
    if (known) known.hooks.joined?.(listener, isNew);
    else scope.start(node, provider);
  }

  stream(operator: string, id: string | undefined): Stream {
    if (id !== undefined) return new Stream(this, operator, id);
    const stream = this.streams.get(operator) ?? new Stream(this, operator);
    this.streams.set(operator, stream);
    return stream;
  }
}
