/**
 * A turn may store or emit only what `pack` brings back the same. That is checked as the value is made, so the
 * record that made it fails, wherever the value would have gone next.
 */

import { deserialize, serialize } from 'node:v8';
import { addExtension, Packr } from 'msgpackr';
import { isObservable } from 'rxjs';
import { inDigits, MAX_VALUE_NESTING } from '../../base/limits.js';
import { type Branch, isBranch, toArray } from '../../operators/list.js';
import { asBuffer } from '../../storage/byte-writer.js';

/** A part with more values than this is remembered once it has passed, and is not walked again. */
const WORTH_REMEMBERING = 256;
/** How often the items of an array are sought in the old one in vain, before only their own place is tried. */
const SEARCHES = 4;
const STEPS_SHOWN = 8;
const NONE: readonly unknown[] = [];

const PACKED_WHOLE = /^(Date|RegExp|ArrayBuffer|DataView|Buffer|\w+\d(Clamped)?Array)$/;

/** What is wrong with a value, and the way to it from the inside out. */
class Flaw {
  private readonly steps: string[] = [];
  private readonly around = new Set<object>();
  private isCycle = false;

  /** Left out: it is too deep. */
  constructor(
    private readonly what?: string,
    readonly isOnlyFields = false,
  ) {}

  within(container: object, step: string): Flaw {
    this.isCycle ||= this.around.has(container);
    this.around.add(container);
    this.steps.push(step);
    return this;
  }

  describe(): string {
    if (this.what === undefined && !this.isCycle) {
      return `is nested deeper than the limit of ${inDigits(MAX_VALUE_NESTING)} levels`;
    }
    const path = this.steps.slice(-STEPS_SHOWN).reverse().join('');
    const place = this.what === undefined || path === '' ? '' : ` at ${path}`;
    return `${this.steps.length === 0 ? 'is' : 'holds'} ${this.what ?? 'a cycle'}${place}, which cannot be stored`;
  }
}

/** Large parts that have passed, each with the depth at which it did. Nothing may alter them. */
const passed = new WeakMap<object, number>();

class Walk {
  private values = 0;

  constructor(private readonly allowsFields: boolean) {}

  /** `old` is what was in the value's place before, and has passed. What the two share is not walked. */
  flawOf(value: unknown, old: unknown, depth: number): Flaw | undefined {
    if (typeof value === 'function' || typeof value === 'symbol') return new Flaw(`a ${typeof value}`);
    if (typeof value !== 'object' || value === null || value === old) return undefined;
    if (depth > MAX_VALUE_NESTING) return new Flaw();
    if ((passed.get(value) ?? 0) >= depth) return undefined;
    const before = this.values;
    const flaw = this.inObject(value, old, depth);
    if (this.values - before > WORTH_REMEMBERING && !flaw && !this.allowsFields) {
      passed.set(value, depth);
      this.values = before;
    }
    return flaw;
  }

  private inObject(value: object, old: unknown, depth: number): Flaw | undefined {
    const kind = builtInKind(value);
    if (kind === 'Object') return this.inFields(value, old, depth + 1);
    if (kind === 'Array') {
      return this.inItems(value as unknown[], Array.isArray(old) ? old : NONE, depth + 1)?.within(value, '[]');
    }
    // It is stored as one array, so its parts are no deeper than itself.
    if (kind === 'Branch')
      return this.inItems((value as Branch<unknown>).parts, isBranch(old) ? old.parts : NONE, depth);
    if (kind === 'Map' || kind === 'Set')
      return this.inEntries(value as Set<unknown>, old, depth + 1)?.within(value, '[]');
    if (PACKED_WHOLE.test(kind)) return undefined;
    const isOnlyFields = hasNoMethods(value);
    if (isOnlyFields && this.allowsFields) return this.inFields(value, old, depth + 1);
    if (value instanceof Promise) return new Flaw('a promise (use mapAsync to await it)');
    if (isObservable(value)) {
      return new Flaw(
        'an observable (make it in the callback of mergeMap or its like, which stores the value that it came from)',
      );
    }
    return new Flaw(`an instance of ${value.constructor?.name || 'a class'}`, isOnlyFields);
  }

  private inFields(value: object, old: unknown, depth: number): Flaw | undefined {
    for (const name in value) {
      this.values++;
      const field = (value as Record<string, unknown>)[name];
      if (typeof field === 'number' || typeof field === 'string') continue;
      const flaw = this.flawOf(field, (old as Record<string, unknown> | undefined)?.[name], depth);
      if (flaw) return flaw.within(value, `.${name.slice(0, 40)}`);
    }
    return undefined;
  }

  /** It follows the old items through insertions and removals. */
  private inItems(items: readonly unknown[], old: readonly unknown[], depth: number): Flaw | undefined {
    this.values += items.length;
    for (let at = 0, next = 0, searches = SEARCHES; at < items.length; at++) {
      const item = items[at];
      if (typeof item === 'number' || typeof item === 'string' || item === old[at]) continue;
      const found = item === old[next] ? next : searches > 0 ? old.indexOf(item, next) : -1;
      if (found >= 0) next = found + 1;
      else {
        searches--;
        const flaw = this.flawOf(item, old[at], depth);
        if (flaw) return flaw;
      }
    }
    return undefined;
  }

