/** An operator's inner subscriptions. One that an earlier turn opened is rebuilt only when something is meant for it. */

import { noop } from 'rxjs';
import { inDigits, MAX_INNER_DEPTH } from '../../base/limits.js';
import type { Inner, InnerHandlers, Inners, Recipe, Table, Variable } from '../../operators/durable.js';
import { currentTurn, type InnerScope, type Running } from './wiring.js';

const ONLY = '1';
const DEAF = { next: noop, error: noop, complete: noop };

export class InnerSubscriptions<V extends object, T> implements Inners<V> {
  private readonly values: Table<V & { index?: number }>;
  private readonly count: Variable<number> | undefined;
  private readonly built = new Map<string, InnerScope>();

  constructor(
    private readonly operator: Running,
    private readonly handlers: InnerHandlers<V, T>,
  ) {
    this.values = operator.table('inner');
    if (!handlers.single) this.count = operator.variable('open', 0);
  }

  get size(): number {
    return this.count ? this.count.get() : Number(this.values.get(ONLY) !== undefined);
  }

  open(value: V, index = 0): void {
    const { operator, count } = this;
    if (operator.address.split('/').length > 2 * MAX_INNER_DEPTH) {
      operator.refuse(`inner subscriptions are nested deeper than the limit of ${inDigits(MAX_INNER_DEPTH)}`);
    }
    if (operator.closed) return;
    const id = count ? operator.newId() : ONLY;
    this.values.set(id, index === 0 ? value : { ...value, index });
    count?.set(count.get() + 1);
    this.subscribe({ id, value, index }, true);
  }

  close(id?: string): void {
    for (const each of id ? [id] : this.count ? this.values.members() : [ONLY]) this.end(each);
  }

  rebuild(id: string): void {
    const inner = this.built.has(id) ? undefined : this.stored(id);
    if (inner) this.subscribe(inner, false);
  }

  /** Call it while the subscription is dropping. */
  drop(): void {
    for (const scope of this.built.values()) scope.close();
    this.built.clear();
  }

  private stored(id: string): Inner<V> | undefined {
    const value = this.values.get(id);
    return value && { id, value, index: value.index ?? 0 };
  }

  private end(id: string): void {
    const { built, count, operator } = this;
    const inner = this.stored(id);
    if (!inner) return;
    try {
      // It must leave the streams that it listens to, and run its `finalize`.
      if (!built.has(id)) this.build(inner, false).subscribe(DEAF);
    } catch {
      // A version that cannot rebuild it can still be rid of it.
    }
    const scope = built.get(id);
    built.delete(id);
    this.values.delete(id);
    count?.set(count.get() - 1);
    scope?.close();
    operator.scope.context.cells.sweep(`${operator.address}/${id}/`);
  }

  private build({ id, value, index }: Inner<V>, isNew: boolean): InnerScope {
    const { operator, handlers } = this;
    const providers: Recipe[] = [];
    const observable = operator.scope.context.host.apply(providers, !isNew, () => handlers.project(value, index));
    const scope = operator.scope.nest(
      { operator, id, value, openedIn: isNew ? currentTurn() : undefined },
      observable,
      providers,
    );
    this.built.set(id, scope);
    return scope;
  }

  private subscribe(inner: Inner<V>, isNew: boolean): void {
    const { operator, handlers } = this;
    const openedIn = isNew ? currentTurn() : undefined;
    const complete = (): void => {
      this.end(inner.id);
      handlers.complete?.(inner);
    };
    const error = (cause: unknown): void => {
      const raise = (): void => (handlers.error ? handlers.error(cause) : operator.error(cause));
      // No record is to blame for an error after a wait, so the value that began it is. A group or window lives on.
      const isItsOwn =
        currentTurn() !== openedIn && operator.recipe.traits.flattens && currentTurn().firing && 'value' in inner.value;
      if (!isItsOwn) raise();
      else if (!operator.attempt((inner.value as { value: unknown }).value, 'before', raise)) complete();
    };
    let scope: InnerScope;
    try {
      scope = this.build(inner, isNew);
    } catch (cause) {
      error(cause);
      return;
    }
    scope.subscribe({ next: (value) => handlers.next(value as T, inner), error, complete });
  }
}
