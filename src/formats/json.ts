/** Splits a JSON array, NDJSON or pretty-printed objects into records, so that a broken one costs only itself. */

import { legibleBytes } from '../base/encoding.js';
import { MAX_NESTING } from '../base/limits.js';
import type { Frame, Framer } from './framer.js';
import { isSpace, LF, lineContent, lineEnd, lineFramer } from './lines.js';

/** `outside` lies before or between top-level arrays. */
type Place = 'outside' | 'array' | 'lines';

const [QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,:[]{}');

/** Brackets deeper than this are only counted. */
const DEEPEST = 2 * MAX_NESTING;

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
