/** A framer finds where each record of a file or request body ends. It leaves decoding to the workers. */

import { isUtf8 } from 'node:buffer';
import { legibleBytes } from '../base/encoding.js';
import type { RawMessage } from '../storage/entries.js';

export interface Frame<State> {
  end: number;
  /** Left out for bytes that hold no record, such as a blank line or a header. */
  message?: RawMessage;
  /** Set when it changes. It is plain JSON, and is kept in a file's position. */
  state?: State;
  /** Counts of the rows in it that hold no record, by kind. */
  passed?: Record<string, number>;
}

/** A fault that lies some lines after the start of the frame. */
export class LineError extends Error {
  constructor(
    message: string,
    readonly linesAhead: number,
  ) {
    super(message);
  }
}

export interface Framer<State = unknown> {
  /**
   * The frame that starts at `at`, or `undefined` if that takes more bytes. `last` says that no more will come.
   * The frames must be the same wherever the input was cut into chunks. Throws if no later record can be found.
   */
  next(bytes: Buffer, at: number, last: boolean, state: State | undefined): Frame<State> | undefined;
  /** Whether a record starts on the next line, so that reading can go on after one that is too long. Left out: no. */
  resumesAtNextLine?(state: State | undefined): boolean;
}

/** Frames content that is all in memory. It stops once it has `most` messages. */
export function frameAll<State>(framer: Framer<State>, bytes: Buffer, most = Infinity): RawMessage[] {
  const messages: RawMessage[] = [];
  let state: State | undefined;
  for (let at = 0; at < bytes.length && messages.length < most; ) {
    const frame = framer.next(bytes, at, true, state);
    if (!frame) break;
    if (frame.message) messages.push(frame.message);
    state = frame.state ?? state;
    at = frame.end;
  }
  return messages;
}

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

/** Receivers' logs come as .log, .txt and much else, so their extension does not give the format. */
export function nmeaAdvice(line: string): string | undefined {
  const isNmea = /\$[A-Z]{2}(?:RMC|GGA|GNS|GLL|VTG|GSA|GSV|ZDA),/.test(line);
  return isNmea ? 'This looks like NMEA 0183; to read fixes from such a file, set format: nmea' : undefined;
}
