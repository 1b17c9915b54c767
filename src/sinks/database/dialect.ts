/** All that differs between the databases that a sink writes to. */

import type { ColumnKind, DatabaseError } from '../../databases/database.js';

/** A table that the sink made carries this comment, and only such a table is given further columns. */
export const OWN_TABLE = 'Made by Contraflow, which adds a column for each new field.';

/** The lock under which tables are made and altered. */
export const DEFINITIONS = 'definitions';

export type MadeKind = Exclude<ColumnKind, 'date' | 'other'>;

export interface Column {
  name: string;
  /** As the database writes it. */
  type: string;
  kind: ColumnKind;
  hasDefault: boolean;
  /** The database computes it, and takes no value for it. */
  generated: boolean;
}

export interface Table {
  columns: Column[];
  /** It has the comment `OWN_TABLE`. */
  own: boolean;
}

/** `row`: the values are at fault. `index`: no unique index fits the key. */
export type Fault = 'row' | 'index' | 'permission';

/** One connection. The names of tables that it takes are unquoted, and in the schema of the sink's table. */
export interface Dialect {
  /** The sink's table, as the database spells it. */
  table: string;
  types: Record<MadeKind, string>;
  /** The table's name in SQL. */
  qualified(table: string): string;
  /** Begins a transaction whose commit is durable. */
  begin(): Promise<void>;
  /** Keeps other sinks from taking the lock of this name until the transaction ends. */
  lock(name: string): Promise<void>;
  describe(table: string): Promise<Table | undefined>;
  /** The SQL that makes a table with a comment. */
  creation(table: string, definitions: string[], comment: string): string;
  /** The SQL that gives this user rights to a table, where there is such a thing. */
  grant?(table: string, rights: string): string;
  /** Values are $1, $2 and so on, first used in that order. With none, `sql` may be several statements. */
  run(sql: string, values?: unknown[]): Promise<void>;
  select<Result>(query: string, values: unknown[]): Promise<Result[]>;
  /** Each row has a value for each of the columns. `onConflict` ends the statement. */
  insert(columns: Column[], rows: unknown[][], onConflict: string): Promise<void>;
  faultOf(error: DatabaseError): Fault | undefined;
  close(): Promise<void>;
}
