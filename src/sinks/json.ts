import { messageOf } from '../base/errors.js';

/** One line of JSON. Maps become objects, Sets arrays, and BigInts numbers or, if too large for that, strings. */
export function toJson(value: unknown): string {
  // A replacer doubles the cost, so it runs only where plain JSON threw or may have hidden something as `{}`.
  try {
    const json = JSON.stringify(value);
    if (!json.includes('{}')) return json;
  } catch {
    // The second attempt names the cause.
  }
  try {
    const json: string | undefined = JSON.stringify(value, replacer);
    if (json === undefined) throw new Error('it has no JSON form');
    return json;
  } catch (error) {
    throw new Error(`The record cannot be written as JSON: ${messageOf(error).split('\n')[0]}`);
  }
}

function replacer(key: string, value: unknown): unknown {
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : value.toString();
  if (value instanceof Set) return [...value];
  if (value instanceof Map) {
    const hasPlainKeys = [...value.keys()].every((name) => typeof name !== 'object');
    return hasPlainKeys ? Object.fromEntries(value) : [...value];
  }
  if (value instanceof Error) return { name: value.name, message: value.message };
  if (value instanceof Promise) throw new Error(`"${key}" is a promise; await it in mapAsync`);
  return value;
}
