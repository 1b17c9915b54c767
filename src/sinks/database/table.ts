/** Puts records into the sink's table, within a transaction that the caller has begun. */

import { DatabaseError, quoteName, type Row } from '../../databases/database.js';
import { describeFields, isRecord } from '../../workflow/field-reader.js';
import { didYouMean } from '../../workflow/suggest.js';
import { columnFinder, type NewColumn, newColumns } from './columns.js';
import { type Column, DEFINITIONS, type Dialect, OWN_TABLE, type Table } from './dialect.js';
import { type Cells, lacksKey, Refusal, RowMaker, type Statement } from './rows.js';

const MOST_FIELDS_REPORTED = 20;
const RIGHTS = 'SELECT, INSERT, UPDATE';

export class TargetTable {
  readonly name: string;
  /** The warning for each field that has been left out, until it gets a column. */
  private readonly leftOut = new Map<string, string>();
  /** Those of them whose column another field had filled. Their warnings stay, or they would come and go. */
  private readonly rivals = new Set<string>();

  constructor(
    private readonly dialect: Dialect,
    private readonly key: string[],
  ) {
    this.name = dialect.qualified(dialect.table);
  }

  get warnings(): string[] {
    return [...this.leftOut.values()];
  }

  /** Gives the cause of each refusal, at the index of its record. */
  async write(values: unknown[]): Promise<(string | undefined)[]> {
    const table = await this.fitted(values.filter(isRecord));
    const maker = table && new RowMaker(table.columns, this.key);
    const refusals: (string | undefined)[] = [];
    const [rows, indexes]: [Cells[], number[]] = [[], []];
    for (const [index, value] of values.entries()) {
      const cells = isRecord(value) && maker ? maker.cellsOf(value) : this.unfit(value);
      refusals.push(cells instanceof Refusal ? cells.cause : undefined);
      if (cells instanceof Refusal) continue;
      rows.push(cells);
      indexes.push(index);
    }
    if (!maker) return refusals;

    // The database does not say which row it refuses, so the step halves after a refusal and doubles after a success.
    for (let at = 0, step = rows.length; at < rows.length; ) {
      const some = rows.slice(at, at + step);
      const cause = await this.tryRows(maker, some);
      step = cause === undefined ? step * 2 : Math.ceil(some.length / 2);
      if (cause !== undefined && some.length > 1) continue;
      refusals[indexes[at]] = cause;
      at += some.length;
    }
    this.report(maker, table.columns);
    return refusals;
  }

  isRowFault(error: unknown): error is DatabaseError {
    return error instanceof DatabaseError && this.dialect.faultOf(error) === 'row';
  }

  /** It is looked up for each batch, so that a column which somebody adds or alters counts at once. */
  private async fitted(records: Row[]): Promise<Table | undefined> {
    const { dialect } = this;
    const known = await dialect.describe(dialect.table);
    if (known && (!known.own || newColumns(records, known.columns).length === 0)) return known;
    await dialect.lock(DEFINITIONS);
    const table = await dialect.describe(dialect.table);
    if (table && !table.own) return table;
    const columns = newColumns(records, table?.columns ?? []);
    const sql = table ? this.additions(columns) : this.creation(columns);
    if (sql === '') return table;
    await dialect.run(sql).catch((error: DatabaseError) => {
      const advice = dialect.faultOf(error) === 'permission' ? ` Have an administrator run: ${sql}` : '';
      const grant = advice && !table ? ` ${dialect.grant?.(dialect.table, RIGHTS)}` : '';
      const work = table ? 'add columns to' : 'make';
      throw new DatabaseError(`Cannot ${work} the table ${this.name}: ${error.message}.${advice}${grant}`);
    });
    return dialect.describe(dialect.table);
  }

  private definition({ name, kind }: NewColumn): string {
    return `${quoteName(name)} ${this.dialect.types[kind]}`;
  }

  private additions(columns: NewColumn[]): string {
    return columns.map((column) => `ALTER TABLE ${this.name} ADD COLUMN ${this.definition(column)};`).join(' ');
  }

