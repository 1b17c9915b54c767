/** The SQLite sink, and its dialect. */

import { defineSink } from '../../connector/define.js';
import { type DatabaseError, kindOfDeclared, quoteName } from '../../databases/database.js';
import { sqlitePath } from '../../databases/settings.js';
import { isAboutValues, openSqlite, type Sqlite } from '../../databases/sqlite.js';
import { sinkKeys } from '../../workflow/schema/nodes.js';
import { mapping, text } from '../../workflow/schema/values.js';
import { type Column, type Dialect, type Fault, OWN_TABLE, type Table } from './dialect.js';
import { tableDocs, tableKeys, tableNameProblem } from './settings.js';
import { DatabaseWriter } from './writer.js';

const table = text('the name of a table', (name) =>
  /^sqlite_/i.test(name) ? 'SQLite keeps names that begin with sqlite_ for itself' : tableNameProblem(name),
);

export const sqliteSink = defineSink({
  description: 'Writes each record as a row of a table in an SQLite file, exactly once.',
  settings: mapping({ ...sinkKeys('sqlite'), path: sqlitePath, table, ...tableKeys }),
  docs: { path: "The database file, from the workflow's folder. It is made if it is missing.", ...tableDocs },
  // Not 'output', since several sinks and tables may share the file.
  paths: { path: 'any' },
  open: (settings, context) =>
    new DatabaseWriter(settings, context, async () => {
      const options = { writable: true, timeoutMs: settings.timeout, signal: context.signal };
      const connection = await openSqlite(settings.path, options);
      const [found] = await connection.read<{ name: string }>(
        'SELECT name FROM sqlite_schema WHERE name = $1 COLLATE NOCASE',
        [settings.table],
      );
      return new SqliteDialect(connection, found?.name ?? settings.table);
    }),
});

interface ColumnInfo {
  name: string;
  type: string;
  dflt_value: string | null;
  hidden: number;
  own: number;
}

class SqliteDialect implements Dialect {
  readonly types = { time: 'TIMESTAMP', json: 'JSON', boolean: 'BOOLEAN', text: 'TEXT', number: 'NUMERIC' };
  readonly qualified = quoteName;

  constructor(
    private readonly connection: Sqlite,
    readonly table: string,
  ) {}

  /** It locks the whole file, so no other lock is needed. */
  begin(): Promise<void> {
    return this.run('BEGIN IMMEDIATE');
  }

  async lock(): Promise<void> {}

  async describe(name: string): Promise<Table | undefined> {
    const found = await this.connection.read<ColumnInfo>(
      `SELECT c.name, c.type, c.dflt_value, c.hidden, instr(t.sql, $1) AS own
       FROM sqlite_schema t, pragma_table_xinfo(t.name) c WHERE t.name = $2 COLLATE NOCASE ORDER BY c.cid`,
      [OWN_TABLE, name],
    );
    if (found.length === 0) return undefined;
    const columns = found.map(({ name, type, dflt_value, hidden }) => ({
      name,
      type,
      kind: kindOfDeclared(type),
      hasDefault: dflt_value !== null,
      generated: hidden > 0,
    }));
    return { columns, own: found[0].own > 0 };
  }

  creation(name: string, definitions: string[], comment: string): string {
    return `CREATE TABLE ${quoteName(name)} (/* ${comment} */ ${definitions.join(', ')});`;
  }

  run(sql: string, values?: unknown[]): Promise<void> {
    return values ? this.connection.runEach(sql, [values]) : this.connection.exec(sql);
  }

  select<Result>(query: string, values: unknown[]): Promise<Result[]> {
    return this.connection.read(query, values);
  }

  insert(columns: Column[], rows: unknown[][], onConflict: string): Promise<void> {
    const [names, places] = [columns.map(({ name }) => quoteName(name)), columns.map(() => '?')];
    return this.connection.runEach(
      `INSERT INTO ${quoteName(this.table)} (${names}) VALUES (${places}) ${onConflict}`,
      rows.map((row) => row.map((value, at) => stored(value, columns[at]))),
    );
  }

  faultOf({ code, message }: DatabaseError): Fault | undefined {
    // A generated column or a check that reads JSON fails with the general code.
    if (isAboutValues(code) || /: (malformed JSON|integer overflow)$/.test(message)) return 'row';
    return message.includes('ON CONFLICT clause does not match') ? 'index' : undefined;
  }

  close(): Promise<void> {
    return this.connection.close();
  }
}

/** Left to itself, SQLite would write a number as text with only 15 digits, and `true` as 1. */
function stored(value: unknown, { kind }: Column): unknown {
  if (value === undefined || value === null) return null;
  return kind === 'json' || (kind === 'text' && typeof value !== 'string') ? JSON.stringify(value) : value;
}
