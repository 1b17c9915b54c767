/** Reads a record's time, from one field or from a date and a clock. */

import { isFiniteSource } from '../../workflow/connectors.js';
import { describeFields } from '../../workflow/field-reader.js';
import { pathsOf } from '../../workflow/field-spec.js';
import type { FieldSpec } from '../../workflow/spec.js';
import { isRoundedTime, isUnknown, looseReader, ROUNDED, show, toNumber, trimmed, Unreadable } from '../values.js';
import {
  bareNumberReader,
  countReader,
  fromDayFraction,
  fromSerial,
  isDate,
  isSerial,
  type TimeNotation,
} from './numeric-time.js';
import { dateTextReader, NO_TIMESTAMP, type YearOf } from './timestamp.js';
import { DAY, repeatReader } from './timezone.js';

/** Gives epoch milliseconds, or `undefined` for an unknown value. Throws `Unreadable` with the way out. */
export type TimeConverter = (value: unknown, arrival: number) => number | undefined;
type Notation = TimeNotation & { type?: string; format?: string };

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
export function timeConverter(field: FieldSpec, notation: Notation): TimeConverter {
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

function checkedConverter(field: FieldSpec, notation: Notation): TimeConverter {
  const convert = pathsOf(field).length === 2 ? pairConverter(field, notation) : singleConverter(field, notation);
  return (value, arrival) => {
    const time = convert(value, arrival);
    if (time === undefined || (time >= EARLIEST && time < LATEST) || (notation.madeUpTimes && time >= 0)) return time;
    const year = new Date(time).getUTCFullYear();
    const found = Number.isNaN(year) ? 'is beyond any calendar' : `would be in the year ${year}`;
    throw new Unreadable(field.unit ? `${found}; check its unit, ${field.unit}` : found);
  };
}

function singleConverter(field: FieldSpec, notation: Notation): TimeConverter {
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

function pairConverter({ unit, year }: FieldSpec, notation: Notation): TimeConverter {
  const convert = singleConverter({ year }, notation);
  return (value, arrival) => {
    const [date, clock] = value as unknown[];
    if (isUnknown(date) || isUnknown(clock)) return undefined;
    const clockUnit = unit === 'serial' ? undefined : unit;
    return convert(`${dateText(date, unit, notation)} ${clockText(clock, clockUnit)}`, arrival);
  };
}

const isoOf = (time: number): string => new Date(time).toISOString();

function dateText(date: unknown, unit: string | undefined, notation: Notation): string {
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
export function eventTimeReader(field: FieldSpec, notation: Notation): (record: unknown, arrival: number) => number {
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
