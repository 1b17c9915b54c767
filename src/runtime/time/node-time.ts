/** What a service knows of time during one epoch. */

/** Earlier than any date, and later than any. Unlike the infinities, they survive JSON. */
export const NO_WATERMARK = -8.64e15;
export const END_OF_TIME = 8.64e15;

/** From one event time up to another. */
export type Span = readonly [from: number, to: number];

export interface TableVersion {
  id: string;
  version: number;
}

/** By the table's name. */
export type TableVersions = Readonly<Record<string, TableVersion>>;

export interface NodeTime {
  /** The event time up to which data has shown the input to be complete. A record behind it is late. */
  readonly watermark: number;
  /** Timers fire up to here. What lies past the watermark is provisional. Infinity: the input has ended. */
  readonly horizon: number;
  /** Once the input has ended, the time of its last record. */
  readonly lastRecord?: number;
  /** A record that is dated later than this is ahead of its time. */
  readonly present: number;
  /** When the senders could not be heard, in order and with no overlap. */
  readonly outages: readonly Span[];
  /** For a service that reads tables. A version takes effect at a tick, as a watermark does. */
  readonly tables?: TableVersions;
}

/** By node id. */
export type NodeTimes = Record<number, NodeTime>;

const NO_OUTAGES: readonly Span[] = [];

/** A clock that stands at this time, with nothing in doubt. At Infinity, the input has ended. */
export function timeAt(horizon: number): NodeTime {
  return { watermark: horizon < Infinity ? horizon : NO_WATERMARK, horizon, present: END_OF_TIME, outages: NO_OUTAGES };
}

/** It fires no timer and makes no record late. */
export const NO_TIME: NodeTime = timeAt(NO_WATERMARK);
export const NO_MORE_INPUT: NodeTime = timeAt(Infinity);

/** How much of the time between two event times has passed with the senders within hearing. */
export function listened({ present, outages }: NodeTime, from: number, to: number): number {
  const end = Math.min(to, present);
  let heard = end - from;
  for (const [down, up] of outages) heard -= Math.max(0, Math.min(end, up) - Math.max(from, down));
  return Math.max(0, heard);
}

/** The same time, in order and with overlapping spans joined. */
export function joined(spans: readonly Span[]): Span[] {
  const result: Span[] = [];
  for (const span of spans.toSorted(([a], [b]) => a - b)) {
    const last = result.at(-1);
    if (last && span[0] <= last[1]) result[result.length - 1] = [last[0], Math.max(last[1], span[1])];
    else if (span[1] > span[0]) result.push(span);
  }
  return result;
}

/** A timer at the end of time fires only once no more input can come. */
export const timersText = (timers: number[], timeText: (time: number) => string): string =>
  timers.map((time) => (time < END_OF_TIME ? timeText(time) : 'the end of the input')).join(', ');
