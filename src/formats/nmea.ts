/**
 * Turns an NMEA 0183 log into a JSON object for each fix. A receiver tells of one moment in several sentences. The
 * first that has a position looks ahead for the others, so each sentence is still a frame, and a bad one a letter.
 */
import type { Frame, Framer } from './framer.js';
import { LF, lineContent } from './lines.js';
import { DAY_MS, readSentence, type Sentence } from './nmea-sentence.js';

type Moment = Pick<Sentence, 'clock' | 'isCoarse' | 'day'>;

interface NmeaState {
  /** The moment that was dealt with last. */
  last?: Moment;
  /** The last time whose date was known, in epoch milliseconds. */
  known?: number;
  /** A search ahead found no date. */
  isUndated?: boolean;
  /** Once a log has shown a checksum, a sentence without one was cut short. */
  hasChecksums?: boolean;
}

/** A sentence with what a logger wrote around it. */
interface Piece {
  end: number;
  prefix: string;
  sentence?: Sentence;
}

const DOLLAR = 0x24;
const ANY_SENTENCE = /[$!][A-Z][A-Z0-9]{3,}[,*]/;
const SNIFF_BYTES = 64 * 1024;
/** A receiver of several constellations lists its satellites in some tens of sentences between those of one fix. */
const MOST_PIECES_A_FIX = 100;
const MOST_PIECES_TO_A_DATE = 2000;
/** Sentences that are no further apart than this were logged without a break. */
const LONGEST_STEP_MS = 600_000;
const NO_DATE =
  'The fix has a time of day but no date; the log needs RMC or ZDA sentences, or a timestamp before each line';

/** There is no state until the content is known to be NMEA. */
export class NmeaFramer implements Framer<NmeaState> {
  constructor(private readonly readTimestamp: (text: string) => number | undefined) {}

  next(bytes: Buffer, at: number, last: boolean, state: NmeaState | undefined): Frame<NmeaState> | undefined {
    if (!state) return sniff(bytes, at, last);
    const piece = pieceAt(bytes, at, last, state);
    if (!piece) return undefined;
    const { end, sentence } = piece;
    if (!sentence) return { end };
    const written = (): Buffer | string => lineContent(bytes, at, end) ?? '';
    if (sentence.fault) return { end, message: { payload: written(), fault: sentence.fault } };

    const { clock, isCoarse, day } = sentence;
    const after: NmeaState = { ...state, hasChecksums: state.hasChecksums || sentence.hasChecksum };
    if (clock !== undefined && day !== undefined)
      Object.assign(after, { known: day * DAY_MS + clock, isUndated: false });
    const opensFix = sentence.isVoid || sentence.values.lat !== undefined;
    if (!opensFix || (state.last && isSameMoment(state.last, sentence))) return { end, state: after };
    const fellows = fellowsOf(sentence, bytes, end, last, after);
    if (!fellows) return undefined;
    after.last = { clock, isCoarse, day: fellows.find((one) => one.day !== undefined)?.day };
    if (clock === undefined || fellows.some(({ isVoid }) => isVoid))
      return { end, state: after, passed: { voidFixes: 1 } };

    let time = after.last.day === undefined ? closeTo(state.known, clock) : after.last.day * DAY_MS + clock;
    if (time === undefined) {
      const ahead = state.isUndated ? {} : firstDateAhead(bytes, end, last, after);
      if (!ahead) return undefined;
      after.isUndated = ahead.time === undefined;
      time = closeTo(ahead.time, clock) ?? afterGap(clock, this.loggedAt(piece), state.known, ahead.time);
    }
    if (time === undefined) return { end, state: after, message: { payload: written(), fault: NO_DATE } };
    after.known = time;
    const fix: Record<string, unknown> = { time: new Date(time).toISOString(), speed: null, course: null };
    for (const { values } of fellows) for (const name in values) fix[name] ??= values[name] ?? null;
    return { end, state: after, message: { payload: JSON.stringify(fix) } };
  }

  resumesAtNextLine(state: NmeaState | undefined): boolean {
    return state !== undefined;
  }

  /** The logger's own timestamp, as in `[2026-03-04 08:00:00] $GPGGA`. A small number there is a count or an uptime. */
  private loggedAt({ prefix }: Piece): number | undefined {
    const stamp = /\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?|\b1\d{9}(?:\d{3})?\b/.exec(
      prefix,
    );
    return stamp ? this.readTimestamp(stamp[0]) : undefined;
  }
}

