/** A key's cells as a user reads them: by operator, with each inner subscription inside the operator that opened it. */

import { ContraflowError, messageOf } from '../../base/errors.js';
import type { StreamRef } from '../../operators/durable.js';
import { itemAt, toArray } from '../../operators/list.js';
import type { Cell } from '../engine/cells.js';
import { START, STATUS, TTL } from '../engine/key-turns.js';
import type { KeyedState } from '../engine/keyed-state.js';
import { copyOf } from '../engine/plain-data.js';
import type { Program } from '../engine/program.js';
import { BEHIND } from '../engine/timers.js';
import type { InnerState, KeyView, OperatorState } from '../public/key-state.js';
import { addressOfCell, splitSubkey } from '../subscription/graph.js';

/** Of one operator's parts, timers or inner subscriptions, and of all those of a key. */
const MOST_EACH = 100;
const MOST_IN_ALL = 1000;

const BOOKKEEPING =
  /^(listeners|(groups|windows|streams|sizes)\[|(kept|listening|joined|begun|ended\d+|open|stream|waited)$)/;
const TIMER = /^timer($|\[)/;
const INNER = /^inner\[(\d+)\]$/;

interface OperatorCells {
  own?: Cell;
  parts: [name: string, cell: Cell][];
  timers: number[];
  inner: Map<string, Scope>;
}

/** The key's own subscription, or an inner one. */
interface Scope {
  opener?: Cell;
  operators: Map<string, OperatorCells>;
}

/** As the running version would read them. */
export function readKey(state: KeyedState, program: Program, key: string): KeyView {
  const entry = state.get(key);
  const root: Scope = { operators: new Map() };
  for (const cell of entry?.all() ?? [])
    if (![START, STATUS, TTL, BEHIND].includes(cell.name) && !program.isWithdrawn(cell)) place(cell, root);
  const ttl = entry?.find(TTL);
  return {
    states: new Viewer(program).statesOf(root),
    ...(entry?.find(STATUS)?.value === 'completed' && { completed: true }),
    ...(ttl && { expires: itemAt(ttl.timers, 0) }),
  };
}

function place(cell: Cell, root: Scope): void {
  const [state, subkey] = splitSubkey(cell.name);
  if (subkey !== undefined) {
    const { parts, timers } = operatorIn(root, state);
    parts.push([`for ${subkey}`, cell]);
    timers.push(...toArray(cell.timers));
    return;
  }
  // The name of one of Contraflow's own states may hold any character.
  const address = cell.order === undefined ? cell.name : addressOfCell(cell.name);
  const part = cell.name.slice(address.length + 1);
  if (BOOKKEEPING.test(part)) return;
  const [outermost, ...steps] = address.split(/\/(\d+)\//);
  let operator = operatorIn(root, outermost);
  for (let at = 0; at < steps.length; at += 2) operator = operatorIn(innerOf(operator, steps[at]), steps[at + 1]);
  const inner = INNER.exec(part)?.[1];
  if (part === '') operator.own = cell;
  else if (inner) innerOf(operator, inner).opener = cell;
  else if (TIMER.test(part)) operator.timers.push(...toArray(cell.timers));
  else operator.parts.push([part, cell]);
}

function operatorIn({ operators }: Scope, name: string): OperatorCells {
  if (!operators.has(name)) operators.set(name, { parts: [], timers: [], inner: new Map() });
  return operators.get(name) as OperatorCells;
}

function innerOf({ inner }: OperatorCells, id: string): Scope {
  if (!inner.has(id)) inner.set(id, { operators: new Map() });
  return inner.get(id) as Scope;
}

class Viewer {
  private room = MOST_IN_ALL;

  constructor(private readonly program: Program) {}

  statesOf({ operators }: Scope): Record<string, OperatorState> {
    return Object.fromEntries([...operators].map(([name, cells]) => [name, this.stateOf(cells)]));
  }

  private stateOf(cells: OperatorCells): OperatorState {
    const own = cells.own && this.migrated(cells.own);
    const timers = this.first(cells.timers.sort((a, b) => a - b));
    const parts = this.first(cells.parts.sort(([, a], [, b]) => (a.order ?? 0) - (b.order ?? 0)));
    const inner = this.first([...cells.inner].sort(([a], [b]) => Number(a) - Number(b)));
    const more =
      cells.timers.length + cells.parts.length + cells.inner.size - timers.length - parts.length - inner.length;
    return {
      value: copyOf(own?.value),
      timers: [...toArray(own?.timers ?? []), ...timers],
      ...(own && own.expires < Infinity && { expires: own.expires }),
      ...(parts.length > 0 && { parts: Object.fromEntries(parts.map(([name, { value }]) => [name, copyOf(value)])) }),
      ...(inner.length > 0 && { inner: inner.map(([, scope]) => this.innerOf(scope)) }),
      ...(more > 0 && { more }),
    };
  }

  private innerOf(scope: Scope): InnerState {
    const { value, stream, error } = (scope.opener?.value ?? {}) as {
      value?: unknown;
      stream?: StreamRef;
      error?: unknown;
    };
    return {
      ...(value !== undefined && { value: copyOf(value) }),
      ...(stream?.table === 'groups' && { group: copyOf(stream.key) }),
      ...(error !== undefined && { error: copyOf(error) }),
      states: this.statesOf(scope),
    };
  }

  private first<T>(all: T[]): T[] {
    const shown = all.slice(0, Math.min(MOST_EACH, this.room));
    this.room -= shown.length;
    return shown;
  }

  private migrated(cell: Cell): Cell {
    const { program } = this;
    try {
      return cell.stamp === program.stamp ? cell : program.migrate(cell);
    } catch (error) {
      throw new ContraflowError('MODULE_INVALID', { message: messageOf(error), place: program.locate(error) });
    }
  }
}
