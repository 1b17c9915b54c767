import { NO_TIMERS } from '../../operators/ambient.js';
import type { Broadcast } from '../../operators/service.js';
import { type Cell, findCell } from './cells.js';
import type { KeyedState } from './keyed-state.js';
import type { Program } from './program.js';

/** A service's broadcast states on one worker. A turn keeps the cells that it started with, however long it awaits. */
export class BroadcastState {
  private readonly seeds = new Map<string, unknown>();
  private readonly migrated = new WeakMap<Cell, Cell>();

  constructor(
    private readonly program: Program,
    private readonly state: KeyedState,
  ) {}

  value(cells: readonly Cell[], name: string): unknown {
    const { program, seeds, migrated } = this;
    const cell = findCell(cells, name);
    if (!cell || program.isWithdrawn(cell)) {
      if (!seeds.has(name)) seeds.set(name, program.definition.broadcast?.[name].seed({ params: program.params }));
      return seeds.get(name);
    }
    if (cell.stamp === program.stamp) return cell.value;
    if (!migrated.has(cell)) migrated.set(cell, program.migrate(cell));
    return migrated.get(cell)?.value;
  }

  feed([name, broadcast]: [string, Broadcast], record: unknown, input: string, time: number): void {
    const { program, state } = this;
    const context = { params: program.params, input, time };
    const value = broadcast.reduce(this.value(state.broadcast.cells, name), record, context);
    const replaced = findCell(state.broadcast.cells, name);
    state.check(name, value, replaced?.value);
    const kept = program.keptOf(replaced);
    state.set(state.broadcast, name, { name, stamp: program.stamp, value, timers: NO_TIMERS, expires: Infinity, kept });
  }
}
