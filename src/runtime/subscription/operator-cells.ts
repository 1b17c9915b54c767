/** The cells of one running operator: its own, and its variables, tables and timers, all named after its address. */

import { NO_TIMERS, type StateCell } from '../../operators/ambient.js';
import type { Table, Timers, Variable } from '../../operators/durable.js';
import { cellOfSubkey, splitSubkey } from './graph.js';
import { type Context, currentTurn } from './wiring.js';

/** After so many timers in a row, each set by the one before, they count as a series. */
const SERIES = 1000;
/** A series that is further behind the clock than so many periods leaps to it. */
const MOST_PERIODS_BEHIND = 100_000;
const LEAPT =
  'a repeating timer was more than 100,000 periods behind the clock, as after a record with a wrong date, and has skipped them';

export class OperatorCells {
  closed = false;
  private readonly names: string[];
  private readonly tables: string[] = [];
  private fireTimer: ((id: string) => void) | undefined;

  /** An operator that `isDirect` shares its subscription among keys, so its cells do not wait for the turn's end. */
  constructor(
    protected readonly context: Context,
    readonly address: string,
    protected readonly isDirect: boolean,
  ) {
    this.names = [address];
  }

  get now(): number {
    const { time, present } = currentTurn();
    // A record from the future must not hold its key's timers up until then.
    return Math.min(time, present);
  }

  newId(): string {
    return String(this.context.cells.nextOrder());
  }

  read(subkey?: string): StateCell | undefined {
    return this.cell(cellOfSubkey(this.address, subkey));
  }

  write(cell: StateCell | undefined, subkey?: string): void {
    if (this.closed) return;
    const name = cellOfSubkey(this.address, subkey);
    if (!cell) this.delete(name);
    else if (this.isDirect) currentTurn().write(name, cell);
    else this.context.cells.write(name, cell);
  }

  variable<T>(name: string, initial: T): Variable<T> {
    const cell = name ? `${this.address}.${name}` : this.address;
    if (name) this.names.push(cell);
    return new CellVariable(this, cell, initial);
  }

  table<T>(name: string): Table<T> {
    const { cells } = this.context;
    const prefix = `${this.address}.${name}[`;
    this.tables.push(prefix);
    return {
      get: (member) => (this.closed ? undefined : (cells.get(`${prefix}${member}]`)?.value as T)),
      set: (member, value) => this.closed || cells.set(`${prefix}${member}]`, value, prefix),
      delete: (member) => this.closed || cells.delete(`${prefix}${member}]`, prefix),
      members: () => (this.closed ? [] : cells.members(prefix).map((cell) => cell.slice(prefix.length, -1))),
    };
  }

  timers(fire: (id: string) => void): Timers {
    const { cells } = this.context;
    const [only, table] = [`${this.address}.timer`, `${this.address}.timer[`];
    const nameOf = (id?: string): string => (id ? `${table}${id}]` : only);
    this.names.push(only);
    this.tables.push(table);
    this.fireTimer = fire;
    const set = (delayMs: number, id?: string, order?: number): void => {
      if (this.closed) return;
      const streak = Math.min(((this.context.timer?.value as number | undefined) ?? 0) + 1, SERIES + 1);
      cells.set(nameOf(id), streak, id ? table : undefined, [this.timeAfter(delayMs, streak > SERIES)], order);
    };
    return {
      has: (id) => cells.has(nameOf(id)),
      set: (delayMs, id) => set(delayMs, id),
      repeat: (delayMs) => set(delayMs, undefined, this.context.timer?.order),
      clear: (id) => this.closed || cells.delete(nameOf(id), id ? table : undefined),
    };
  }

  cell(name: string): StateCell | undefined {
    if (this.closed) return undefined;
    return this.isDirect ? currentTurn().read(name) : this.context.cells.get(name);
  }

  set(name: string, value: unknown): void {
    if (this.closed) return;
    if (this.isDirect) currentTurn().write(name, { value, timers: NO_TIMERS, expires: Infinity });
    else this.context.cells.set(name, value);
  }

  delete(name: string): void {
    if (!this.isDirect) this.context.cells.delete(name);
    else if (currentTurn().read(name)) currentTurn().write(name, undefined);
  }

  /** False unless the cell is one of its timers. */
  protected firesTimer(cell: string): boolean {
    if (splitSubkey(cell)[0] === this.address) return false;
    this.fireTimer?.(/\[(.*)\]$/s.exec(cell)?.[1] ?? '');
    return true;
  }

  protected deleteCells(): void {
    const { cells, ending } = this.context;
    for (const name of this.names) {
      const total = this.isDirect && ending && currentTurn().read(name);
      if (total) ending.totals.set(name, total);
      this.delete(name);
    }
    for (const table of this.tables) for (const name of cells.members(table)) cells.delete(name, table);
  }

  private timeAfter(given: number, isSeries: boolean): number {
    // As in Node, a series cannot stand still.
    const delayMs = Math.max(isSeries ? 1 : 0, Number(given) || 0);
    const turn = currentTurn();
    const periods = Math.floor((turn.catchingUpTo - this.now) / delayMs);
    if (!isSeries || periods <= MOST_PERIODS_BEHIND || periods === Infinity) return this.now + delayMs;
    turn.warn(LEAPT);
    return this.now + periods * delayMs;
  }
}

class CellVariable<T> implements Variable<T> {
  constructor(
    private readonly owner: OperatorCells,
    private readonly name: string,
    private readonly initial: T,
  ) {}

  get isSet(): boolean {
    return this.owner.cell(this.name) !== undefined;
  }

  get(): T {
    const cell = this.owner.cell(this.name);
    return cell ? (cell.value as T) : this.initial;
  }

  set(value: T): void {
    if (value === this.initial && value !== undefined) this.clear();
    else this.owner.set(this.name, value);
  }

  clear(): void {
    if (!this.owner.closed) this.owner.delete(this.name);
  }
}
