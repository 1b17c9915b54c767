/** JSON: framers that split arrays, NDJSON and pretty-printed objects so that a broken record costs only itself, and a parser. */

import { legibleBytes } from '../base/encoding.js';
import { MAX_NESTING, MAX_PAYLOAD_VALUES, MAX_RECORDS_PER_REQUEST, TOO_DEEP, TOO_MANY_VALUES } from '../base/limits.js';
import { type MessageParts, partsOf } from './codec.js';
import { type Frame, type Framer, isSpace, LF, lineContent, lineEnd, lineFramer, withoutBom } from './framer.js';

/** `outside` lies before or between top-level arrays. */
type Place = 'outside' | 'array' | 'lines';

const [QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,:[]{}');

/** Brackets deeper than this are only counted. */
const DEEPEST = 2 * MAX_NESTING;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

export const jsonFramer: Framer<Place> = {
  next(bytes, at, last, place = 'outside') {
    const first = bytes[at];
    if (isSpace(first) || (place === 'array' && first === COMMA)) return { end: at + 1 };
    if (place === 'array') return first === CLOSE_LIST ? { end: at + 1, state: 'outside' } : item(bytes, at, last);
    if (place === 'outside' && first === OPEN_LIST) return { end: at + 1, state: 'array' };
    return topLevel(bytes, at, last);
  },
  resumesAtNextLine: (place) => place !== 'array',
};

const lines = lineFramer();

/** One value a line, unless a `[` alone on the first line shows that the file is an array after all. */
export const ndjsonFramer: Framer<Place> = {
  next(bytes, at, last, place) {
    if (place === 'array' || place === 'outside') return jsonFramer.next(bytes, at, last, place);
    const frame = lines.next(bytes, at, last, undefined);
    if (place === 'lines' || !frame?.message) return frame;
    const opensArray = bytes.toString('latin1', at, Math.min(frame.end, at + 64)).trim() === '[';
    return opensArray ? { end: frame.end, state: 'array' } : { ...frame, state: 'lines' };
  },
  resumesAtNextLine: jsonFramer.resumesAtNextLine,
};

function item(bytes: Buffer, at: number, last: boolean): Frame<Place> | undefined {
  const value = scanValue(bytes, at);
  if (value) return { end: value.end, message: { payload: legibleBytes(bytes.subarray(at, value.end)) } };
  if (!last) return undefined;
  return { end: bytes.length, message: { payload: bytes.subarray(at), fault: 'The JSON array is cut short' } };
}

function topLevel(bytes: Buffer, at: number, last: boolean): Frame<Place> | undefined {
  let end = lineEnd(bytes, at, last);
  if (end === undefined) return undefined;
  let payload = lineContent(bytes, at, end) as Buffer;
  if (bytes[at] === OPEN_OBJECT && payload[payload.length - 1] !== CLOSE_OBJECT) {
    // Either an object that goes on over several lines, or a torn line, which must not swallow the next.
    // Giving up at some depth keeps a run of torn lines from each being scanned to the end of the content.
    const value = scanValue(bytes, at, DEEPEST);
    if (!value && !last) return undefined;
    if (value && value.end > end && (value.whole || payload.length === 1)) {
      end = value.end;
      payload = bytes.subarray(at, end);
    }
  }
  return { end, message: { payload: legibleBytes(payload) }, state: 'lines' };
}

/** Finds a value's end by its brackets. An object that starts where JSON allows none is taken as the next record. */
function scanValue(bytes: Buffer, at: number, giveUpAt = Infinity): { end: number; whole: boolean } | undefined {
  const open: number[] = [];
  let depth = 0;
  let previous = 0;
  let whole = true;
  for (let i = at; i < bytes.length; i++) {
    const byte = bytes[i];
    if (depth === 0 && i > at && (byte === COMMA || byte === CLOSE_LIST || byte === LF)) return { end: i, whole };
    if (byte === QUOTE) {
      for (i++; i < bytes.length && bytes[i] !== QUOTE && bytes[i] !== LF; i++) if (bytes[i] === BACKSLASH) i++;
      if (bytes[i] === LF) whole = false;
    } else if (byte === OPEN_OBJECT || byte === OPEN_LIST) {
      const inList = open[depth - 1] !== OPEN_OBJECT && depth > 0;
      const allowed = previous === COLON || previous === OPEN_LIST || (previous === COMMA && inList);
      if ((byte === OPEN_OBJECT && i > at && !allowed) || depth === giveUpAt) return { end: i, whole: false };
      if (depth < DEEPEST) open[depth] = byte;
      depth++;
    } else if (byte === CLOSE_OBJECT || byte === CLOSE_LIST) {
      if (--depth <= 0) return { end: i + 1, whole };
    }
    if (!isSpace(byte)) previous = byte;
  }
  return undefined;
}

/** The items of an array. They are found by their brackets, so one that is not JSON is found too. */
export function jsonItems(payload: Buffer): MessageParts | undefined {
  const bytes = withoutBom(payload);
  let at = bytes.findIndex((byte) => !isSpace(byte));
  if (bytes[at++] !== OPEN_LIST) return undefined;
  const items: Buffer[] = [];
  while (bytes[at] !== CLOSE_LIST) {
    const frame = at < bytes.length ? jsonFramer.next(bytes, at, true, 'array') : undefined;
    if (!frame || items.length > MAX_RECORDS_PER_REQUEST) return undefined;
    if (frame.message) items.push(bytes.subarray(at, frame.end));
    at = frame.end;
  }
  if (!bytes.subarray(at + 1).every(isSpace)) return undefined;
  return partsOf('Item', items, (chosen) =>
    Buffer.concat([
      ...chosen.flatMap((item, index) => [Buffer.of(index === 0 ? OPEN_LIST : COMMA), item]),
      Buffer.of(CLOSE_LIST),
    ]),
  );
}

/** Names the limit that the text is past, if any. It is checked before parsing, which is what takes the memory. */
export function jsonLimitProblem(text: string): string | undefined {
  if (text.length <= 2 * MAX_NESTING) return undefined;
  if (text.length <= MAX_PAYLOAD_VALUES && occurrences(text, '{') + occurrences(text, '[') <= MAX_NESTING) {
    return undefined;
  }
  let depth = 0;
  let values = 1;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = closingQuote(text, at);
    else if (code === CLOSE_LIST || code === CLOSE_OBJECT) depth--;
    else if (code === COMMA || code === OPEN_LIST || code === OPEN_OBJECT) {
      if (code !== COMMA && ++depth > MAX_NESTING) return TOO_DEEP;
      if (++values > MAX_PAYLOAD_VALUES) return TOO_MANY_VALUES;
    }
  }
  return undefined;
}