function sniff(bytes: Buffer, at: number, last: boolean): Frame<NmeaState> | undefined {
  const head = bytes.toString('latin1', at, at + SNIFF_BYTES);
  if (ANY_SENTENCE.test(head)) return { end: at, state: {} };
  if (!last && head.length < SNIFF_BYTES) return undefined;
  if (head.trim() === '') return { end: at + head.length };
  throw new Error('The content holds no NMEA sentence such as $GPRMC; check the source\'s "format"');
}

/** It runs to the end of the line, or to a second `$`: a sentence that was torn off must not cost the next. */
function pieceAt(bytes: Buffer, at: number, last: boolean, { hasChecksums = false }: NmeaState): Piece | undefined {
  let start = at;
  while (start < bytes.length && bytes[start] !== DOLLAR && bytes[start] !== LF) start++;
  if (bytes[start] === LF) return { end: start + 1, prefix: '' };
  let stop = Math.min(start + 1, bytes.length);
  while (stop < bytes.length && bytes[stop] !== DOLLAR && bytes[stop] !== LF) stop++;
  if (stop === bytes.length && !last) return undefined;
  const sentence = readSentence(bytes.toString('latin1', start, stop), hasChecksums);
  return { end: bytes[stop] === LF ? stop + 1 : stop, prefix: bytes.toString('latin1', at, start), sentence };
}

/** The sound sentences from `at` on, and then `undefined` if it takes more bytes to see the rest. */
function* soundAhead(
  bytes: Buffer,
  from: number,
  last: boolean,
  state: NmeaState,
  most: number,
): Generator<Sentence | undefined> {
  for (let at = from, count = 0; count < most && !(last && at === bytes.length); count++) {
    const piece = pieceAt(bytes, at, last, state);
    if (!piece) return yield undefined;
    if (piece.sentence && !piece.sentence.fault) yield piece.sentence;
    at = piece.end;
  }
}

/** The sentence and those after it that tell of the same moment. */
function fellowsOf(
  first: Sentence,
  bytes: Buffer,
  from: number,
  last: boolean,
  state: NmeaState,
): Sentence[] | undefined {
  const fellows = [first];
  for (const sentence of soundAhead(bytes, from, last, state, MOST_PIECES_A_FIX)) {
    if (!sentence) return undefined;
    const hasMoment = sentence.clock !== undefined || sentence.isVoid;
    if (hasMoment && !isSameMoment(first, sentence)) break;
    fellows.push(sentence);
  }
  return fellows;
}

function firstDateAhead(bytes: Buffer, from: number, last: boolean, state: NmeaState): { time?: number } | undefined {
  for (const sentence of soundAhead(bytes, from, last, state, MOST_PIECES_TO_A_DATE)) {
    if (!sentence) return undefined;
    if (sentence.day !== undefined) return { time: sentence.day * DAY_MS + (sentence.clock ?? 0) };
  }
  return {};
}

/** The nearest time with this time of day, which is what carries a log over midnight. */
const nearest = (time: number, clock: number): number => Math.round((time - clock) / DAY_MS) * DAY_MS + clock;

function closeTo(time: number | undefined, clock: number): number | undefined {
  return time !== undefined && Math.abs(nearest(time, clock) - time) <= LONGEST_STEP_MS
    ? nearest(time, clock)
    : undefined;
}

/** The receiver was off, perhaps overnight. Unless the logger tells the date, it is the first that keeps the log in order. */
function afterGap(clock: number, logged?: number, before?: number, after?: number): number | undefined {
  if (logged !== undefined) return nearest(logged, clock);
  if (before !== undefined) return nearest(before + DAY_MS / 2, clock);
  return after === undefined ? undefined : nearest(after - DAY_MS / 2, clock);
}

/** Some receivers give the fraction of a second in one kind of sentence only. */
function isSameMoment(a: Moment, b: Moment): boolean {
  if (a.clock === undefined || b.clock === undefined) return a.clock === b.clock;
  if (a.day !== undefined && b.day !== undefined && a.day !== b.day) return false;
  return a.isCoarse || b.isCoarse ? Math.floor(a.clock / 1000) === Math.floor(b.clock / 1000) : a.clock === b.clock;
}
