/**
 * Turns an NMEA 0183 log into a JSON object for each fix. A receiver tells of one moment in several sentences. The
 * first that has a position looks ahead for the others, so each sentence is still a frame, and a bad one a dead letter.
 */

import { type Packet, parseUnsafeNmeaSentence } from 'nmea-simple';
import { DAY } from '../base/wall-clock.js';
import { type Frame, type Framer, LF, lineContent } from './framer.js';
import { timestampReader } from './time/timestamp.js';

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
export const nmeaFramer: Framer<NmeaState> = {
  next(bytes, at, last, state) {
    if (!state) return sniff(bytes, at, last);
    const piece = pieceAt(bytes, at, last, state);
    if (!piece) return undefined;
    const { end, sentence } = piece;
    if (!sentence) return { end };
    const written = (): Buffer | string => lineContent(bytes, at, end) ?? '';
    if (sentence.fault) return { end, message: { payload: written(), fault: sentence.fault } };

    const { clock, isCoarse, day } = sentence;
    const after: NmeaState = { ...state, hasChecksums: state.hasChecksums || sentence.hasChecksum };
    if (clock !== undefined && day !== undefined) Object.assign(after, { known: day * DAY + clock, isUndated: false });
    const opensFix = sentence.isVoid || sentence.values.lat !== undefined;
    if (!opensFix || (state.last && isSameMoment(state.last, sentence))) return { end, state: after };
    const following = (most: number): Following => validSentences(bytes, end, last, after, most);
    const sentences = sentencesOfMoment(sentence, following(MOST_PIECES_A_FIX));
    if (!sentences) return undefined;
    after.last = { clock, isCoarse, day: sentences.find((one) => one.day !== undefined)?.day };
    if (clock === undefined || sentences.some(({ isVoid }) => isVoid))
      return { end, state: after, passed: { voidFixes: 1 } };

    let time = after.last.day === undefined ? closeTo(state.known, clock) : after.last.day * DAY + clock;
    if (time === undefined) {
      const ahead = state.isUndated ? {} : firstDate(following(MOST_PIECES_TO_A_DATE));
      if (!ahead) return undefined;
      after.isUndated = ahead.time === undefined;
      time = closeTo(ahead.time, clock) ?? afterGap(clock, loggedAt(piece), state.known, ahead.time);
    }
    if (time === undefined) return { end, state: after, message: { payload: written(), fault: NO_DATE } };
    after.known = time;
    const fix: Record<string, unknown> = { time: new Date(time).toISOString(), speed: null, course: null };
    for (const { values } of sentences) for (const name in values) fix[name] ??= values[name] ?? null;
    return { end, state: after, message: { payload: JSON.stringify(fix) } };
  },
  resumesAtNextLine: (state) => state !== undefined,
};

/** The logger's own timestamp, as in `[2026-03-04 08:00:00] $GPGGA`. A small number there is a count or an uptime. */
const LOGGED_AT = /\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?|\b1\d{9}(?:\d{3})?\b/;
const readTimestamp = timestampReader();
const loggedAt = ({ prefix }: Piece): number | undefined => readTimestamp(LOGGED_AT.exec(prefix)?.[0]);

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

/** The sound sentences that follow one, and then `undefined` if it takes more bytes to see the rest. */
type Following = Iterable<Sentence | undefined>;

function* validSentences(bytes: Buffer, from: number, last: boolean, state: NmeaState, most: number): Following {
  for (let at = from, count = 0; count < most && !(last && at === bytes.length); count++) {
    const piece = pieceAt(bytes, at, last, state);
    if (!piece) return yield undefined;
    if (piece.sentence && !piece.sentence.fault) yield piece.sentence;
    at = piece.end;
  }
}

/** The sentence and those after it that tell of the same moment. */
function sentencesOfMoment(first: Sentence, following: Following): Sentence[] | undefined {
  const sentences = [first];
  for (const sentence of following) {
    if (!sentence) return undefined;
    const hasMoment = sentence.clock !== undefined || sentence.isVoid;
    if (hasMoment && !isSameMoment(first, sentence)) break;
    sentences.push(sentence);
  }
  return sentences;
}

