/** The rule: plain data unpacks exactly as it was, so that results do not depend on placement or on restarts. */
import { deserialize, serialize } from 'node:v8';
import { addExtension, Packr } from 'msgpackr';
import { MAX_VALUE_NESTING } from '../../base/limits.js';
import { isBranch, toArray } from '../../operators/list.js';
import { asBuffer } from '../../storage/byte-writer.js';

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
