import { isUtf8 } from 'node:buffer';
import { legibleBytes } from '../base/encoding.js';
import type { RawMessage } from '../storage/entries.js';
import type { Frame, Framer } from './framer.js';

export const LF = 0x0a;
export const CR = 0x0d;

export function isSpace(byte: number): boolean {
  return byte === 0x20 || byte === LF || byte === CR || byte === 0x09;
}

/** The offset after the line that holds `at`, or `undefined` if that takes more bytes. */
export function lineEnd(bytes: Buffer, at: number, last: boolean): number | undefined {
  const newline = bytes.indexOf(LF, at);
  if (newline >= 0) return newline + 1;
  return last ? bytes.length : undefined;
}

/** The line without its ending, or `undefined` if it is blank. */
export function lineContent(bytes: Buffer, at: number, end: number): Buffer | undefined {
  let stop = end;
  while (stop > at && (bytes[stop - 1] === LF || bytes[stop - 1] === CR)) stop--;
  for (let i = at; i < stop; i++) if (!isSpace(bytes[i])) return bytes.subarray(at, stop);
  return undefined;
}

/** Whether a chunk is all UTF-8, which spares each of its lines the check. */
const soundChunks = new WeakMap<Buffer, boolean>();

function asLegible(line: Buffer, chunk: Buffer): RawMessage {
  let isSound = soundChunks.get(chunk);
  if (isSound === undefined) {
    isSound = isUtf8(chunk);
    soundChunks.set(chunk, isSound);
  }
  return { payload: isSound ? line : legibleBytes(line) };
}

/** One message for each line that is not blank. */
export function lineFramer(toMessage = asLegible): Framer<never> {
  return {
    next(bytes, at, last): Frame<never> | undefined {
      const end = lineEnd(bytes, at, last);
      if (end === undefined) return undefined;
      const line = lineContent(bytes, at, end);
      return { end, message: line && toMessage(line, bytes) };
    },
    resumesAtNextLine: () => true,
  };
}

export function withoutBom(bytes: Buffer): Buffer {
  return bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? bytes.subarray(3) : bytes;
}
