import { map, type OperatorFunction } from 'rxjs';
import { foldName, suggestOrList } from '../workflow/suggest.js';
import type { Table } from './service.js';

/**
 * Pairs each record with its row of a table, if it has one. The table is a live one, a list of rows, or a map by key.
 *
 * @example
 * fixes$.pipe(lookup(tables.vans, { key: (fix) => fix.vehicle }));
 * fixes$.pipe(lookup(params.drivers, { key: (fix) => fix.vehicle, column: 'vehicle' }));
 */
export function lookup<In, Row = Fields>(
  table: unknown,
  { key, column, needs = [] }: LookupOptions<In>,
): OperatorFunction<In, [record: In, row: Row | undefined]> {
  if (typeof table !== 'object' || table === null) {
    const found = JSON.stringify(table) ?? 'nothing';
    throw new TypeError(`lookup needs a list of rows or a map, not ${found}; for a file, write { $file: ./table.csv }`);
  }
  const fixed = isTable(table) ? undefined : Array.isArray(table) ? indexRows(table, column, needs) : indexMap(table);
  const rows = fixed ? (): Index => fixed : liveIndex(table as Table, column, needs);
  return map((record) => {
    const wanted = key(record);
    return [record, wanted === undefined || wanted === null ? undefined : (rows().get(keyText(wanted)) as Row)];
  });
}

type Fields = Record<string, unknown>;
type Index = ReadonlyMap<string, unknown>;

/** It does not read the rows, which a table has not yet while its pipeline is built. */
export function isTable(value: unknown): value is Table {
  return typeof value === 'object' && value !== null && 'rows' in value && typeof (value as Table).get === 'function';
}

export interface LookupOptions<In> {
  /** The value to look for. It is compared as text, so 550 finds "550". */
  key(record: In): string | number | undefined | null;
  /** The column to look in. A list of rows needs it; left out, a live table goes by its own key. */
  column?: string;
  /** For a list or a live table: other columns that must exist. Rows have them by these names, however the file spells them. */
  needs?: readonly string[];
}

function keyText(key: unknown): string {
  return String(key).trim();
}

function indexMap(table: object): Map<string, unknown> {
  return new Map((table instanceof Map ? [...table] : Object.entries(table)).map(([key, row]) => [keyText(key), row]));
}

function indexRows(rows: Fields[], column: string | undefined, needs: readonly string[]): Map<string, unknown> {
  if (column === undefined) throw new TypeError('lookup in a list of rows needs the "column" that holds their keys');
  const index = new Map<string, Fields>();
  if (rows.length === 0) return index;
  for (const [at, row] of renamed(rows, [column, ...needs]).entries()) {
    const key = keyText(row[column] ?? '');
    if (key === '') throw new TypeError(`row ${at + 1} of the lookup table has no "${column}"`);
    if (index.has(key) && JSON.stringify(index.get(key)) !== JSON.stringify(row)) {
      throw new TypeError(`row ${at + 1} of the lookup table repeats the ${column} "${key}" with other values`);
    }
    index.set(key, row);
  }
  return index;
}

/** Rows change under a running service, so one that has no key or repeats a key is no fault here: the last counts. */
function liveIndex(table: Table, column: string | undefined, needs: readonly string[]): () => Index {
  if (column === undefined && needs.length === 0) return () => table.rows;
  const build = (): Index => {
    if (table.size === 0) return table.rows;
    const rows = renamed([...table.values()], column === undefined ? needs : [column, ...needs]);
    const keys = column === undefined ? [...table.rows.keys()] : rows.map((row) => keyText(row[column] ?? ''));
    return new Map(rows.flatMap((row, at) => (keys[at] === '' ? [] : [[keys[at], Object.freeze(row)]])));
  };
  const built = new WeakMap<Index, Index | Error>();
  return () => {
    try {
      if (!built.has(table.rows)) built.set(table.rows, build());
    } catch (error) {
      built.set(table.rows, error as Error);
    }
    const index = built.get(table.rows) as Index | Error;
    if (index instanceof Error) throw index;
    return index;
  };
}

/** The rows, with these columns under these very names. */
function renamed(rows: Fields[], columns: readonly string[]): Fields[] {
  const headers = [...new Set(rows.flatMap((row) => Object.keys(row ?? {})))];
  const names = new Map(columns.map((name) => [headerFor(name, headers), name]));
  return rows.map((row) =>
    Object.fromEntries(Object.entries(row ?? {}).map(([name, cell]) => [names.get(name) ?? name, cell])),
  );
}

function headerFor(name: string, headers: string[]): string {
  const header = headers.includes(name) ? name : headers.find((other) => foldName(other) === foldName(name));
  if (header !== undefined) return header;
  throw new TypeError(`the lookup table has no column "${name}". ${suggestOrList(name, headers) ?? ''}`.trim());
}
