/** Reads a record's time, from one field or from a date and a clock. */

import { DAY, repeatReader, wallClockReader } from '../../base/wall-clock.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import { pathsOf, unitsOf } from '../../workflow/feeds.js';
import { describeFields } from '../../workflow/field-reader.js';
import type { FieldSpec, SourceSpec } from '../../workflow/spec.js';
import { isRoundedTime, isUnknown, looseReader, ROUNDED, show, toNumber, trimmed, Unreadable } from '../values.js';
import { dateTextReader, fromEpoch, NO_TIMESTAMP, type YearOf } from './timestamp.js';

/** Gives epoch milliseconds, or `undefined` for an unknown value. Throws `Unreadable` with the way out. */
type TimeConverter = (value: unknown, arrival: number) => number | undefined;
export interface TimeNotation
  extends Pick<SourceSpec, 'timezone' | 'dateOrder' | 'decimal' | 'profile' | 'madeUpTimes'> {
  type?: string;
  format?: string;
}

/** Outside these years lie other calendars, and what programs write for "no date". */
const [EARLIEST, LATEST] = [Date.UTC(1901, 0), Date.UTC(2200, 0)];
const NUMERAL = /^-?\d+(?:[.,]\d+)?(?:e\+?\d+)?$/i;
/** Databases and spreadsheets fill in the half that a column lacks. */
const MIDNIGHT = /[T ]+(?:0?0:00(?::00(?:\.0+)?)?(?:Z|\+00:?00)?|12:00(?::00)?\s?AM)$/i;
const DUMMY_DATE = /^\d+[-/.]\d+[-/.]\d+[T ]+(?=\d\d?:)/;
/** How far a sender's clock may run ahead. */
const CLOCK_ERROR = 300_000;
/** No zone with daylight saving has this offset. */
const OTHER_ZONE = 'Etc/GMT+12';

/** For two fields, the value is the list of both. Arrival settles a local time in the hour that repeats. */
export function timeConverter(field: FieldSpec, notation: TimeNotation): TimeConverter {
  const convert = checkedConverter(field, notation);
  if (notation.timezone === undefined) return convert;
  const repeatsAfter = repeatReader(notation.timezone);
  const elsewhere = checkedConverter(field, { ...notation, timezone: OTHER_ZONE });
  const isLocal = (value: unknown, arrival: number, time: number): boolean => {
    try {
      // An abbreviation says which hour it is, even if it took the timezone to read it.
      return elsewhere(value, arrival) !== time && !(typeof value === 'string' && /\b[A-Z]{2,4}T\b/.test(value));
    } catch {
      return false;
    }
  };
  return (value, arrival) => {
    const time = convert(value, arrival);
    if (time === undefined) return undefined;
    const shift = repeatsAfter(time);
    const delay = arrival - (time + shift);
    return shift > 0 && delay >= -CLOCK_ERROR && delay < shift && isLocal(value, arrival, time) ? time + shift : time;
  };
}

function checkedConverter(field: FieldSpec, notation: TimeNotation): TimeConverter {
  const convert = pathsOf(field).length === 2 ? pairConverter(field, notation) : singleConverter(field, notation);
  return (value, arrival) => {
    const time = convert(value, arrival);
    if (time === undefined || (time >= EARLIEST && time < LATEST) || (notation.madeUpTimes && time >= 0)) return time;
    const year = new Date(time).getUTCFullYear();
    const found = Number.isNaN(year) ? 'is beyond any calendar' : `would be in the year ${year}`;
    throw new Unreadable(field.unit ? `${found}; check its unit, ${field.unit}` : found);
  };
}

