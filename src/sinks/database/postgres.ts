/** The PostgreSQL sink, and its dialect. */

import { createHash } from 'node:crypto';
import { defineSink } from '../../connector/define.js';
import { DatabaseError, kindOfDeclared, quoteName } from '../../databases/database.js';
import { openPostgres, type Postgres } from '../../databases/postgres.js';
import { postgresUrl } from '../../databases/settings.js';
import { sinkKeys } from '../../workflow/schema/nodes.js';
import { mapping, text } from '../../workflow/schema/values.js';
import { LONGEST_NAME } from './columns.js';
import { type Column, type Dialect, type Fault, OWN_TABLE, type Table } from './dialect.js';
import { tableDocs, tableKeys, tableNameProblem } from './settings.js';
import { DatabaseWriter } from './writer.js';

const TABLE_NAME = /^(?:("[^"]+"|[^."][^.]*)\.)?("[^"]+"|[^."][^.]*)$/;
/** Cardinality, data, constraints, a view's check option, limits on size and depth, and what a trigger raises. */
const ROW_FAULTS = /^(21|22|23|44|5400[01]|P0)/;
const FAULTS: Record<string, Fault> = { '42P10': 'index', '42501': 'permission' };

const table = text('the name of a table, such as trips or fleet.trips', (written) => {
  const [schema = '', name] = partsOf(written);
  if (name === undefined) return 'it must be TABLE or SCHEMA.TABLE';
  const isTooLong = [schema, name].some((part) => Buffer.byteLength(part) > LONGEST_NAME);
  if (isTooLong) return `PostgreSQL cuts a name off after ${LONGEST_NAME} bytes`;
  return tableNameProblem(schema) ?? tableNameProblem(name);
});

export const postgresSink = defineSink({
  description: 'Writes each record as a row of a PostgreSQL table, exactly once.',
  settings: mapping({ ...sinkKeys('postgres'), url: postgresUrl, table, ...tableKeys }),
  docs: { url: 'The server and the database, as psql takes them.', ...tableDocs },
  open: (settings, context) =>
    new DatabaseWriter(settings, context, async () => {
      const connection = await openPostgres(settings.url, { timeoutMs: settings.timeout, signal: context.signal });
      return new PostgresDialect(connection, await locate(connection, settings.table));
    }),
});

function partsOf(written: string): (string | undefined)[] {
  return (TABLE_NAME.exec(written) ?? []).slice(1).map((part) => part?.replace(/^"(.*)"$/, '$1'));
}

interface Location {
  schema: string;
  name: string;
  user: string;
}

/** A name with capitals also finds what was made with it unquoted, and so in lower case. */
async function locate(connection: Postgres, written: string): Promise<Location> {
  const [schema, name] = partsOf(written);
  const [found] = await connection.query<Location>(
    `SELECT n.nspname AS schema, coalesce(c.relname, $2::text) AS name, current_user AS user
     FROM pg_namespace n
     LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname IN ($2::text, lower($2::text))
       AND c.relkind IN ('r', 'p', 'v', 'f')
     WHERE n.nspname IN ($1::text, lower($1::text)) OR $1::text IS NULL AND n.nspname = ANY (current_schemas(false))
     ORDER BY c.oid IS NULL, array_position(current_schemas(false), n.nspname),
       n.nspname <> $1::text, c.relname <> $2::text
     LIMIT 1`,
    [schema, name],
  );
  if (found) return found;
  if (schema === undefined)
    throw new DatabaseError('This user has no schema to write in. Write table as SCHEMA.TABLE.');
  throw new DatabaseError(
    `The database has no schema "${schema}". To make it, run: CREATE SCHEMA ${quoteName(schema)};`,
  );
}

class PostgresDialect implements Dialect {
  readonly table: string;
  readonly types = { time: 'timestamptz', json: 'jsonb', boolean: 'boolean', text: 'text', number: 'double precision' };

  constructor(
    private readonly connection: Postgres,
    private readonly location: Location,
  ) {
    this.table = location.name;
  }

  qualified(name: string): string {
    return `${quoteName(this.location.schema)}.${quoteName(name)}`;
  }

  /** A deferred constraint would fail the commit, which cannot say which row was at fault. */
  async begin(): Promise<void> {
    await this.connection.begin('READ WRITE');
    await this.run(`SET CONSTRAINTS ALL IMMEDIATE;
      SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`);
  }

