/**
 * A subscription's cells as one turn sees them. Its writes wait here until the turn commits, so an inner subscription
 * that begins and ends within the turn stores nothing.
 */

import { NO_TIMERS, type StateCell } from '../../operators/ambient.js';

/** The stored cells of the turn's key. */
export interface StoredCells {
  /** The highest `order` among them, or 0 if the subscription has none. */
  readonly lastOrder: number;
  peek(name: string): StateCell | undefined;
  namesUnder(prefix: string): string[];
  write(name: string, cell: StateCell | undefined): void;
}

/** A read of a cell's value, or only of whether there is one. */
export type Read = [name: string, found: unknown, onlyPresence: boolean];

const ABSENT = Symbol('absent');

export class PendingCells {
  /** Collects the reads while it is set. */
  reads: Read[] | undefined;
  /** The timer that is about to fire. It has left the state, but its operator must find it when it is rebuilt. */
  firing: string | undefined;
  writes = 0;
  private stored: StoredCells | undefined;
  private hasStored = false;
  private order = 0;
  private readonly pending = new Map<string, StateCell | undefined>();
  /** The members that are new in this turn, by the prefix of their table. */
  private readonly added = new Map<string, Set<string>>();

  /** A stateless service has no stored cells. */
  open(stored: StoredCells | undefined, firing: string | undefined, firingOrder = 0): void {
    const last = stored?.lastOrder ?? 0;
    this.stored = stored;
    this.firing = firing;
    this.order = Math.max(last, firingOrder);
    this.hasStored = last > 0;
  }

  get isEmpty(): boolean {
    return this.pending.size === 0;
  }

  nextOrder(): number {
    return ++this.order;
  }

  get(name: string): StateCell | undefined {
    const cell = this.find(name);
    this.reads?.push([name, cell ? cell.value : ABSENT, false]);
    return cell;
  }

  has(name: string): boolean {
    const found = name === this.firing || this.find(name) !== undefined;
    this.reads?.push([name, found, true]);
    return found;
  }

  /** Whether those reads would give the same again. */
  agreeWith(reads: Read[]): boolean {
    return reads.every(([name, found, onlyPresence]) => {
      if (onlyPresence) return this.has(name) === found;
      const cell = this.find(name);
      return (cell ? cell.value : ABSENT) === found;
    });
  }

  /** A member names its table's prefix, and keeps its place when it changes. */
  set(name: string, value: unknown, table?: string, timers = NO_TIMERS, given?: number): void {
    const before = this.find(name);
    if (before && Object.is(before.value, value) && timers === NO_TIMERS) return;
    const keepsPlace = before && table !== undefined && timers === NO_TIMERS;
    const order = given ?? (keepsPlace ? before.order : this.nextOrder());
    this.write(name, { value, timers, expires: Infinity, order });
    if (table !== undefined && !before) this.added.set(table, (this.added.get(table) ?? new Set()).add(name));
  }

  write(name: string, cell: StateCell): void {
    this.writes++;
    this.pending.set(name, cell);
  }

  delete(name: string, table?: string): void {
    if (table !== undefined) this.added.get(table)?.delete(name);
    if (!this.find(name)) return;
    this.writes++;
    if (this.hasStored && this.stored?.peek(name)) this.pending.set(name, undefined);
    else this.pending.delete(name);
  }

  /** The names of a table's members, oldest first. */
  members(table: string): string[] {
    const added = this.added.get(table);
    if (!this.hasStored) return added ? [...added] : [];
    const names = (this.stored as StoredCells).namesUnder(table).filter((name) => !added?.has(name));
    const members = added ? [...names, ...added] : names;
    if (members.length < 2) return members.filter((name) => this.find(name));
    const placed = members.map((name): [string, number] => [name, this.find(name)?.order ?? 0]);
    return placed.sort((a, b) => a[1] - b[1]).flatMap(([name, order]) => (order > 0 ? name : []));
  }

  /** Deletes what earlier turns stored under a prefix, such as the cells of an operator that a swap removed. */
  sweep(prefix: string): void {
    if (this.hasStored) for (const name of (this.stored as StoredCells).namesUnder(prefix)) this.delete(name);
  }

  /** Writes them to the key's state. It throws if a value is not plain data. */
  flush(): void {
    const { stored, pending } = this;
    if (pending.size > 0 && !stored) {
      throw new Error(
        'the pipeline keeps a subscription open from one record to the next, but the service has no `key`; ' +
          "give it one, which may be the same for all: key: () => 'all'",
      );
    }
    for (const [name, cell] of pending) stored?.write(name, cell);
    this.hasStored ||= pending.size > 0;
    if (pending.size > 0) pending.clear();
    if (this.added.size > 0) this.added.clear();
  }

  private find(name: string): StateCell | undefined {
    const { pending } = this;
    if (pending.size > 0 && pending.has(name)) return pending.get(name);
    return this.hasStored ? this.stored?.peek(name) : undefined;
  }
}