function firstDate(following: Following): { time?: number } | undefined {
  for (const sentence of following) {
    if (!sentence) return undefined;
    if (sentence.day !== undefined) return { time: sentence.day * DAY + (sentence.clock ?? 0) };
  }
  return {};
}

/** The nearest time with this time of day, which is what carries a log over midnight. */
const nearest = (time: number, clock: number): number => Math.round((time - clock) / DAY) * DAY + clock;

function closeTo(time: number | undefined, clock: number): number | undefined {
  return time !== undefined && Math.abs(nearest(time, clock) - time) <= LONGEST_STEP_MS
    ? nearest(time, clock)
    : undefined;
}

/** The receiver was off, perhaps overnight. Unless the logger tells the date, it is the first that keeps the log in order. */
function afterGap(clock: number, logged?: number, before?: number, after?: number): number | undefined {
  if (logged !== undefined) return nearest(logged, clock);
  if (before !== undefined) return nearest(before + DAY / 2, clock);
  return after === undefined ? undefined : nearest(after - DAY / 2, clock);
}

/** Some receivers give the fraction of a second in one kind of sentence only. */
function isSameMoment(a: Moment, b: Moment): boolean {
  if (a.clock === undefined || b.clock === undefined) return a.clock === b.clock;
  if (a.day !== undefined && b.day !== undefined && a.day !== b.day) return false;
  return a.isCoarse || b.isCoarse ? Math.floor(a.clock / 1000) === Math.floor(b.clock / 1000) : a.clock === b.clock;
}

const KNOT = 1852 / 3600;

interface Sentence {
  /** Milliseconds since midnight in UTC. VTG has none, and belongs to the sentence before it. */
  clock?: number;
  /** Its clock has no fraction of a second. */
  isCoarse?: boolean;
  /** Days since 1970. */
  day?: number;
  /** The receiver had no fix. */
  isVoid?: boolean;
  hasChecksum?: boolean;
  values: Record<string, number | undefined>;
  fault?: string;
}

/** By type: how many fields it has at the least, and which of them hold its time and its latitude. */
const LAYOUTS = {
  RMC: { fields: 10, time: 1, lat: 3 },
  GGA: { fields: 11, time: 1, lat: 2 },
  GNS: { fields: 11, time: 1, lat: 2 },
  GLL: { fields: 7, time: 5, lat: 1 },
  ZDA: { fields: 5, time: 1, lat: 0 },
  VTG: { fields: 9, time: 0, lat: 0 },
};
/** Any talker will do, but P opens a maker's own sentence, such as Garmin's $PGRMC. */
const USED = /^\$[A-OQ-Z][A-Z0-9](RMC|GGA|GNS|GLL|ZDA|VTG)\b[^*\r\n]*(\*[0-9A-Fa-f]{0,2})?/;
const CLOCK = /^([01]\d|2[0-3])([0-5]\d)([0-5]\d|60)(\.\d+)?$/;
const POSITION = /^\d{0,2}[0-5]\d\.\d*,[NS],\d{0,3}[0-5]\d\.\d*,[EW]$/;

