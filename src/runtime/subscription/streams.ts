/**
 * The streams that several operators can listen to: a key's records, a provider's output, a group and a window. A listener
 * that the pipeline has from the start is found again by building it. Any other is stored, so that it need not be built
 * until the stream has something for it.
 */

import type { Emitter, StreamRef } from '../../operators/durable.js';
import type { Context, Running } from './wiring.js';

export const RECORDS = 'records';

export class Stream implements Emitter<unknown> {
  /** Replaced and never altered, so that a value goes to those who listened when it was sent. */
  private standing: readonly Running[] = [];
  /** One was stored while the pipeline was being built, so those after it must be too, to keep their order. */
  private isStoring = false;
  /** Stored listeners that are being told of its end. One before them may start it anew, which they must not hear. */
  private ended: Set<number | undefined> | undefined;
  private readonly table: string;

  constructor(
    private readonly context: Context,
    operator: string,
    id?: string,
  ) {
    this.table = `${operator}.listeners${id ?? ''}[`;
  }

  get hasListeners(): boolean {
    return (
      this.standing.length > 0 || (this.context.host.isPrivate && this.context.cells.members(this.table).length > 0)
    );
  }

  has({ address }: Running): boolean {
    return this.context.cells.has(`${this.table}${address}]`);
  }

  /** True if the listener is stored. `left` runs when it has really unsubscribed. */
  add(listener: Running, isBuilding: boolean, left: () => void): boolean {
    const { context, table } = this;
    const name = `${table}${listener.address}]`;
    const isKnown = context.host.isPrivate && this.has(listener);
    const stands = !context.host.isPrivate || (!isKnown && isBuilding && !listener.scope.outer && !this.isStoring);
    if (stands) this.standing = [...this.standing, listener];
    else if (!isKnown) {
      this.isStoring = true;
      context.cells.set(name, true, table);
    }
    listener.onClose(() => {
      if (stands) this.standing = this.standing.filter((other) => other !== listener);
      if (context.isDropping) return;
      if (!stands) context.cells.delete(name, table);
      left();
    });
    return !stands;
  }

  next(value: unknown): void {
    if (this.context.host.isPrivate) this.tell((listener) => listener.next(value));
    else for (const listener of this.standing) listener.next(value);
  }

  error(error: unknown): void {
    this.tell((listener) => listener.error(error), true);
  }

  complete(): void {
    this.tell((listener) => listener.complete(), true);
  }

  private tell(tell: (listener: Running) => void, isLast = false): void {
    const { context, standing, table, ended } = this;
    const { cells } = context;
    const members = context.host.isPrivate ? cells.members(table) : [];
    const stored = ended ? members.filter((name) => !ended.has(cells.get(name)?.order)) : members;
    const orders = stored.map((name) => cells.get(name)?.order);
    if (isLast) {
      this.standing = [];
      this.ended = new Set([...(ended ?? []), ...orders]);
    }
    for (const listener of standing) tell(listener);
    for (const [at, name] of stored.entries()) {
      if (context.isDropping) return;
      // It may have left meanwhile, and another may have taken its address.
      if (cells.get(name)?.order !== orders[at]) continue;
      const listener = context.find(name.slice(table.length, -1));
      if (listener) tell(listener);
      else cells.delete(name, table);
    }
    this.ended = ended;
  }
}

/** Listens to a group or a window. One that has ended completes at once, as a Subject does. */
export function listenTo(context: Context, listener: Running, { operator, id, table, member }: StreamRef): void {
  const { cells } = context;
  const stream = new Stream(context, operator, id);
  const isKnown = stream.has(listener);
  if (!isKnown && cells.get(`${operator}.${table}[${member}]`)?.value !== id) {
    listener.complete();
    return;
  }
  // `groupBy` goes on without a subscriber for as long as one of its groups has one.
  const counted = table === 'groups' ? `${operator}.listening` : undefined;
  const count = (change: number): void => {
    const total = ((cells.get(counted as string)?.value as number | undefined) ?? 0) + change;
    if (total > 0) cells.set(counted as string, total);
    else cells.delete(counted as string);
    if (total <= 0 && cells.has(`${operator}.kept`)) context.find(operator)?.close();
  };
  if (counted && !isKnown) count(1);
  stream.add(listener, false, () => counted && count(-1));
}
