/**
 * Finds and reads values as feeds write them. Each reader gives `undefined` for an unknown value, and throws `Unreadable`
 * on a bad one.
 */

import { fieldReader } from '../workflow/field-reader.js';
import { foldName } from '../workflow/suggest.js';

/** Words that show a setting to copy. `from` is how the workflow names the field. */
export type Advice = (from: string) => string;

/** Its message completes "…, which". */
export class Unreadable extends Error {
  readonly advice: Advice;

  constructor(reason: string | Advice) {
    const advice = typeof reason === 'string' ? (): string => reason : reason;
    super(advice('FIELD'));
    this.advice = advice;
  }
}

export const ROUNDED =
  'has lost digits, since a spreadsheet such as Excel rounded it; export the data again, with that column formatted as text';

const NO_TEXT = /^(|#?n\/a|nan|null|\\n)$/i;
// These can be an id or a route, but never a measurement.
const NO_MEASUREMENT = /^(na|none|nil|undefined|unknown|-+)$/i;
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const DECIMAL_COMMA = /^[+-]?\d+,\d+$/;

function isBlank(value: unknown): boolean {
  return value == null || Number.isNaN(value) || (typeof value === 'string' && NO_TEXT.test(value.trim()));
}

export function isUnknown(value: unknown): boolean {
  return isBlank(value) || (typeof value === 'string' && NO_MEASUREMENT.test(value.trim()));
}

export function toNumber(value: unknown, decimal?: '.' | ','): number | undefined {
  if (Number.isFinite(value)) return value as number;
  if (isUnknown(value)) return undefined;
  const written = typeof value === 'string' ? trimmed(value).replace('−', '-') : '';
  const text = decimal === ',' ? written.replace(',', '.') : written;
  if (DECIMAL.test(text) && Number.isFinite(Number(text))) return Number(text);
  const advice = DECIMAL_COMMA.test(text) ? '; if that is a decimal comma, set decimal: "," on the source' : '';
  throw new Unreadable(`is no number${advice}`);
}

/** For a sensor with no type. */
export function asSent(value: unknown): unknown {
  if (typeof value === 'string') return toText(value);
  return isBlank(value) ? undefined : value;
}

export function toText(value: unknown): string | undefined {
  if (typeof value === 'string') {
    const text = trimmed(value);
    return NO_TEXT.test(text) ? undefined : text;
  }
  if (isBlank(value)) return undefined;
  if (typeof value === 'object') throw new Unreadable('is neither text nor a number');
  if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw new Unreadable('has too many digits to be exact as a number; send it as text');
  }
  return String(value);
}

/** For a field whose type is text. Ids that were rounded alike would be taken for one. */
export function toExactText(value: unknown): string | undefined {
  const text = toText(value);
  if (text !== undefined && isRoundedId(text)) throw new Unreadable(ROUNDED);
  return text;
}

export function toBoolean(value: unknown): boolean | undefined {
  if (isUnknown(value)) return undefined;
  const text = trimmed(String(value));
  if (/^(true|t|yes|y|on|open|opened|active|enabled|high|running|1(\.0+)?)$/i.test(text)) return true;
  if (/^(false|f|no|n|off|closed?|shut|inactive|disabled|low|stopped|0(\.0+)?)$/i.test(text)) return false;
  throw new Unreadable('is none of true, false, yes, no, on, off, open, closed, 1 and 0');
}

export function show(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.slice(0, 60));
  if (Array.isArray(value)) return 'a list';
  return typeof value === 'object' && value !== null ? 'an object' : String(value);
}

/** Zero-width spaces, joiners and direction marks come along when an id is pasted from a web page. */
export const ZERO_WIDTH = /[\u200b-\u200f\u202a-\u202e\u2060-\u2069]/;
const FIRST_ZERO_WIDTH = 0x200b;

const isUnseen = (character: string): boolean => ZERO_WIDTH.test(character) || character.trim() === '';

/** Like `trim`, which already drops no-break spaces, but also drops what has no width. */
export function trimmed(written: string): string {
  const text = written.trim();
  let start = 0;
  let end = text.length;
  if (end === 0 || Math.max(text.charCodeAt(0), text.charCodeAt(end - 1)) < FIRST_ZERO_WIDTH) return text;
  while (start < end && isUnseen(text[start])) start++;
  while (end > start && isUnseen(text[end - 1])) end--;
  return text.slice(start, end);
}

/** Reads a name or dotted path as it is written, or else as `foldName` sees it. */
export function looseReader(path: string): (record: unknown) => unknown {
  const readExact = fieldReader(path);
  const wanted = foldName(path);
  return (record) => {
    const value = readExact(record);
    return value === undefined ? findFolded(record, wanted) : value;
  };
}

function findFolded(record: unknown, wanted: string): unknown {
  if (typeof record !== 'object' || record === null) return undefined;
  const fields = record as Record<string, unknown>;
  for (const key of Object.keys(fields)) {
    const name = foldName(key);
    if (name === wanted) return fields[key];
    if (wanted[name.length] !== '.' || !wanted.startsWith(name)) continue;
    const value = findFolded(fields[key], wanted.slice(name.length + 1));
    if (value !== undefined) return value;
  }
  return undefined;
}

/** A spreadsheet saves a long number as it shows it, with six digits at most. No time survives that. */
export function isRoundedTime(text: string): boolean {
  return text[text.length - 3] === '+' && /^\d(?:[.,]\d{1,5})?E\+(?:0[7-9]|1\d)$/i.test(text);
}

/** No id is written with a signed exponent, however many digits it has kept. */
export function isRoundedId(text: string): boolean {
  return text[text.length - 3] === '+' && /^\d(?:[.,]\d+)?E\+[1-9]\d$/i.test(text);
}