function singleConverter(field: FieldSpec, notation: TimeNotation): TimeConverter {
  if (field.unit !== undefined) {
    const fromCount = countReader(field, notation);
    return (value) => {
      if (typeof value === 'string' && isRoundedTime(value)) throw new Unreadable(ROUNDED);
      const count = toNumber(value, field.unit === 'serial' ? ',' : notation.decimal);
      return count === undefined ? undefined : fromCount(count);
    };
  }
  const fromNumber = bareNumberReader(notation);
  const fromText = dateTextReader(notation.timezone, notation.dateOrder);
  // A file may be read years after it was written.
  const arrivesFresh = !isFiniteSource(notation) || notation.format === 'capture';
  let arrived = 0;
  const recentYear: YearOf = (month, day) => {
    const year = new Date(arrived + 2 * DAY).getUTCFullYear();
    return Date.UTC(year, month - 1, day) <= arrived + 2 * DAY ? year : year - 1;
  };
  const { year } = field;
  const yearOf = year === undefined ? (arrivesFresh ? recentYear : undefined) : (): number => year;
  return (value, arrival) => {
    if (typeof value === 'number' && !Number.isNaN(value)) return fromNumber(value);
    if (typeof value === 'string') {
      const text = trimmed(value);
      if (isRoundedTime(text)) throw new Unreadable(ROUNDED);
      const digits = NUMERAL.test(text) ? text.replace(',', '.') : undefined;
      if (digits !== undefined) return fromNumber(Number(digits), digits);
      arrived = arrival;
      const time = fromText(text, yearOf);
      if (time !== undefined) return time;
    }
    if (value instanceof Date && !Number.isNaN(value.getTime())) return value.getTime();
    if (isUnknown(value)) return undefined;
    throw new Unreadable(NO_TIMESTAMP);
  };
}

function pairConverter({ unit, year }: FieldSpec, notation: TimeNotation): TimeConverter {
  const convert = singleConverter({ year }, notation);
  return (value, arrival) => {
    const [date, clock] = value as unknown[];
    if (isUnknown(date) || isUnknown(clock)) return undefined;
    const clockUnit = unit === 'serial' ? undefined : unit;
    return convert(`${dateText(date, unit, notation)} ${clockText(clock, clockUnit)}`, arrival);
  };
}

const isoOf = (time: number): string => new Date(time).toISOString();

function dateText(date: unknown, unit: string | undefined, notation: TimeNotation): string {
  const text = date instanceof Date ? isoOf(date.getTime()) : trimmed(String(date));
  if (!NUMERAL.test(text)) return text.replace(MIDNIGHT, '');
  const number = Number(text.replace(',', '.'));
  if (isRoundedTime(text)) throw new Unreadable(ROUNDED);
  if (isSerial(number) && text[0] !== '0') {
    const mayBeDigits = unit !== 'serial' && text.length === 5 && isDate(`0${text}`, notation);
    if (!mayBeDigits) return isoOf(fromSerial(Math.floor(number))).slice(0, 10);
    if (!notation.dateOrder) {
      throw new Unreadable(
        (from) =>
          `may have a spreadsheet's serial number, or the date 0${text} without its zero; set dateOrder, or write time: { from: ${from}, unit: serial }`,
      );
    }
  }
  if (/^(19|20)\d\d(0\d|1[0-2])\d\d$/.test(text)) return text;
  // The source's dateOrder reads the rest. A number has lost its first zero.
  return text.padStart(text.length + (text.length % 2), '0').replace(/^(\d\d)(\d\d)(\d\d|\d{4})$/, '$1/$2/$3');
}

function clockText(clock: unknown, unit: string | undefined): string {
  const text = trimmed(String(clock));
  if (!NUMERAL.test(text)) return text.replace(DUMMY_DATE, '');
  const number = Number(text.replace(',', '.'));
  const [whole, fraction] = text.split(/[.,]/);
  const isFraction = unit === undefined && whole === '0';
  if (isFraction || unit === 's' || unit === 'ms') {
    const since = isFraction ? fromDayFraction(number) : Math.round(unit === 's' ? number * 1000 : number);
    if (since >= 0 && since < DAY) return isoOf(since).slice(11, 23);
    throw new Unreadable('has a clock that is not within one day');
  }
  if (unit === 'hhmm') return whole.padStart(4, '0');
  if (unit === 'hhmmss' || /^(\d\d|\d)[0-5]\d[0-5]\d$/.test(whole)) {
    return `${whole.padStart(6, '0')}.${fraction ?? 0}`;
  }
  throw new Unreadable(
    (from) =>
      `has a clock that can be read in several ways; write time: { from: ${from}, unit: hhmmss }, or hhmm, or s or ms since midnight`,
  );
}

/** The value that a field's `from` names, or the list of its two values. */
export function valueReader(field: FieldSpec): (record: unknown) => unknown {
  const [first, second] = pathsOf(field).map((path) => looseReader(path));
  return second ? (record) => [first(record), second(record)] : first;
}

