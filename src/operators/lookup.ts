import { map, type OperatorFunction } from 'rxjs';
import { foldName, suggestOrList } from '../workflow/suggest.js';

/**
 * Pairs each record with its row of a fixed table, if it has one. The table is a list of rows, or a map by key.
 *
 * @example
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
  const rows = Array.isArray(table) ? indexRows(table, column, needs) : indexMap(table);
  return map((record) => {
    const wanted = key(record);
    return [record, wanted === undefined || wanted === null ? undefined : (rows.get(keyText(wanted)) as Row)];
  });
}

type Fields = Record<string, unknown>;

export interface LookupOptions<In> {
  /** The value to look for. It is compared as text, so 550 finds "550". */
  key(record: In): string | number | undefined | null;
  /** For a list of rows: the column that holds their keys. */
  column?: string;
  /** For a list of rows: other columns that must exist. Rows have them by these names, however the file spells them. */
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
  const headers = [...new Set(rows.flatMap((row) => Object.keys(row ?? {})))];
  const names = new Map([column, ...needs].map((name) => [headerFor(name, headers), name]));
  for (const [at, written] of rows.entries()) {
    const row = Object.fromEntries(
      Object.entries(written ?? {}).map(([name, cell]) => [names.get(name) ?? name, cell]),
    );
    const key = keyText(row[column] ?? '');
    if (key === '') throw new TypeError(`row ${at + 1} of the lookup table has no "${column}"`);
    if (index.has(key) && JSON.stringify(index.get(key)) !== JSON.stringify(row)) {
      throw new TypeError(`row ${at + 1} of the lookup table repeats the ${column} "${key}" with other values`);
    }
    index.set(key, row);
  }
  return index;
}

function headerFor(name: string, headers: string[]): string {
  const header = headers.includes(name) ? name : headers.find((other) => foldName(other) === foldName(name));
  if (header !== undefined) return header;
  throw new TypeError(`the lookup table has no column "${name}". ${suggestOrList(name, headers) ?? ''}`.trim());
}
