import type { DateOrder } from '../workflow/spec.js';
import { localDateAsIso } from './local-date.js';
import { wallClockReader } from './timezone.js';

/** Gives epoch milliseconds, or `undefined` for a value that is no timestamp. */
export type TimestampReader = (value: unknown) => number | undefined;

const ISO =
  /^(\d{4})[-/](\d\d)[-/](\d\d)(?:[T ](\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(?:(Z|UTC|GMT)|([+-])(\d\d)(?::?([0-5]\d))?)?)?$/i;
const NUMBER = /^\d+(?:\.\d+)?(?:e\+?\d+)?$/i;
const DAYS_IN_MONTH = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

export const TIMESTAMP_FORMS = 'ISO 8601, such as 2026-01-31T12:00:00Z, or epoch seconds, milliseconds or microseconds';

/** `timezone` applies to timestamps that carry no zone; left out, they are UTC. */
export function timestampReader(timezone?: string, dateOrder?: DateOrder): TimestampReader {
  const fromWallClock = timezone === undefined ? (wall: number): number => wall : wallClockReader(timezone);
  return (value) => {
    if (typeof value === 'number') return fromEpoch(value);
    if (typeof value === 'string') {
      const text = value.trim();
      const parts = ISO.exec(text);
      if (parts) return fromIso(parts, fromWallClock);
      if (NUMBER.test(text)) return fromEpoch(Number(text));
      const local = ISO.exec(localDateAsIso(text, dateOrder) ?? '');
      return local ? fromIso(local, fromWallClock) : undefined;
    }
    if (typeof value === 'bigint') return fromEpoch(Number(value));
    return value instanceof Date && !Number.isNaN(value.getTime()) ? value.getTime() : undefined;
  };
}

/** The size tells the unit: each range covers 1973 to 5138, and that of seconds also the years before. */
function fromEpoch(value: number): number | undefined {
  if (!(value >= 0 && value < 1e20)) return undefined;
  if (value < 1e11) return Math.round(value * 1000);
  if (value < 1e14) return Math.floor(value);
  return value < 1e17 ? Math.floor(value / 1e3) : Math.round(value / 1e6);
}

// Date.parse is no use here: it reads a time with no zone as local, and 30 February as 2 March.
function fromIso(parts: RegExpExecArray, fromWallClock: (wall: number) => number): number | undefined {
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