/** Says what a field holds and why that cannot be read. Advice gets the field's own name, so that it can be copied. */
export function faultOf(field: FieldSpec, value: unknown, { advice }: Unreadable): string {
  const paths = pathsOf(field);
  const held = paths.length === 2 ? (value as unknown[]).map(show).join(' and ') : show(value);
  return `holds ${held}, which ${advice(paths[1] ? `[${paths.join(', ')}]` : paths[0])}`;
}

/** Reads a record's time as epoch milliseconds, and throws if it is missing or unreadable. */
export function eventTimeReader(
  field: FieldSpec,
  notation: TimeNotation,
): (record: unknown, arrival: number) => number {
  const read = valueReader(field);
  const toTime = timeConverter(field, notation);
  const paths = pathsOf(field);
  return (record, arrival) => {
    const value = read(record);
    try {
      const time = toTime(value, arrival);
      if (time !== undefined) return time;
      const missing = paths.find((path) => looseReader(path)(record) === undefined);
      if (missing === undefined) throw new Unreadable(NO_TIMESTAMP);
      throw new Error(`The record has no time field "${missing}"; ${describeFields(record)}`);
    } catch (error) {
      if (!(error instanceof Unreadable)) throw error;
      throw new Error(`The time field "${paths.join('" with "')}" ${faultOf(field, value, error)}`);
    }
  };
}

/** Today's counts of seconds from 2000 or 2001 fall just before the range, and those from 1900 or 1904 just after. */
const [PRESENT_FROM, PRESENT_UNTIL] = [Date.UTC(2000, 0), Date.UTC(2090, 0)];
/** Spreadsheets count days from here, .NET counts tenths of a microsecond, and so does Windows. */
const [SERIAL_EPOCH, TICKS_EPOCH, FILETIME_EPOCH] = [Date.UTC(1899, 11, 30), -62_135_596_800_000, Date.UTC(1601, 0)];
/** The years 2000 to 2049. */
const [FIRST_SERIAL, LAST_SERIAL] = [36_526, 54_789];
/** GPS time has no leap seconds, and has been 18 s ahead since 2017. */
const GPS_EPOCH = Date.UTC(1980, 0, 6) - 18_000;

