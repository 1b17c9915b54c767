/** A record as a row of named cells, for the destinations that have columns. */

import { isRecord } from '../workflow/field-reader.js';

export type Cell = string | number | boolean | Date | null;
export type Row = Map<string, Cell>;

/** A feed that makes up the names of its fields must not widen a file for ever. */
export const MAX_COLUMNS = 1000;
/** Holds, as JSON, the cells that have no column because of that limit. */
export const MORE = '_more';

const TIME_NAME = /(?:^|[._])(?:time|timestamp|ts|start|end|since|until|at)$|[a-z](?:Time|Timestamp|At)$/;
const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$/;
/** From 1973 to 2100. A duration, such as `lostTime`, is far smaller. */
const [EARLIEST, LATEST] = [1e11, Date.UTC(2100, 0)];

/** Epoch milliseconds, if the value is a time in that form, or in ISO 8601 with a zone. */
export function timeOf(value: unknown): number | undefined {
  let time = value instanceof Date ? value.getTime() : value;
  if (typeof time === 'string' && ISO_TIME.test(time)) time = Date.parse(time);
  return typeof time === 'number' && time >= EARLIEST && time < LATEST ? Math.floor(time) : undefined;
}

/** The time that a record says it has. A window or a trip goes by its start. */
export function ownTimeOf(record: unknown): number | undefined {
  return isRecord(record) ? (timeOf(record.time) ?? timeOf(record.start)) : undefined;
}

/** A number is a time only under the name of one. Text stays as it was written. */
export function cellOf(name: string, value: unknown): Cell {
  if (typeof value === 'object' && value !== null) return JSON.stringify(value);
  const time = typeof value === 'number' ? timeOf(value) : undefined;
  return time !== undefined && TIME_NAME.test(name) ? new Date(time) : (value as Cell);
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
