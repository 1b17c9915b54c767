/** Reads dates that are written as text, and epoch numbers. */
import type { DateOrder } from '../workflow/spec.js';
import { Unreadable } from './fields/values.js';
import { localDate, type YearOf } from './local-date.js';
import { type FromWallClock, wallClockReader, zoneReader } from './timezone.js';

/** Gives epoch milliseconds, or `undefined` for a value that is no timestamp. */
export type TimestampReader = (value: unknown) => number | undefined;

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
  throw new Unreadable('has no year; give it one, as in time: { from: FIELD, year: 2026 }');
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
    const rewritten = ISO.exec(local.iso);
    const wall = rewritten ? fromIso(rewritten, wallClockReader()) : undefined;
    if (wall === undefined) return undefined;
    return local.zone === '' ? fromWallClock(wall) : inZone(wall, local.zone);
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

// Date.parse is no use here: it reads a time with no zone as local, and 30 February as 2 March.
function fromIso(parts: RegExpExecArray, fromWallClock: FromWallClock): number | undefined {
  const year = +parts[1];
  const month = +parts[2];
  const day = +parts[3];
  const hour = +(parts[4] ?? 0);
  const minute = +(parts[5] ?? 0);
  const second = +(parts[6] ?? 0);
  if (year < 100 || !(day >= 1 && day <= DAYS_IN_MONTH[month - 1])) return undefined;
  if (month === 2 && day === 29 && new Date(Date.UTC(year, 1, 29)).getUTCMonth() !== 1) return undefined;
  if (hour > 23 || minute > 59 || second > 60) return undefined;
  const millis = parts[7] === undefined ? 0 : +parts[7].slice(0, 3).padEnd(3, '0');
  const wall = Date.UTC(year, month - 1, day, hour, minute, second, millis);
  if (parts[8] !== undefined) return wall;
  if (parts[9] === undefined) return fromWallClock(wall);
  if (+parts[10] > 23) return undefined;
  const offset = (+parts[10] * 60 + +(parts[11] ?? 0)) * 60_000;
  return parts[9] === '+' ? wall - offset : wall + offset;
}