const YEAR_FIRST = /^((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(?:(\d\d)(?:\.?(\d{3})|\.(\d+))?)?)?$/;
const YEAR_LAST = /^(\d\d)(\d\d)(20\d\d)(?:(\d\d)(\d\d)(\d\d)(\d{3})?)?$/;
/** Such a date that has lost its first zero is as long as an epoch time. */
const LOST_ZERO = /^[1-9][0-3]\d20[0-4]\d(?:[01]\d|2[0-3])[0-5]\d[0-5]\d(?:\d{3})?$/;
/** No epoch time of these years can be taken for one. */
const [FIRST_PLAIN, LAST_PLAIN] = [1.4e12, 2e12];
const SHORT_YEAR = /^(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)$/;

const isPresent = (time: number): boolean => time >= PRESENT_FROM && time < PRESENT_UNTIL;

function isSerial(number: number): boolean {
  return number >= FIRST_SERIAL && number < LAST_SERIAL;
}

/** The time on the wall. Five or six decimals of a day are too few for milliseconds, and stand for a whole second. */
function fromSerial(days: number): number {
  return SERIAL_EPOCH + Math.floor(days) * DAY + fromDayFraction(days);
}

function fromDayFraction(days: number): number {
  const exact = (days % 1) * DAY;
  const second = Math.round(exact / 1000) * 1000;
  const decimals = String(days).split('.')[1]?.length ?? 0;
  return Math.abs(exact - second) <= DAY / 10 ** decimals / 2 ? second : Math.round(exact);
}

/**
 * With no unit, a number is read only in the one way that puts it in the present age, so that a serial number or an
 * uptime never passes for a day in 1970. `digits` is the number as it was written, if that was as text.
 */
function bareNumberReader(notation: TimeNotation): (number: number, digits?: string) => number {
  const fromWallClock = wallClockReader(notation.timezone);
  const fromCompact = compactReader(notation);
  return (number, digits) => {
    const epoch = fromEpoch(number);
    if (epoch !== undefined && epoch >= FIRST_PLAIN && epoch < LAST_PLAIN) return epoch;
    const written = digits ?? String(number);
    if (epoch !== undefined && isPresent(epoch)) {
      if (notation.profile !== undefined || !LOST_ZERO.test(written) || !isDate(`0${written}`, notation)) return epoch;
      if (notation.dateOrder) return fromCompact(written) ?? epoch;
      throw new Unreadable(
        (from) =>
          `may be an epoch time in ${new Date(epoch).getUTCFullYear()}, or a date that has lost its first zero; set dateOrder, or write time: { from: ${from}, unit: ${written.length > 13 ? 'us' : 'ms'} }`,
      );
    }
    // A whole number of this size is as likely an uptime, or the seconds since midnight.
    if (isSerial(number) && written.includes('.')) return fromWallClock(fromSerial(number));
    const compact = fromCompact(written);
    if (compact !== undefined) return compact;
    const ticks = Math.round(number / 1e4);
    if (isPresent(TICKS_EPOCH + ticks)) return fromWallClock(TICKS_EPOCH + ticks);
    if (isPresent(FILETIME_EPOCH + ticks)) return FILETIME_EPOCH + ticks;
    if (notation.madeUpTimes && epoch !== undefined) return epoch;
    throw new Unreadable((from) => doubtAbout(from, number, epoch, notation));
  };
}

/** Whether digits start with a day and a month in the source's order, or in either if it has none. */
function isDate(digits: string, { dateOrder }: TimeNotation): boolean {
  const [first, second, third] = [0, 2, 4].map((at) => Number(digits.slice(at, at + 2)));
  const fits = (day: number, month: number): boolean =>
    day >= 1 && month >= 1 && month <= 12 && day <= new Date(Date.UTC(2000, month, 0)).getUTCDate();
  if (dateOrder === 'ymd') return digits.length === 6 && fits(third, second);
  return (dateOrder !== 'mdy' && fits(first, second)) || (dateOrder !== 'dmy' && fits(second, first));
}

/** Dates with no marks between their parts, such as 20260304080003. */
function compactReader({ timezone, dateOrder }: TimeNotation): (digits: string) => number | undefined {
  const read = dateTextReader(timezone, dateOrder);
  const joined = (mark: string, [, a, b, c, hour = '0', minute = '00', second = '00', ...fractions]: string[]) =>
    read(`${[a, b, c].join(mark)} ${hour}:${minute}:${second}.${fractions.join('') || 0}`);
  return (digits) => {
    const yearFirst = YEAR_FIRST.exec(digits);
    const time = yearFirst ? joined('-', yearFirst) : undefined;
    // The digits after "20" or "19" may be a month only if they are 12 or less.
    if (time !== undefined && (!dateOrder || +digits.slice(2, 4) > 12)) return time;
    // A number has lost the zero before its day or month.
    const padded = [7, 11, 13, 16].includes(digits.length) ? `0${digits}` : digits;
    const ordered = dateOrder && (YEAR_LAST.exec(padded) ?? SHORT_YEAR.exec(padded));
    return (ordered ? joined('/', ordered) : undefined) ?? time;
  };
}

function doubtAbout(
  from: string,
  number: number,
  epoch: number | undefined,
  { profile, dateOrder }: TimeNotation,
): string {
  const asEpoch = epoch === undefined ? 'is no epoch time' : `would be in ${new Date(epoch).getUTCFullYear()}`;
  if (profile !== undefined) return `${asEpoch}; the device's clock may not be set`;
  const counted = `time: { from: ${from}, unit: s }, and add epoch: DATE unless it counts from 1970`;
  if (isSerial(number)) {
    return `may be a spreadsheet's date or a count of seconds; write time: { from: ${from}, unit: serial }, or ${counted}`;
  }
  const mayBeDate = !dateOrder && /^(\d{7,8}|\d{11,14})$/.test(String(number));
  const ordered = mayBeDate ? '. If it is a date with the day, the month or a short year first, set dateOrder' : '';
  return `${asEpoch}. If it is an uptime or another count, give its unit, as in ${counted}${ordered}`;
}

/** For a time with a `unit`. Any size is taken at its word. */
function countReader({ unit, epoch }: FieldSpec, { timezone }: TimeNotation): (count: number) => number {
  const fromWallClock = wallClockReader(timezone);
  if (unit === 'serial') return (days) => fromWallClock(fromSerial(days));
  const factor = unitsOf('time')[unit as string];
  const start = epoch === undefined ? 0 : epoch === 'gps' ? GPS_EPOCH : (dateTextReader()(epoch) as number);
  return (count) => start + Math.round(count * factor);
}
