/** A framer finds where each record of a file or request body ends. It leaves decoding to the workers. */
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
  /** Whether a record starts on the next line, so that reading can go on after one that is too long. */
  resumesAtNextLine(state: State | undefined): boolean;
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
