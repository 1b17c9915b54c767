/** DuckDB as the oracle. One text holds a query in both dialects, and `either` marks where they differ. */

import { DuckDBInstance } from '@duckdb/node-api';
import { afterAll } from 'vitest';

export const either = (ours: string, duck: string) => `«${ours}¦${duck}»`;

function inDialect(text: string, side: '$1' | '$2'): string {
  const inner = text.replace(/«([^«»¦]*)¦([^«»¦]*)»/g, side);
  return inner === text ? text : inDialect(inner, side);
}

export const ours = (text: string) => inDialect(text, '$1');

const MACROS = `
  SET TimeZone = 'UTC';
  CREATE MACRO ts(ms) AS make_timestamp(ms::BIGINT * 1000);
  CREATE MACRO to_wall(zone, ms) AS epoch_ms(timezone(zone, ts(ms)::TIMESTAMPTZ));
  CREATE MACRO from_wall(zone, ms) AS epoch_ms(timezone(zone, ts(ms)));
  CREATE MACRO metres(a, b, c, d) AS 2 * 6371008.8 * asin(sqrt(
    sin(radians(c - a) / 2) ^ 2 + cos(radians(a)) * cos(radians(c)) * sin(radians(d - b) / 2) ^ 2));`;

/** One database for a whole test file. */
export async function openOracle() {
  const instance = await DuckDBInstance.create(':memory:', { threads: '1', autoinstall_known_extensions: 'false' });
  const connection = await instance.connect();
  await connection.run(MACROS);
  afterAll(() => {
    connection.closeSync();
    instance.closeSync();
  });
  return {
    run: (text: string) => connection.run(text),
    /** `types` gives DuckDB's type for each field. */
    load: (name: string, types: object, rows: object[]) =>
      connection.run(
        `CREATE OR REPLACE TABLE ${name} AS SELECT r.* FROM (SELECT unnest(from_json($1, '${JSON.stringify([types])}')) AS r)`,
        [JSON.stringify(rows)],
      ),
    async rows(text: string) {
      const rows = (await connection.runAndReadAll(inDialect(text, '$2'))).getRowObjectsJS();
      return JSON.parse(JSON.stringify(rows, (_, value) => (typeof value === 'bigint' ? Number(value) : value)));
    },
  };
}

export type Oracle = Awaited<ReturnType<typeof openOracle>>;

function isNear(a, b): boolean {
  if (typeof a === 'number' && typeof b === 'number') {
    // Times are large whole numbers, and must be exact.
    return Number.isInteger(a) && Number.isInteger(b) ? a === b : Math.abs(a - b) <= 1e-6 + 1e-9 * Math.abs(b);
  }
  if (!a || !b || typeof a !== 'object' || typeof b !== 'object') return (a ?? null) === (b ?? null);
  return Object.keys({ ...a, ...b }).every((name) => isNear(a[name], b[name]));
}

/** How two lists of rows differ, if they do. `by` names the columns that put both in one order. */
export function difference(actual: object[], expected: object[], by: string[]): string | undefined {
  const sorted = (rows: object[]) =>
    rows
      .map((row) => ({ row, key: JSON.stringify(by.map((name) => row[name] ?? null)) }))
      .sort((a, b) => (a.key < b.key ? -1 : Number(a.key > b.key)))
      .map(({ row }) => row);
  const [got, wanted] = [sorted(actual), sorted(expected)];
  const at = (got.length > wanted.length ? got : wanted).findIndex((_, place) => !isNear(got[place], wanted[place]));
  if (at < 0) return undefined;
  const names = Object.keys({ ...got[at], ...wanted[at] }).filter(
    (name) => by.includes(name) || !isNear(got[at]?.[name], wanted[at]?.[name]),
  );
  const shown = (row) => JSON.stringify(row && Object.fromEntries(names.map((name) => [name, row[name]])));
  return `${got.length} rows for ${wanted.length}; got ${shown(got[at])}, not ${shown(wanted[at])}`;
}

interface Grid {
  size: number;
  hop?: number;
  zone?: string;
}

export const interval = (ms: number) => either(`INTERVAL '${ms} milliseconds'`, `${ms}`);

/** TUMBLE or HOP. For DuckDB, each row is tried against the windows near it. */
export function windows(input: string, time: string, { size, hop = size, zone }: Grid, columns = '*'): string {
  const lengths = [...(hop === size ? [] : [hop]), size].map(interval);
  const written = `${hop === size ? 'TUMBLE' : 'HOP'}(${input}, ${time}, ${lengths.join(', ')}${zone ? `, '${zone}'` : ''})`;
  const wall = zone ? `to_wall('${zone}', ${time})` : time;
  const start = `(${wall} // ${hop} - back) * ${hop}`;
  const bounds = [start, `${start} + ${size}`].map((bound) => {
    if (!zone) return bound;
    // Each hour that the clocks repeat has its own windows.
    return hop <= 3_600_000 ? `${bound} - ${wall} + ${time}` : `from_wall('${zone}', ${bound})`;
  });
  return either(
    written,
    `(SELECT ${columns}, w0 AS window_start, w1 AS window_end FROM (
       SELECT *, ${bounds[0]} AS w0, ${bounds[1]} AS w1 FROM ${input}, range(-1, ${Math.ceil(size / hop) + 1}) steps(back)
     ) WHERE w0 <= ${time} AND ${time} < w1)`,
  );
}

/** SESSION. DuckDB must be told the groups and the filter, which come before the sessions. */
export function sessions(input: string, time: string, gap: number, keys: string[], where = 'true'): string {
  const by = [...keys, 'true'].join(', ');
  return either(
    `SESSION(${input}, ${time}, ${interval(gap)})`,
    `(SELECT *, min(${time}) OVER s AS window_start, max(${time}) OVER s + ${gap} AS window_end FROM (
       SELECT *, sum(opens::INT) OVER (PARTITION BY ${by} ORDER BY ${time}) AS run FROM (
         SELECT *, coalesce(${time} - lag(${time}) OVER (PARTITION BY ${by} ORDER BY ${time}) >= ${gap}, true) AS opens
         FROM ${input} r WHERE ${where}) r) r WINDOW s AS (PARTITION BY ${by}, run))`,
  );
}