  private inEntries(value: Map<unknown, unknown> | Set<unknown>, old: unknown, depth: number): Flaw | undefined {
    this.values += value.size;
    const known = old instanceof Map || old instanceof Set ? old : undefined;
    for (const [key, item] of value.entries()) {
      const isNew = typeof key !== 'string' && typeof key !== 'number' && !known?.has(key);
      const flaw =
        (isNew ? this.flawOf(key, undefined, depth) : undefined) ??
        (item === key || typeof item === 'number'
          ? undefined
          : this.flawOf(item, known instanceof Map ? known.get(key) : undefined, depth));
      if (flaw) return flaw;
    }
    return undefined;
  }
}

/** Empty for an instance of a class. It goes by name, as a test runner such as Jest has a second `Object` and `Map`. */
function builtInKind(value: object): string {
  const prototype: object | null = Object.getPrototypeOf(value);
  if (prototype === Object.prototype || prototype === null) return 'Object';
  if (prototype === Array.prototype) return 'Array';
  if (isBranch(value)) return 'Branch';
  if (prototype === Buffer.prototype) return 'Buffer';
  const tag = Object.prototype.toString.call(value).slice('[object '.length, -1);
  return Object.hasOwn(prototype, 'constructor') && prototype.constructor.name === tag ? tag : '';
}

function hasNoMethods(value: object): boolean {
  for (let kind = Object.getPrototypeOf(value); kind && kind !== Object.prototype; kind = Object.getPrototypeOf(kind)) {
    if (Reflect.ownKeys(kind).some((name) => name !== 'constructor')) return false;
  }
  return true;
}

const [strict, lenient] = [new Walk(false), new Walk(true)];

/** Why the value cannot be the named state, if it cannot. `old` is the value that it replaces. */
export function stateProblem(name: string, value: unknown, old?: unknown): string | undefined {
  const flaw = strict.flawOf(value, value === old ? undefined : old, 1);
  return flaw && `the state '${name}' ${flaw.describe()}`;
}

/** Throws unless it is plain data. An instance that has only fields becomes an object, as it would on another worker. */
export function plainRecord(value: unknown): unknown {
  const first = strict.flawOf(value, undefined, 1);
  if (!first) return value;
  const flaw = first.isOnlyFields ? lenient.flawOf(value, undefined, 1) : first;
  if (flaw) throw new TypeError(`the emitted record ${flaw.describe()}`);
  return copyOf(value);
}

/** Plain data unpacks exactly as it was, so that results do not depend on placement or on restarts. */
const packr = new Packr({ moreTypes: true, copyBuffers: true });
// V8's format opens with this byte. In msgpack it is the number -1, and only arrays are packed here.
const V8_TAG = 0xff;
/** Above what a turn may store, where a Map takes two levels. What is deeper is a cycle. */
const DEEPEST = 3 * MAX_VALUE_NESTING;
const MINUS_ZERO = Buffer.of(0);

/** A value that msgpackr would alter: -0, half a surrogate pair, or an object with that or `__proto__` as a key. */
class Verbatim {
  constructor(readonly value: unknown) {}
}

addExtension({
  Class: Verbatim,
  type: 0x56,
  pack: ({ value }: Verbatim) => (value === 0 ? MINUS_ZERO : serialize(value)),
  unpack: (bytes: Uint8Array) => (bytes[0] === V8_TAG ? deserialize(Buffer.from(bytes)) : -0),
});

/** The result may share memory with the next one: copy it before a transfer. */
export function pack(values: unknown[]): Buffer {
  try {
    return packr.pack(guarded(values, 0));
  } catch {
    // A cycle or a huge BigInt. V8 is slower, and takes both.
    return serialize(values);
  }
}

export function unpack(bytes: Uint8Array): unknown[] {
  return bytes[0] === V8_TAG ? deserialize(bytes) : packr.unpack(asBuffer(bytes));
}

/** The value as another worker, or the next start, would get it. */
export function copyOf(value: unknown): unknown {
  return unpack(pack([value]))[0];
}

/** The value itself, or a copy of the parts of it that lead to a `Verbatim` or a long list. */
function guarded(value: unknown, depth: number): unknown {
  if (!mayChange(value)) return value;
  if (typeof value !== 'object') return new Verbatim(value);
  if (depth > DEEPEST) throw new RangeError('too deep');
  if (Array.isArray(value)) return guardedList(value, depth + 1);
  if (isBranch(value)) return guardedList(toArray(value), depth + 1);
  if (ArrayBuffer.isView(value)) return value;
  if (value instanceof Map || value instanceof Set) {
    const items = [...value];
    const safe = guardedList(items, depth + 1);
    if (safe === items) return value;
    return value instanceof Set ? new Set(safe) : new Map(safe as [unknown, unknown][]);
  }
  return guardedRecord(value as Record<string, unknown>, depth + 1);
}

function mayChange(value: unknown): boolean {
  if (typeof value === 'number') return value === 0 && 1 / value < 0;
  if (typeof value === 'string') return !value.isWellFormed();
  return typeof value === 'object' && value !== null;
}

function guardedList(list: unknown[], depth: number): unknown[] {
  let result = list;
  for (let index = 0; index < list.length; index++) {
    const item = list[index];
    if (!mayChange(item)) continue;
    const safe = guarded(item, depth);
    if (safe === item) continue;
    if (result === list) result = [...list];
    result[index] = safe;
  }
  return result;
}

function guardedRecord(record: Record<string, unknown>, depth: number): unknown {
  let result = record;
  for (const key in record) {
    if (key === '__proto__' || !key.isWellFormed()) return new Verbatim(record);
    const item = record[key];
    if (!mayChange(item)) continue;
    const safe = guarded(item, depth);
    if (safe === item) continue;
    if (result === record) result = { ...record };
    result[key] = safe;
  }
  return result;
}
