import type { Cell, KeyEntry } from './cells.js';
import { KeyedState } from './keyed-state.js';

const MUTATORS = ['set', 'add', 'delete', 'clear'];

/** What V8 says of a write to a frozen object. Its errors carry no code. */
const FROZEN_WRITE = /Cannot (assign to read only|(add|delete|define|redefine) property)|is not extensible/;

class FrozenCollectionError extends TypeError {}

function refuse(): never {
  throw new FrozenCollectionError('Cannot alter a Map or Set that is a record or an old state; make a new one');
}

/** Whether the error came of an attempt to alter a frozen value. */
export function isAlteration(error: unknown): boolean {
  return error instanceof FrozenCollectionError || (error instanceof TypeError && FROZEN_WRITE.test(error.message));
}

/** Makes code that alters a record or an old state throw. Too slow for live input, so only tests and trials use it. */
export function deepFreeze<T>(value: T): T {
  if (typeof value !== 'object' || value === null || Object.isFrozen(value) || ArrayBuffer.isView(value)) return value;
  const collection = value instanceof Map || value instanceof Set;
  if (collection) {
    for (const method of MUTATORS) if (method in value) Object.defineProperty(value, method, { value: refuse });
  }
  Object.freeze(value);
  for (const part of collection ? value.values() : Object.values(value)) deepFreeze(part);
  return value;
}

export class FrozenState extends KeyedState {
  override get(key: string): KeyEntry | undefined {
    const entry = super.get(key);
    for (const cell of entry?.cells ?? []) this.freeze(cell.value);
    return entry;
  }

  override set(entry: KeyEntry, name: string, cell: Cell | undefined): void {
    this.freeze(cell?.value);
    super.set(entry, name, cell);
  }

  protected freeze(value: unknown): void {
    deepFreeze(value);
  }
}