/** Stops counting past the limit. */
function occurrences(text: string, bracket: string): number {
  let count = 0;
  for (let at = text.indexOf(bracket); at >= 0 && count <= MAX_NESTING; at = text.indexOf(bracket, at + 1)) count++;
  return count;
}

function closingQuote(text: string, opening: number): number {
  let at = opening + 1;
  for (; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) break;
    if (code === BACKSLASH) at++;
  }
  return at;
}

/** JSON.parse rounds an integer beyond 2^53, so that two ids become one. Such integers are kept as text. */
export function parseExactJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  // Looking through the result costs less than looking through the text.
  if (!holdsHugeNumber(value)) return value;
  const isLong = (token: string): boolean => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(STRING_OR_NUMBER, (token) => (isLong(token) ? `"${token}"` : token)));
}

const isHuge = (number: number): boolean => Math.abs(number) > Number.MAX_SAFE_INTEGER;

function holdsHugeNumber(value: unknown): boolean {
  if (typeof value === 'number') return isHuge(value);
  if (typeof value !== 'object' || value === null) return false;
  if (Array.isArray(value)) return value.some(holdsHugeNumber);
  for (const key in value) {
    const item = (value as Record<string, unknown>)[key];
    if (typeof item === 'number' ? isHuge(item) : typeof item === 'object' && holdsHugeNumber(item)) return true;
  }
  return false;
}

/** A number where that is exact, and otherwise text. */
export function exactInteger(integer: bigint | string): number | string {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : String(integer);
}
