/** A record as a row of named cells, for the destinations that have columns. */

import { isRecord } from '../workflow/field-reader.js';
import { timestampReader } from './time/timestamp.js';

export type Cell = string | number | boolean | Date | null;
export type Row = Map<string, Cell>;

/** A feed that makes up the names of its fields must not widen a file for ever. */
export const MAX_COLUMNS = 1000;
/** Holds, as JSON, the cells that have no column because of that limit. */
export const MORE = '_more';

/** These two match a name in snake case. */
const TIME_NAME =
  /(^|_)(t|ts|tst|time|timestamp|datetime|date|epoch|at|start|end|since|until|seen|heard|eta|etd|arrival|departure|deadline|expiry|expires|created|updated|received|recorded|sent|started|ended|arrived|departed)(_(ms|s|utc))?$|^(time|timestamp|ts)_/;
/** An `engineTime` in milliseconds, or an `odometerStart` in metres, can grow to the size of epoch seconds. */
const MAY_BE_AMOUNT = /_(time|start|end|ms)$|^time_/;
const ZONED_TIME = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)$/;
/** From 1973 to 2100. A duration, such as `lostTime`, is far smaller. */
const [EARLIEST, LATEST] = [1e11, Date.UTC(2100, 0)];
/** In 2001. */
const EARLIEST_SECONDS = 1e9;

const readTime = timestampReader();

/** Epoch milliseconds, if the value is a time in that form, or in ISO 8601 with a zone. */
export function timeOf(value: unknown): number | undefined {
  const isDate = value instanceof Date || (typeof value === 'string' && ZONED_TIME.test(value));
  const time = isDate ? readTime(value) : value;
  return typeof time === 'number' && time >= EARLIEST && time < LATEST ? Math.floor(time) : undefined;
}

/** The one rule by which sinks tell that a field is a time. A number must have both the size and the name of one. */
export function timeIn(field: string, value: unknown): number | undefined {
  if (typeof value !== 'number') return timeOf(value);
  const isSeconds = value >= EARLIEST_SECONDS && value < EARLIEST;
  const time = timeOf(isSeconds ? Math.round(value * 1000) : value);
  if (time === undefined) return undefined;
  const name = field.replace(/(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\s.-]+/g, '_').toLowerCase();
  return TIME_NAME.test(name) && !(isSeconds && MAY_BE_AMOUNT.test(name)) ? time : undefined;
}

/** The time that a record says it has. A window or a trip goes by its start. */
export function ownTimeOf(record: unknown): number | undefined {
  return isRecord(record) ? (timeIn('time', record.time) ?? timeIn('start', record.start)) : undefined;
}

/** Text stays as it was written, even if it is a time. */
export function cellOf(name: string, value: unknown): Cell {
  if (typeof value === 'object' && value !== null) return JSON.stringify(value);
  const time = typeof value === 'number' ? timeIn(name, value) : undefined;
  return time === undefined ? (value as Cell) : new Date(time);
}

/** Nested fields get dotted names, and a list is JSON text. What has no fields is the one cell `value`. */
export function rowOf(record: unknown): Row {
  const row: Row = new Map();
  const add = (path: string, value: unknown): void => {
    if (hasFields(value)) {
      for (const key of Object.keys(value)) add(`${path}.${key}`, value[key]);
      return;
    }
    let name = path;
    while (name === '' || name === MORE || row.has(name)) name += '_';
    row.set(name, cellOf(name, value));
  };
  if (hasFields(record)) for (const key of Object.keys(record)) add(key, record[key]);
  else add('value', record);
  return row;
}

function hasFields(value: unknown): value is Record<string, unknown> {
  return isRecord(value) && Object.keys(value).length > 0;
}

export function textOf(cell: Cell): string {
  return cell instanceof Date ? cell.toISOString() : String(cell ?? '');
}

/** The row with the cells that do not `fit` gathered under `MORE`. */
export function withOverflow(row: Row, fits: (name: string) => boolean): Row {
  const unfit = [...row.keys()].filter((name) => !fits(name));
  if (unfit.length === 0) return row;
  const kept = new Map(row).set(MORE, JSON.stringify(Object.fromEntries(unfit.map((name) => [name, row.get(name)]))));
  for (const name of unfit) kept.delete(name);
  return kept;
}
