/** Rewrites the dates that spreadsheets and logs use as ISO 8601. */
import type { DateOrder } from '../workflow/spec.js';

const MONTHS = 'january february march april may june july august september october november december'.split(' ');
const WEEKDAY = /^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? /i;
const YEAR_FIRST = /^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)(.*)$/;
const YEAR_LAST = /^(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)(.*)$/;
const DAY_THEN_NAME = /^(\d\d?)[-/ ]([a-z]{3,9})[-/ ](\d{4})(.*)$/i;
const NAME_THEN_DAY = /^([a-z]{3,9}) (\d\d?),? (\d{4})(.*)$/i;
const COMPACT = /^(\d{4})(\d\d)(\d\d)[T ](\d\d)(\d\d)(\d\d.*)$/i;
const CLOCK = /^(?:T|,? )(\d\d?)[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))? ?([ap]m)? ?(?:(?:GMT|UTC)(?=[+-]))?(.*)$/i;

/** Gives `undefined` for text that is no such date, and for one whose day and month cannot be told apart. */
export function localDateAsIso(written: string, order?: DateOrder): string | undefined {
  const text = written.replace(/\s+/g, ' ').replace(WEEKDAY, '');
  let parts = COMPACT.exec(text);
  if (parts) return iso(parts[1], +parts[2], +parts[3], ` ${parts.slice(4).join(':')}`);
  parts = YEAR_FIRST.exec(text);
  if (parts) return iso(parts[1], +parts[2], +parts[3], parts[4]);
  parts = DAY_THEN_NAME.exec(text);
  if (parts) return iso(parts[3], monthOf(parts[2]), +parts[1], parts[4]);
  parts = NAME_THEN_DAY.exec(text);
  if (parts) return iso(parts[3], monthOf(parts[1]), +parts[2], parts[4]);
  parts = YEAR_LAST.exec(text);
  if (!parts) return undefined;
  const [, first, separator, second, year, clock] = parts;
  // With a two-digit year, any of the three numbers could be the year.
  const known = order ?? (year.length === 4 ? evidentOrder(+first, +second, separator) : undefined);
  if (known === undefined) return undefined;
  const [day, month] = known === 'dmy' ? [first, second] : [second, first];
  return iso(year.padStart(4, '20'), +month, +day, clock);
}

function evidentOrder(first: number, second: number, separator: string): DateOrder | undefined {
  // The countries that write dots put the day first.
  if (separator === '.' || first > 12 || first === second) return 'dmy';
  return second > 12 ? 'mdy' : undefined;
}

function monthOf(name: string): number {
  return MONTHS.findIndex((month) => month.startsWith(name.toLowerCase())) + 1;
}

function iso(year: string, month: number, day: number, clock: string): string | undefined {
  const date = `${year}-${String(month).padStart(2, '0')}-${String(day).padStart(2, '0')}`;
  if (clock === '') return date;
  const parts = CLOCK.exec(clock);
  if (!parts) return undefined;
  const [, hours, minutes, seconds = '00', half, zone] = parts;
  if (half && +hours > 12) return undefined;
  const hour = half ? (+hours % 12) + (half.toLowerCase() === 'pm' ? 12 : 0) : +hours;
  return `${date}T${hour}:${minutes}:${seconds}${zone}`;
}
