/** The functions of time. A time is epoch milliseconds, and an interval is milliseconds. */

import { DAY, HOUR, isTimeZone, wallClockOf, wallClockReader } from '../../base/wall-clock.js';
import type { Scalar } from './functions.js';
import { asNumber, asText, asTime, intervalIn, notA } from './values.js';

interface Zone {
  toWall(time: number): number;
  fromWall(wall: number): number;
}

const MOST_ZONES = 1000;
const zones = new Map<string, Zone>();

/** It may come from a record or a table, as a depot's does. */
function zoneOf(given: unknown): Zone {
  const name = asText(given);
  let zone = zones.get(name);
  if (!zone) {
    if (!isTimeZone(name)) notA('a time zone such as Europe/Helsinki', name);
    if (zones.size >= MOST_ZONES) zones.clear();
    zone = { toWall: wallClockOf(name), fromWall: wallClockReader(name) };
    zones.set(name, zone);
  }
  return zone;
}

const floored = (time: number, step: number, origin = 0): number => Math.floor((time - origin) / step) * step + origin;
const FIRST_MONDAY = 4 * DAY;
const startOfWeek = (time: number): number => floored(time, 7 * DAY, FIRST_MONDAY);

function startOfMonths(time: number, months: number): number {
  const date = new Date(time);
  return Date.UTC(date.getUTCFullYear(), floored(date.getUTCMonth(), months));
}

const STARTS: Record<string, (time: number) => number> = {
  millisecond: Math.floor,
  second: (time) => floored(time, 1000),
  minute: (time) => floored(time, 60_000),
  hour: (time) => floored(time, HOUR),
  day: (time) => floored(time, DAY),
  week: startOfWeek,
  month: (time) => startOfMonths(time, 1),
  quarter: (time) => startOfMonths(time, 3),
  year: (time) => startOfMonths(time, 12),
};

const dayOfYear = (time: number): number => Math.floor((time - STARTS.year(time)) / DAY) + 1;

const PARTS: Record<string, (time: number) => number> = {
  epoch: (time) => time / 1000,
  millisecond: (time) => time - STARTS.minute(time),
  second: (time) => (time - STARTS.minute(time)) / 1000,
  minute: (time) => new Date(time).getUTCMinutes(),
  hour: (time) => new Date(time).getUTCHours(),
  day: (time) => new Date(time).getUTCDate(),
  dow: (time) => new Date(time).getUTCDay(),
  isodow: (time) => new Date(time).getUTCDay() || 7,
  doy: dayOfYear,
  // A week belongs to the year of its Thursday.
  week: (time) => Math.ceil(dayOfYear(startOfWeek(time) + 3 * DAY) / 7),
  month: (time) => new Date(time).getUTCMonth() + 1,
  quarter: (time) => Math.floor(new Date(time).getUTCMonth() / 3) + 1,
  year: (time) => new Date(time).getUTCFullYear(),
};

function unitIn<T>(units: Record<string, T>, given: unknown): T {
  const name = asText(given).toLowerCase().replace(/s$/, '');
  return Object.hasOwn(units, name) ? units[name] : notA(`one of ${Object.keys(units).join(', ')}`, given);
}

function extract(unit: unknown, value: unknown): number {
  const part = unitIn(PARTS, unit);
  // A long interval has the size of epoch seconds.
  return part(part === PARTS.epoch && typeof value === 'number' ? value : asTime(value));
}

function truncated(unit: unknown, value: unknown, zoneName?: unknown): number {
  const [start, time] = [unitIn(STARTS, unit), asTime(value)];
  if (zoneName === undefined) return start(time);
  const { toWall, fromWall } = zoneOf(zoneName);
  const wall = toWall(time);
  // An hour that the clocks repeat starts twice.
  return start(DAY - 1) > 0 ? time - (wall - start(wall)) : fromWall(start(wall));
}

const digits = (count: number, part: (time: number) => number) => (time: number) =>
  String(Math.floor(part(time))).padStart(count, '0');

function named(options: Intl.DateTimeFormatOptions): (time: number) => string {
  let format: Intl.DateTimeFormat | undefined;
  return (time) => {
    format ??= new Intl.DateTimeFormat('en-US', { timeZone: 'UTC', ...options });
    return format.format(time);
  };
}

const PATTERNS: Record<string, (time: number) => string> = {
  YYYY: digits(4, PARTS.year),
  YY: digits(2, (time) => PARTS.year(time) % 100),
  MONTH: named({ month: 'long' }),
  MON: named({ month: 'short' }),
  MM: digits(2, PARTS.month),
  DAY: named({ weekday: 'long' }),
  DY: named({ weekday: 'short' }),
  DD: digits(2, PARTS.day),
  HH24: digits(2, PARTS.hour),
  HH12: digits(2, (time) => PARTS.hour(time) % 12 || 12),
  HH: digits(2, (time) => PARTS.hour(time) % 12 || 12),
  MI: digits(2, PARTS.minute),
  SS: digits(2, PARTS.second),
  MS: digits(3, (time) => time - STARTS.second(time)),
  AM: (time) => (PARTS.hour(time) < 12 ? 'AM' : 'PM'),
  PM: (time) => (PARTS.hour(time) < 12 ? 'AM' : 'PM'),
};
const PATTERN = new RegExp(`"([^"]*)"|${Object.keys(PATTERNS).join('|')}`, 'gi');

function toChar(value: unknown, format: unknown): string {
  if (/^(FM)?[90.,]+$/i.test(asText(format))) throw new TypeError('it formats only times; for a number, use round');
  const time = asTime(value);
  return asText(format).replace(PATTERN, (pattern, quoted) => quoted ?? PATTERNS[pattern.toUpperCase()](time));
}

function asInterval(value: unknown): number {
  return typeof value === 'string' ? (intervalIn(value) ?? notA('an interval', value)) : asNumber(value);
}

function binned(interval: unknown, time: unknown, origin: unknown = 0): number {
  const step = asInterval(interval);
  return step > 0 ? floored(asTime(time), step, asTime(origin)) : notA('a positive interval', interval);
}

function timeOfDay(value: unknown): number {
  if (typeof value === 'string' && /^\s*\d\d?:/.test(value)) return asInterval(value);
  return asTime(value) - STARTS.day(asTime(value));
}

export const TIME_FUNCTIONS: Record<string, Scalar> = {
  extract: [2, 2, extract],
  date_part: [2, 2, extract],
  date_trunc: [2, 3, truncated],
  date_bin: [2, 3, binned],
  to_timestamp: [1, 1, (seconds) => Math.round(asNumber(seconds) * 1000)],
  to_char: [2, 2, toChar],
  timezone: [2, 2, (zone, time) => zoneOf(zone).toWall(asTime(time))],
  $from_timezone: [2, 2, (zone, wall) => zoneOf(zone).fromWall(asTime(wall))],
  '::TIMESTAMP': [1, 1, asTime],
  '::DATE': [1, 1, (time) => STARTS.day(asTime(time))],
  '::TIME': [1, 1, timeOfDay],
  '::INTERVAL': [1, 1, asInterval],
};
