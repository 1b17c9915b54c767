/** The event time of a message that is not yet journalled, by the same code that a worker will run on it. */

import { repeatReader } from '../../base/wall-clock.js';
import type { Block } from '../../connector/define.js';
import type { DecodeOutput, Decoder } from '../../formats/codec.js';
import { createDecoder } from '../../formats/decoder.js';
import { timeConverter } from '../../formats/time/event-time.js';
import { asBuffer } from '../../storage/byte-writer.js';
import type { JournalledMessage, RawMessage } from '../../storage/entries.js';
import { timeFieldOf, usesArrivalTime } from '../../workflow/feeds.js';
import type { FileFormat, FileSourceSpec } from '../../workflow/spec.js';
import type { Position, TimeTrend } from './blocks.js';

/** The formats whose messages are each one record in JSON. */
const JSON_ROWS: FileFormat[] = ['json', 'ndjson', 'csv', 'gpx', 'nmea'];
/** Rows of several vehicles are seldom in perfect order. */
const JITTER = 120_000;

/** `time` is NaN for a message that has none, or that cannot be read. */
export type TakeRow = (message: RawMessage, time: number) => void;
type RowTimer = (message: RawMessage, take: TakeRow) => void;

/** Whether rows may hold local times that only their order settles. A capture has arrivals of its own. */
export function isInLocalTime(spec: FileSourceSpec): boolean {
  return spec.timezone !== undefined && spec.format !== 'capture' && !usesArrivalTime(spec);
}

/**
 * Gives `take` each row of a file's blocks with its time. The order of rows settles which pass of a repeated hour a local
 * time means. A worker sees each row alone, so the answer goes with the row as its arrival, as on a live source.
 */
export class BlockTimer {
  /** A row lay in an hour that the clocks repeat. */
  hasRepeats = false;
  private course: TimeTrend = { trend: 0 };
  private readonly timeRow: RowTimer;
  private readonly repeatsAfter: ((time: number) => number) | undefined;

  constructor(
    spec: FileSourceSpec,
    private readonly take: TakeRow = () => {},
  ) {
    this.timeRow = rowTimer(spec);
    this.repeatsAfter = isInLocalTime(spec) ? repeatReader(spec.timezone as string) : undefined;
  }

  startFile(position = '{}'): void {
    this.course = (JSON.parse(position) as Partial<Position>).course ?? { trend: 0 };
  }

  time(block: Block): void {
    const { repeatsAfter, course } = this;
    const take: TakeRow = repeatsAfter
      ? (row, time) => this.take(row, this.settle(row, time, repeatsAfter))
      : this.take;
    for (const message of block.messages) this.timeRow(message, take);
    // A start in the middle of the repeated hour must know which pass it is in.
    if (repeatsAfter) block.position = JSON.stringify({ ...JSON.parse(block.position), course });
  }

  private settle(message: RawMessage, time: number, repeatsAfter: (time: number) => number): number {
    if (!Number.isFinite(time)) return time;
    const { course } = this;
    const shift = repeatsAfter(time);
    let settled = time;
    if (shift > 0) {
      this.hasRepeats = true;
      message.arrival = this.isSecondPass(time, time + shift) ? time + shift : time;
      // A time that states its offset stays what it is.
      this.timeRow(message, (_message, own) => {
        settled = own;
      });
    } else course.trend += Math.sign(time - (course.last ?? time));
    course.last = settled;
    return settled;
  }

  /** The pass that keeps the rows in order with the least step. Where neither does, another vehicle's rows begin. */
  private isSecondPass(first: number, second: number): boolean {
    const { last, trend } = this.course;
    if (last === undefined) return false;
    if (trend < 0 || (trend === 0 && last > second + JITTER)) return second <= last + JITTER || first > last + JITTER;
    return first < last - JITTER && second >= last - JITTER;
  }
}

/** A message whose records differ in time, such as a tracker's buffer in a capture, is given part by part. */
function rowTimer(spec: FileSourceSpec): RowTimer {
  if (usesArrivalTime(spec)) return (message, take) => take(message, message.arrival ?? Number.NaN);
  const decoder = createDecoder(spec);
  const quickTime = timeFieldReader(spec);
  const timeRow: RowTimer = (message, take) => {
    if (message.fault !== undefined) return take(message, Number.NaN);
    const seen = quickTime?.(message);
    if (seen !== undefined) return take(message, seen);
    const times = timesOf(decoder, message);
    const parts = times?.every((time) => time === times[0]) ? undefined : decoder.split?.(journalled(message));
    if (!parts) return take(message, times?.[0] ?? Number.NaN);
    for (let index = 0; index < parts.count; index++) timeRow({ ...message, payload: parts.payload([index]) }, take);
  };
  return timeRow;
}

/**
 * Parsing whole records would double the cost of a file that is sorted already. Where the time is a key of a JSON object
 * and nothing nested comes before it, that key alone is read. Of any other message it gives `undefined`.
 */
function timeFieldReader(spec: FileSourceSpec): ((message: RawMessage) => number | undefined) | undefined {
  const field = timeFieldOf(spec);
  if (typeof field?.from !== 'string' || spec.profile !== undefined || !JSON_ROWS.includes(spec.format))
    return undefined;
  const key = JSON.stringify(field.from).replace(/[$()*+.?[\\\]^{|}]/g, '\\$&');
  // A longer number may not fit a double, and is left to the decoder.
  const value = /(?:"([^"\\]*)"|(-?\d{1,15}(?:\.\d+)?))/.source;
  const pattern = new RegExp(`^\\s*\\{(?:[^{[]*?,)??\\s*${key}\\s*:\\s*${value}\\s*[,}]`);
  const toTime = timeConverter(field, spec);
  return ({ payload, arrival = Number.NaN }) => {
    const found = pattern.exec(textOf(payload));
    try {
      return found ? (toTime(found[1] ?? Number(found[2]), arrival) ?? Number.NaN) : undefined;
    } catch {
      return Number.NaN;
    }
  };
}

/** Undefined if the message cannot be read. The worker will say why. */
function timesOf(decoder: Decoder, message: RawMessage): number[] | undefined {
  const times: number[] = [];
  const output: DecodeOutput = { record: (_value, time) => times.push(time), skip() {} };
  try {
    decoder(journalled(message), output);
    return times;
  } catch {
    return undefined;
  }
}

/** A time that would be the moment of reading is no time to sort by, so such an arrival is NaN. */
function journalled({ arrival = Number.NaN, topic = '', payload }: RawMessage): JournalledMessage {
  return {
    arrival,
    retained: false,
    topic: () => textOf(topic),
    payload: () => (typeof payload === 'string' ? Buffer.from(payload) : asBuffer(payload)),
    text: () => textOf(payload),
  };
}

function textOf(content: string | Uint8Array): string {
  return typeof content === 'string' ? content : asBuffer(content).toString();
}