  lock(name: string): Promise<void> {
    const key = createHash('sha256').update(`contraflow ${name}`).digest().readBigInt64BE();
    return this.run('SELECT pg_advisory_xact_lock($1)', [String(key)]);
  }

  async describe(name: string): Promise<Table | undefined> {
    const found = await this.connection.query<Omit<Column, 'kind'> & { base: string; comment: string | null }>(
      `SELECT a.attname AS name, format_type(a.atttypid, a.atttypmod) AS type,
         format_type(coalesce(nullif(t.typbasetype, 0), t.oid), NULL) AS base,
         a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL OR c.relkind = 'v' AS "hasDefault",
         a.attgenerated <> '' OR a.attidentity = 'a' AS generated,
         (SELECT description FROM pg_description
           WHERE objoid = c.oid AND classoid = c.tableoid AND objsubid = 0) AS comment
       FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
       WHERE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1) AND c.relname = $2
         AND a.attnum > 0 AND NOT a.attisdropped
       ORDER BY a.attnum`,
      [this.location.schema, name],
    );
    if (found.length === 0) return undefined;
    const columns = found.map(({ base, comment, ...column }) => ({ ...column, kind: kindOfDeclared(base) }));
    return { columns, own: found[0].comment === OWN_TABLE };
  }

  creation(name: string, definitions: string[], comment: string): string {
    const made = this.qualified(name);
    return `CREATE TABLE ${made} (${definitions.join(', ')}); COMMENT ON TABLE ${made} IS '${comment}';`;
  }

  grant(name: string, rights: string): string {
    const user = quoteName(this.location.user);
    const usage = `GRANT USAGE ON SCHEMA ${quoteName(this.location.schema)} TO ${user};`;
    return `${usage} GRANT ${rights} ON ${this.qualified(name)} TO ${user};`;
  }

  async run(sql: string, values?: unknown[]): Promise<void> {
    await this.connection.query(sql, values);
  }

  select<Result>(query: string, values: unknown[]): Promise<Result[]> {
    return this.connection.query(query, values);
  }

  /** The rows go as one JSON value, from which the server reads each column's own type. A cast would cut long text. */
  async insert(columns: Column[], rows: unknown[][], onConflict: string): Promise<void> {
    const aliases = columns.map((_, at) => `c${at}`);
    const objects = rows.map((row) => {
      const object: Record<string, unknown> = {};
      for (let at = 0; at < aliases.length; at++) object[aliases[at]] = row[at];
      return object;
    });
    const names = columns.map(({ name }) => quoteName(name));
    const typed = columns.map(({ type }, at) => `${aliases[at]} ${type}`);
    const sql = `INSERT INTO ${this.qualified(this.table)} (${names})
      SELECT * FROM json_to_recordset($1) AS given (${typed}) ${onConflict}`;
    await this.run(sql, [JSON.stringify(objects)]).catch((error: DatabaseError) => {
      throw rows.length === 1 && error.code.startsWith('22') ? withColumn(error, columns, rows[0]) : error;
    });
  }

  faultOf({ code }: DatabaseError): Fault | undefined {
    return ROW_FAULTS.test(code) ? 'row' : FAULTS[code];
  }

  close(): Promise<void> {
    return this.connection.close();
  }
}

/** The server names the value or the type that it could not read, but not the column. */
function withColumn(error: DatabaseError, columns: Column[], row: unknown[]): DatabaseError {
  const { message, code } = error;
  const holding = (part: (at: number) => string | false): Column[] =>
    columns.filter((_, at) => row[at] !== undefined && message.includes(part(at) || '\0'));
  const asJson = row.map((value) => JSON.stringify(value));
  const suspects = [
    holding((at) => columns[at].kind !== 'text' && `"${typeof row[at] === 'string' ? row[at] : asJson[at]}"`),
    holding((at) => asJson[at].includes('\\u0000') && '\\u0000'),
    holding((at) => `type ${columns[at].type}`),
  ].find((found) => found.length > 0);
  if (!suspects) return error;
  return new DatabaseError(`column ${suspects.map(({ name }) => `"${name}"`).join(' or ')}: ${message}`, code);
}