  /** Empty if no record could be a row. */
  private creation(columns: NewColumn[]): string {
    const keyAt = [...new Set(this.key.map(columnFinder(columns)))];
    if (columns.length === 0 || keyAt.includes(-1)) return '';
    const definitions = columns.map((column) => this.definition(column));
    if (keyAt.length > 0)
      definitions.push(`PRIMARY KEY (${keyAt.map((at) => quoteName(columns[at].name)).join(', ')})`);
    return this.dialect.creation(this.dialect.table, definitions, OWN_TABLE);
  }

  /** For a value that is no record, or from which no table could be made. */
  private unfit(value: unknown): Refusal {
    if (!isRecord(value)) return new Refusal(`A row is made from a record with fields, but ${describeFields(value)}`);
    const columnOf = columnFinder(newColumns([value], []));
    const key = this.key.find((field) => columnOf(field) < 0);
    return key === undefined ? new Refusal('No field of the record has a value') : lacksKey(key, value);
  }

  /** Writes all of the rows, or gives the cause and writes none. */
  private async tryRows(maker: RowMaker, rows: Cells[]): Promise<string | undefined> {
    const { dialect } = this;
    await dialect.run('SAVEPOINT attempt');
    try {
      for (const statement of maker.statementsOf(rows)) await this.insert(statement, maker.key);
    } catch (error) {
      if (!this.isRowFault(error)) throw this.explained(error, maker.key);
      // In SQLite a constraint or a trigger may have ended the whole transaction.
      await dialect.run('ROLLBACK TO attempt; RELEASE attempt').catch(() => Promise.reject(error));
      return error.message;
    }
    await dialect.run('RELEASE attempt');
    return undefined;
  }

  private insert({ columns, rows }: Statement, key: Column[]): Promise<void> {
    const changes = columns
      .filter((column) => !key.includes(column))
      .map(({ name }) => `${quoteName(name)} = excluded.${quoteName(name)}`);
    const action = changes.length > 0 ? `UPDATE SET ${changes}` : 'NOTHING';
    return this.dialect.insert(columns, rows, key.length > 0 ? `ON CONFLICT (${namesOf(key)}) DO ${action}` : '');
  }

  private explained(error: unknown, key: Column[]): unknown {
    if (!(error instanceof DatabaseError)) return error;
    const { dialect, name } = this;
    const fault = dialect.faultOf(error);
    if (fault === 'index') {
      const sql = `CREATE UNIQUE INDEX ${quoteName(`${dialect.table}_key`)} ON ${name} (${namesOf(key)});`;
      return new DatabaseError(`The table ${name} has no unique index on the sink's key. To make one, run: ${sql}`);
    }
    const isAboutTable = fault === 'permission' && error.message.endsWith(` table ${dialect.table}`);
    const advice = isAboutTable ? `. Have an administrator run: ${dialect.grant?.(dialect.table, RIGHTS)}` : '';
    return new DatabaseError(`Cannot write to the table ${name}: ${error.message}${advice}`);
  }

  private report(maker: RowMaker, columns: Column[]): void {
    const { leftOut } = this;
    for (const field of leftOut.keys()) if (maker.takes(field) && !this.rivals.has(field)) leftOut.delete(field);
    const names = columns.flatMap(({ name, generated }) => (generated ? [] : name));
    for (const field of maker.leftOut) {
      if (leftOut.has(field) || leftOut.size === MOST_FIELDS_REPORTED) continue;
      const warning = `No column of ${this.name} takes the field "${field}", so the rows are written without it.`;
      if (maker.takes(field)) this.rivals.add(field);
      const hint = this.rivals.has(field) ? 'Another field of the record fills its column.' : didYouMean(field, names);
      leftOut.set(field, hint ? `${warning} ${hint}` : warning);
    }
  }
}

function namesOf(columns: Column[]): string {
  return columns.map(({ name }) => quoteName(name)).join(', ');
}
