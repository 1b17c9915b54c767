/** The tables whose rows a query of PostgreSQL or SQLite gives. */

import { defineTable, type TableReader } from '../connector/define.js';
import type { DatabaseReader } from '../databases/database.js';
import { openPostgres } from '../databases/postgres.js';
import { databaseTimeout, postgresUrl, sqlitePath } from '../databases/settings.js';
import { openSqlite } from '../databases/sqlite.js';
import { tableKeys } from '../workflow/schema/nodes.js';
import { mapping, text } from '../workflow/schema/values.js';

const queryKeys = { query: text('a query such as "select id, plate from vans"'), timeout: databaseTimeout };
const QUERY_DOCS = { query: 'One SELECT that gives all rows.', timeout: 'How long the query may take.' };

function readerOf(database: DatabaseReader, query: string): TableReader {
  return { read: () => database.read(query), close: () => database.close() };
}

export const postgresTable = defineTable({
  description: 'Runs a query in PostgreSQL at intervals.',
  settings: mapping({ ...tableKeys('postgres', '30s'), url: postgresUrl, ...queryKeys }),
  docs: { url: 'The server and the database, as psql takes them.', ...QUERY_DOCS },
  open: async ({ url, query, timeout }, { signal }) =>
    readerOf(await openPostgres(url, { timeoutMs: timeout, signal }), query),
});

export const sqliteTable = defineTable({
  description: 'Runs a query in an SQLite file at intervals.',
  settings: mapping({ ...tableKeys('sqlite', '30s'), path: sqlitePath, ...queryKeys }),
  docs: { path: "The database file, from the workflow's folder. A sink may write to it too.", ...QUERY_DOCS },
  paths: { path: 'any' },
  open: async ({ path, query, timeout }, { signal }) =>
    readerOf(await openSqlite(path, { timeoutMs: timeout, signal }), query),
});