/** What the sentence says of a fix, if it has any bearing on one. `text` starts at the `$`. */
function readSentence(text: string, needsChecksum: boolean): Sentence | undefined {
  const [written, type, checksum] = USED.exec(text) ?? [];
  if (written === undefined) return undefined;
  const layout = LAYOUTS[type as keyof typeof LAYOUTS];
  const fields = written.split('*')[0].trimEnd().split(',');
  const faulty = (cause: string): Sentence => ({ values: {}, fault: `The ${type} sentence ${cause}` });
  const hasChecksum = checksum?.length === 3;
  if (!hasChecksum && (needsChecksum || checksum || fields.length < layout.fields)) return faulty('is cut short');
  // The oldest forms of VTG and GLL are shorter, and add nothing to a fix.
  if (fields.length < layout.fields) return type === 'VTG' || type === 'GLL' ? undefined : faulty('has too few fields');
  const packet = parseUnsafeNmeaSentence(written.trimEnd()) as Packet;
  if (hasChecksum && !packet.chxOk) return faulty('does not match its checksum');

  const isVoid = hasNoFix(packet, fields);
  if (type === 'VTG') return { values: isVoid ? {} : valuesOf(packet, fields), hasChecksum };
  const time = CLOCK.exec(fields[layout.time]);
  const clock = time ? Math.round((+time[1] * 3600 + +time[2] * 60 + +time[3] + +(time[4] ?? 0)) * 1000) : undefined;
  const moment = { clock, isCoarse: !time?.[4], hasChecksum };
  // A receiver that has no fix may not know the date either, so a void sentence's date is not believed.
  if (isVoid) return { ...moment, isVoid, values: {} };
  const day = dayOf(type, fields);
  if (type === 'ZDA') return clock === undefined || Number.isNaN(day) ? undefined : { ...moment, day, values: {} };
  if (clock === undefined) return faulty(`has "${fields[layout.time]}" for a time, which is not hhmmss`);
  if (Number.isNaN(day)) return faulty(`has "${fields[9]}" for a date, which is not ddmmyy`);
  const position = fields.slice(layout.lat, layout.lat + 4).join(',');
  if (!POSITION.test(position)) return faulty(`has "${position}" for a position, which is not ddmm.mm,N,dddmm.mm,E`);
  return { ...moment, day, values: valuesOf(packet, fields) };
}

function hasNoFix(packet: Packet, fields: string[]): boolean {
  if (packet.sentenceId === 'GGA') return packet.fixType === 'none';
  if (packet.sentenceId === 'GNS') return /^N*$/.test(fields[6]);
  return ('status' in packet && packet.status !== 'valid') || ('faaMode' in packet && packet.faaMode === 'N');
}

/** NaN for a date that does not exist, which the library would move into the next month. */
function dayOf(type: string, fields: string[]): number | undefined {
  const written = type === 'ZDA' ? fields.slice(2, 5).join('') : type === 'RMC' ? fields[9] : '';
  if (written === '') return undefined;
  const [, day, month, year] = (/^(\d\d)(\d\d)(\d\d|\d{4})$/.exec(written) ?? []).map(Number);
  // GPS time starts in 1980.
  const date = new Date(Date.UTC(year >= 100 ? year : year + (year < 80 ? 2000 : 1900), month - 1, day));
  return date.getUTCMonth() === month - 1 ? date.getTime() / DAY : Number.NaN;
}

/** The library reads an empty field as 0, but a speed that is not given is unknown. */
function valuesOf(packet: Packet, fields: string[]): Sentence['values'] {
  const given = (field: number, value: number | undefined): number | undefined =>
    fields[field] && Number.isFinite(value) ? rounded(value as number) : undefined;
  const position = 'latitude' in packet ? { lat: rounded(packet.latitude), lon: rounded(packet.longitude) } : {};
  switch (packet.sentenceId) {
    case 'RMC':
      return { ...position, speed: given(7, packet.speedKnots * KNOT), course: given(8, packet.trackTrue) };
    case 'VTG': {
      const speed = given(5, packet.speedKnots * KNOT) ?? given(7, (packet.speedKmph ?? 0) / 3.6);
      return { speed, course: given(1, packet.trackTrue) };
    }
    case 'GGA':
    case 'GNS': {
      const [sat, hdop] = [given(7, packet.satellitesInView), given(8, packet.horizontalDilution)];
      return { ...position, ele: given(9, packet.altitudeMeters), sat, hdop };
    }
    default:
      return position;
  }
}

/** Nine decimals of a degree are a tenth of a millimetre. */
const rounded = (value: number): number => Math.round(value * 1e9) / 1e9;
