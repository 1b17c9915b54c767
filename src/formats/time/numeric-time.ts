/**
 * Times that are written as numbers. With no unit, a number is read only in the one way that puts it in the present
 * age, so that a serial number, an uptime or a count from another epoch never passes for a day in 1970.
 */

import { unitsOf } from '../../workflow/field-spec.js';
import type { FieldSpec, SourceSpec } from '../../workflow/spec.js';
import { Unreadable } from '../values.js';
import { dateTextReader, fromEpoch } from './timestamp.js';
import { DAY, wallClockReader } from './timezone.js';

export type TimeNotation = Pick<SourceSpec, 'timezone' | 'dateOrder' | 'decimal' | 'profile' | 'madeUpTimes'>;

/** Today's counts of seconds from 2000 or 2001 fall just before the range, and those from 1900 or 1904 just after. */
const [EARLIEST, LATEST] = [Date.UTC(2000, 0), Date.UTC(2090, 0)];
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

const isPresent = (time: number): boolean => time >= EARLIEST && time < LATEST;

export function isSerial(number: number): boolean {
  return number >= FIRST_SERIAL && number < LAST_SERIAL;
}

/** The time on the wall. Five or six decimals of a day are too few for milliseconds, and stand for a whole second. */
export function fromSerial(days: number): number {
  return SERIAL_EPOCH + Math.floor(days) * DAY + fromDayFraction(days);
}

export function fromDayFraction(days: number): number {
  const exact = (days % 1) * DAY;
  const second = Math.round(exact / 1000) * 1000;
  const decimals = String(days).split('.')[1]?.length ?? 0;
  return Math.abs(exact - second) <= DAY / 10 ** decimals / 2 ? second : Math.round(exact);
}

/** `digits` is the number as it was written, if that was as text. Throws `Unreadable` with the way out. */
export function bareNumberReader(notation: TimeNotation): (number: number, digits?: string) => number {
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
export function isDate(digits: string, { dateOrder }: TimeNotation): boolean {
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
export function countReader({ unit, epoch }: FieldSpec, { timezone }: TimeNotation): (count: number) => number {
  const fromWallClock = wallClockReader(timezone);
  if (unit === 'serial') return (days) => fromWallClock(fromSerial(days));
  const factor = unitsOf('time')[unit as string];
  const start = epoch === undefined ? 0 : epoch === 'gps' ? GPS_EPOCH : (dateTextReader()(epoch) as number);
  return (count) => start + Math.round(count * factor);
}
