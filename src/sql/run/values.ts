/** The types of a query's values. Records have no schema, so each value is checked as it is used. */

import { toMilliseconds } from '../../base/quantities.js';
import { DAY } from '../../base/wall-clock.js';
import { timestampReader } from '../../formats/time/timestamp.js';

const DECIMAL = /^\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*$/i;
const ISO_DATE = /^\d{4}-\d\d-\d\d([T ]|$)/;
const LONGEST_QUOTE = 60;
/** As milliseconds, these would lie between 1970 and 1973. */
const [FIRST_EPOCH_SECONDS, LAST_EPOCH_SECONDS] = [1e9, 1e11];

export const timestampIn = timestampReader();

function described(value: unknown): string {
  if (typeof value === 'string') {
    return `the text ${JSON.stringify(value.length > LONGEST_QUOTE ? `${value.slice(0, LONGEST_QUOTE)}…` : value)}`;
  }
  if (value === null) return 'NULL';
  if (typeof value === 'object') return Array.isArray(value) ? 'a list' : 'an object';
  return `the ${typeof value === 'boolean' ? 'boolean' : 'number'} ${value}`;
}

export function notA(wanted: string, value: unknown): never {
  throw new TypeError(`${described(value)} is not ${wanted}`);
}

export function numberIn(text: string): number | undefined {
  return DECIMAL.test(text) && Number.isFinite(Number(text)) ? Number(text) : undefined;
}

/** Reads `90 seconds`, `1 hour 30 minutes`, `2 weeks` or `01:30`. */
export function intervalIn(written: string): number | undefined {
  const [, minus, text] = /^\s*(-?)\s*(.*?)\s*$/s.exec(written) as string[];
  const units = text
    .replace(/(\d+):(\d\d)(?::([\d.]+))?/, (_, hours, minutes, seconds = 0) => `${hours}h ${minutes}m ${seconds}s`)
    .replace(/([\d.]+)\s*(weeks?|w)\b/i, (_, weeks) => `${weeks * 7 * DAY}ms`);
  try {
    return DECIMAL.test(units) ? undefined : Math.round(toMilliseconds(units)) * (minus ? -1 : 1);
  } catch {
    return undefined;
  }
}

export function booleanIn(text: string): boolean | undefined {
  if (/^\s*(t|true|y|yes|on|1)\s*$/i.test(text)) return true;
  return /^\s*(f|false|n|no|off|0)\s*$/i.test(text) ? false : undefined;
}

/** As in PostgreSQL, a quoted constant takes the type of what it is compared with. This is it beside a number. */
export function constantAsNumber(text: string): number | undefined {
  return numberIn(text) ?? intervalIn(text) ?? timestampIn(text);
}

export function asNumber(value: unknown): number {
  if (Number.isFinite(value)) return value as number;
  if (value instanceof Date) return value.getTime();
  if (typeof value === 'bigint') return Number(value);
  if (typeof value !== 'string') return notA('a number', value);
  if (numberIn(value) !== undefined) return notA('a number; cast it with ::numeric', value);
  return notA(timestampIn(value) === undefined ? 'a number' : 'a number; cast it with ::timestamp', value);
}

export function finite(result: number): number {
  if (Number.isFinite(result)) return result;
  throw new RangeError(Number.isNaN(result) ? 'it has no result' : 'the result is out of range');
}

/** A number counts too, since an id is a number in one feed and text in the next. */
export function asText(value: unknown): string {
  if (typeof value === 'string') return value;
  return typeof value === 'number' || typeof value === 'bigint' ? String(value) : notA('text', value);
}

export function asBoolean(value: unknown): boolean {
  return typeof value === 'boolean' ? value : notA('true or false', value);
}

export function asList(value: unknown): unknown[] {
  return Array.isArray(value) ? value : notA('a list', value);
}

export function asTime(value: unknown): number {
  if (typeof value === 'string') return timestampIn(value) ?? notA('a time', value);
  const time = typeof value === 'number' || value instanceof Date ? asNumber(value) : notA('a time', value);
  if (time >= FIRST_EPOCH_SECONDS && time < LAST_EPOCH_SECONDS) return Math.round(time * 1000);
  return Math.abs(time) < 8.64e15 ? time : notA('a time', value);
}

export function castToText(value: unknown): string {
  if (value instanceof Date) return value.toISOString();
  return typeof value === 'object' ? JSON.stringify(value) : String(value);
}

const isScalar = (value: unknown): boolean => /^(string|number|bigint)$/.test(typeof value);

/** Equal values have the same one. Text stays as it is if it can, since users look keys up. */
export function identityOf(value: unknown): string {
  if (typeof value === 'string') return value.startsWith('[') ? identityOfAll([value]) : value;
  return typeof value === 'number' ? String(value) : isScalar(value) ? String(value) : identityOfAll([value]);
}

export function identityOfAll(values: unknown[]): string {
  return JSON.stringify(values.map((value) => (isScalar(value) ? String(value) : value)));
}

/** Neither is NULL. As in a table's key, 550 equals "550". */
export function isEqual(a: unknown, b: unknown): boolean {
  if (typeof a === typeof b && typeof a !== 'object') return a === b;
  if (isScalar(a) && isScalar(b)) return String(a) === String(b);
  const areObjects = [a, b].every((value) => typeof value === 'object' && !(value instanceof Date));
  return areObjects ? JSON.stringify(a) === JSON.stringify(b) : compare(a, b) === 0;
}

/** Neither is NULL. */
export function compare(a: unknown, b: unknown): number {
  if (typeof a === 'string' && typeof b === 'string') return compareTexts(a, b);
  if (typeof a === 'boolean' && typeof b === 'boolean') return Number(a) - Number(b);
  return asNumber(a) - asNumber(b);
}

/** Feeds quote their numbers, and write their times in several zones. Numerals stand just before other text with digits. */
function compareTexts(a: string, b: string): number {
  const byCodes = a < b ? -1 : Number(a > b);
  const [x, y] = [numberIn(a), numberIn(b)];
  if (x !== undefined && y !== undefined) return x - y || byCodes;
  if (x !== undefined || y !== undefined)
    return (x === undefined ? -1 : 1) * ((x === undefined ? a : b) < '0' ? 1 : -1);
  const [first, second] = [timeInText(a), timeInText(b)];
  return (first !== undefined && second !== undefined && first - second) || byCodes;
}

export const timeInText = (text: string): number | undefined => (ISO_DATE.test(text) ? timestampIn(text) : undefined);

const SORTED_TYPES = ['number', 'string', 'boolean', 'object'];

export interface Direction {
  descending: boolean;
  nullsFirst: boolean;
}

export const ASCENDING: Direction = { descending: false, nullsFirst: false };

/** Compares the sort keys of two rows. A stray text among numbers comes after them in either direction. */
export function sorter(order: Direction[]): (a: readonly unknown[], b: readonly unknown[]) => number {
  const lead = (a: unknown, b: unknown, { descending, nullsFirst }: Direction): number => {
    if (a === null || b === null) return (Number(a === null) - Number(b === null)) * (nullsFirst ? -1 : 1);
    if (typeof a !== typeof b) return SORTED_TYPES.indexOf(typeof a) - SORTED_TYPES.indexOf(typeof b);
    const ascending = typeof a === 'object' ? compare(castToText(a), castToText(b)) : compare(a, b);
    return descending ? -ascending : ascending;
  };
  return (a, b) => {
    for (let at = 0; at < order.length; at++) {
      const found = lead(a[at], b[at], order[at]);
      if (found !== 0) return found;
    }
    return 0;
  };
}
