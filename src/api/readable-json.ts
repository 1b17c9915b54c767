import { inspect } from 'node:util';
import { redactInJson } from '../base/redaction.js';

/**
 * Every answer is written here, with secrets hidden. Records and state may hold what JSON would drop or refuse: maps,
 * sets, big integers, NaN, even a cycle.
 */
export function readableJson(value: unknown): string {
  const ancestors: { given: unknown; shown: unknown }[] = [];
  return JSON.stringify(value, function (this: unknown, key, given: unknown): unknown {
    const shown = redactInJson(key, showable(given));
    if (typeof shown !== 'object' || shown === null) return shown;
    while (ancestors.length > 0 && ancestors.at(-1)?.shown !== this) ancestors.pop();
    if (ancestors.some((ancestor) => ancestor.given === given)) return '[Circular]';
    ancestors.push({ given, shown });
    return shown;
  });
}

function showable(value: unknown): unknown {
  if (typeof value === 'bigint' || (typeof value === 'number' && !Number.isFinite(value))) return String(value);
  if (value instanceof Map) {
    return Object.fromEntries([...value].map(([key, item]) => [typeof key === 'string' ? key : inspect(key), item]));
  }
  const isList = value instanceof Set || (ArrayBuffer.isView(value) && Symbol.iterator in value);
  return isList ? [...(value as Iterable<unknown>)] : value;
}
