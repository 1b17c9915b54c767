/** Reads dates that are written as text, and epoch numbers. */

import { type FromWallClock, wallClockReader } from '../../base/wall-clock.js';
import type { DateOrder } from '../../workflow/spec.js';
import { Unreadable } from '../values.js';
import { zoneReader } from './timezone.js';

/** Gives epoch milliseconds, or `undefined` for a value that is no timestamp. */
type TimestampReader = (value: unknown) => number | undefined;

const ISO =
  /^(\d{4})[-/](\d\d)[-/](\d\d)(?:[T ](\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(?:(Z|UTC|GMT)|([+-])(\d\d)(?::?([0-5]\d))?)?)?$/i;
const NUMBER = /^\d+(?:\.\d+)?(?:e\+?\d+)?$/i;
/** The milliseconds are UTC, whatever offset follows them. */
const DOT_NET = /^\\?\/Date\((-?\d+)(?:[+-]\d{4})?\)\\?\/$/;
const DAYS_IN_MONTH = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
const LONGEST_DATE = 200;

export const NO_TIMESTAMP =
  'is no timestamp; use ISO 8601, such as 2026-01-31T12:00:00Z, or epoch seconds, milliseconds or microseconds';

const noYear: YearOf = () => {
  throw new Unreadable((from) => `has no year; give it one, as in time: { from: ${from}, year: 2026 }`);
};

/**
 * Gives epoch milliseconds, or `undefined` for text that is no date. Throws for a date that can be read in several ways.
 * `timezone` applies to dates that carry no zone; left out, they are UTC.
 */
export function dateTextReader(
  timezone?: string,
  dateOrder?: DateOrder,
): (text: string, yearOf?: YearOf) => number | undefined {
  const fromWallClock = wallClockReader(timezone);
  const inZone = zoneReader(timezone);
  return (text, yearOf = noYear) => {
    const parts = ISO.exec(text);
    if (parts) return fromIso(parts, fromWallClock);
    if (text.length > LONGEST_DATE) return undefined;
    const local = localDate(text, dateOrder, yearOf);
    if (!local) return DOT_NET.test(text) ? Number(text.replace(DOT_NET, '$1')) : undefined;
    return local.zone === '' ? fromWallClock(local.wall) : inZone(local.wall, local.zone);
  };
}

/** For times that a program of known habits wrote, so that a number can only count from 1970. */
export function timestampReader(timezone?: string, dateOrder?: DateOrder): TimestampReader {
  const readText = dateTextReader(timezone, dateOrder);
  return (value) => {
    if (typeof value === 'number' || typeof value === 'bigint') return fromEpoch(Number(value));
    if (value instanceof Date) return Number.isNaN(value.getTime()) ? undefined : value.getTime();
    if (typeof value !== 'string') return undefined;
    const text = value.trim();
    try {
      return NUMBER.test(text) ? fromEpoch(Number(text)) : readText(text);
    } catch {
      return undefined;
    }
  };
}

/** The size tells the unit: each range covers 1973 to 5138, and that of seconds also the years before. */
export function fromEpoch(value: number): number | undefined {
  if (!(value >= 0 && value < 1e20)) return undefined;
  if (value < 1e11) return Math.round(value * 1000);
  if (value < 1e14) return Math.floor(value);
  return value < 1e17 ? Math.floor(value / 1e3) : Math.round(value / 1e6);
}

function fromIso(parts: RegExpExecArray, fromWallClock: FromWallClock): number | undefined {
  const clock = sinceMidnight(+(parts[4] ?? 0), +(parts[5] ?? 0), +(parts[6] ?? 0), parts[7]);
  const wall = midnightOf(+parts[1], +parts[2], +parts[3]) + clock;
  if (Number.isNaN(wall)) return undefined;
  if (parts[8] !== undefined) return wall;
  if (parts[9] === undefined) return fromWallClock(wall);
  if (+parts[10] > 23) return undefined;
  const offset = (+parts[10] * 60 + +(parts[11] ?? 0)) * 60_000;
  return parts[9] === '+' ? wall - offset : wall + offset;
}

/** NaN for a day that the calendar lacks. Date.parse would read 30 February as 2 March. */
function midnightOf(year: number, month: number, day: number): number {
  const time = Date.UTC(year, month - 1, day);
  const isMissingLeapDay = month === 2 && day === 29 && new Date(time).getUTCMonth() !== 1;
  return year >= 100 && day >= 1 && day <= DAYS_IN_MONTH[month - 1] && !isMissingLeapDay ? time : Number.NaN;
}

/** NaN for a time that no clock shows. `fraction` is the digits after the seconds. */
function sinceMidnight(hour: number, minute: number, second: number, fraction?: string): number {
  if (hour > 23 || minute > 59 || second > 60) return Number.NaN;
  return ((hour * 60 + minute) * 60 + second) * 1000 + (fraction ? +fraction.slice(0, 3).padEnd(3, '0') : 0);
}

/** A date as spreadsheets, languages and logs write it. */
interface LocalDate {
  /** As if it were UTC. */
  wall: number;
  /** All that follows the clock, which is empty or should name a zone. */
  zone: string;
}

/** Gives the year of a date that has none, as in syslog. */
export type YearOf = (month: number, day: number) => number;

const MONTHS = 'january february march april may june july august september october november december'.split(' ');
const WEEKDAY = /^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? /i;
const YEAR_FIRST = /^(\d{4})[-/.:](\d\d?)[-/.:](\d\d?)(?!\d)(.*)$/;
const THREE_NUMBERS = /^(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)(.*)$/;
const DAY_THEN_NAME = /^(\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?([a-z]{3,9})[.,]?[-/ ]?(\d{4}|\d\d(?![\d:.]))(.*)$/i;
const NAME_THEN_DAY = /^([a-z]{3,9})\.?[-/ ](\d\d?)(?:st|nd|rd|th)?,?[-/ ](\d{4})(.*)$/i;
const YEAR_THEN_NAME = /^(\d{4})[-/ ]([a-z]{3,9})[-/ ](\d\d?)(?!\d)(.*)$/i;
/** As in C's asctime. The year, if there is one, stands somewhere after the clock. */
const CLOCK_BEFORE_YEAR = /^(?:([a-z]{3,9}) (\d\d?)|(\d\d?) ([a-z]{3,9}))( \d\d?:\d\d.*?)(?: (\d{4})( .*)?)?$/i;
const CLOCK_FIRST = /^(\d\d?:\d\d[\d:.]*(?: ?[ap]m)?),? (.*\d{4}|[\d/.-]{6,10})$/i;
const COMPACT = /^(\d{4})(\d\d)(\d\d)(?:([T _-].*)|(\d{6}\D.*))$/i;
const COMPACT_CLOCK = /^[T _-](\d\d)(\d\d)(\d\d(?:[.,]\d+)?)?(?!\d)() ?(.*)$/i;
const CLOCK =
  /^(?:[T_:,-]|,? (?:at |- )?)(\d\d?)(?:[:.]|-(?=\d\d-))(\d\d)(?:(?:[:.]|(?<=-\d\d)-)(\d\d(?:[.,]\d+|:\d{3})?))? ?(?:([ap])\.? ?m\b\.?)? ?(.*)$/i;

/** Gives `undefined` for text that is no such date. Throws for one whose day and month cannot be told apart. */
function localDate(written: string, order: DateOrder | undefined, yearOf: YearOf): LocalDate | undefined {
  const bare = written[0] === '[' && written.endsWith(']') ? written.slice(1, -1) : written;
  const text = bare.replace(/\s+/g, ' ').replace(WEEKDAY, '');
  let parts = THREE_NUMBERS.exec(text);
  if (parts) return ofThreeNumbers(parts, order);
  parts = YEAR_FIRST.exec(text);
  if (parts) return dated(parts[1], +parts[2], +parts[3], parts[4]);
  parts = COMPACT.exec(text);
  if (parts) return dated(parts[1], +parts[2], +parts[3], parts[4] ?? ` ${parts[5]}`);
  parts = CLOCK_BEFORE_YEAR.exec(text);
  if (parts) {
    const [month, day] = [monthOf(parts[1] ?? parts[4]), +(parts[2] ?? parts[3])];
    if (month === 0) return undefined;
    return dated(parts[6] ?? String(yearOf(month, day)), month, day, parts[5] + (parts[7] ?? ''));
  }
  parts = DAY_THEN_NAME.exec(text);
  if (parts) return dated(parts[3], monthOf(parts[2]), +parts[1], parts[4]);
  parts = NAME_THEN_DAY.exec(text);
  if (parts) return dated(parts[3], monthOf(parts[1]), +parts[2], parts[4]);
  parts = YEAR_THEN_NAME.exec(text);
  if (parts) return dated(parts[1], monthOf(parts[2]), +parts[3], parts[4]);
  parts = CLOCK_FIRST.exec(text);
  return parts && !parts[2].includes(':') ? localDate(`${parts[2]} ${parts[1]}`, order, yearOf) : undefined;
}

function ofThreeNumbers([, first, separator, second, last, clock]: string[], order?: DateOrder): LocalDate | undefined {
  const hasFullYear = last.length === 4;
  const stated = order === 'ymd' && hasFullYear ? undefined : order;
  // With a two-digit year, any of the three numbers could be the year.
  const known = stated ?? (hasFullYear ? evidentOrder(+first, +second, separator) : undefined);
  if (known === undefined) {
    const choices = hasFullYear ? ['day or the month', 'dmy or'] : ['day, the month or the year', 'dmy, ymd or'];
    throw new Unreadable(`may have the ${choices[0]} first; set dateOrder: ${choices[1]} dateOrder: mdy on the source`);
  }
  const [year, month, day] =
    known === 'dmy' ? [last, second, first] : known === 'mdy' ? [last, first, second] : [first, second, last];
  if (stated && +month > 12) throw new Unreadable(`is no date in the source's dateOrder, ${stated}`);
  return dated(year, +month, +day, clock);
}

function evidentOrder(first: number, second: number, separator: string): DateOrder | undefined {
  // The countries that write dots put the day first.
  if (separator === '.' || first > 12 || first === second) return 'dmy';
  return second > 12 ? 'mdy' : undefined;
}

function monthOf(name: string): number {
  return MONTHS.findIndex((month) => month.startsWith(name.toLowerCase())) + 1;
}

function dated(year: string, month: number, day: number, clock: string): LocalDate | undefined {
  // POSIX's rule for two digits.
  const fullYear = year.length === 4 ? +year : +year + (+year < 69 ? 2000 : 1900);
  const parts = clock === '' ? [] : (CLOCK.exec(clock) ?? COMPACT_CLOCK.exec(clock));
  if (!parts) return undefined;
  const [, hours = '0', minutes = '0', seconds = '0', half, zone = ''] = parts;
  if (half && +hours > 12) return undefined;
  const hour = half ? (+hours % 12) + (half.toLowerCase() === 'p' ? 12 : 0) : +hours;
  const wall = midnightOf(fullYear, month, day) + sinceMidnight(hour, +minutes, +seconds.slice(0, 2), seconds.slice(3));
  return Number.isNaN(wall) ? undefined : { wall, zone };
}
