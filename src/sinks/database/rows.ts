/** Turns records into the rows of a table, and rows into as few statements as keep their order. */

import { DatabaseError, type Row } from '../../databases/database.js';
import { NO_TIMESTAMP, timestampReader } from '../../formats/time/timestamp.js';
import { describeFields, isRecord } from '../../workflow/field-reader.js';
import { suggestOrList } from '../../workflow/suggest.js';
import { columnFinder } from './columns.js';
import type { Column } from './dialect.js';

const readTime = timestampReader();

/** A value for each column of the table, or `undefined` where the record has no such field. */
export type Cells = unknown[];

/** Why a record is not in the table. */
export class Refusal {
  constructor(readonly cause: string) {}
}

export interface Statement {
  columns: Column[];
  rows: unknown[][];
}

export class RowMaker {
  /** The fields that had a value and no column to take it. */
  readonly leftOut = new Set<string>();
  readonly key: Column[];
  private readonly keyAt: number[];
  private readonly columnOf: (field: string) => number;

  constructor(
    private readonly columns: Column[],
    keyFields: string[],
  ) {
    this.columnOf = columnFinder(columns);
    const missing = keyFields.find((field) => columns[this.columnOf(field)]?.generated !== false);
    if (missing !== undefined) {
      const names = columns.flatMap(({ name, generated }) => (generated ? [] : name));
      throw new DatabaseError(`No column takes the key "${missing}". ${suggestOrList(missing, names) ?? ''}`);
    }
    this.keyAt = [...new Set(keyFields.map(this.columnOf))];
    this.key = this.keyAt.map((at) => columns[at]);
  }

  /** Whether the field, or the object that it lies in, has a column that takes values. */
  takes(field: string): boolean {
    const paths = [field.replaceAll('.', '_'), field, field.split('.')[0]];
    return paths.some((path) => this.columns[this.columnOf(path)]?.generated === false);
  }

  cellsOf(record: Row): Cells | Refusal {
    const cells: Cells = [];
    const refusal = this.fill(cells, record, '');
    if (refusal) return refusal;
    const keyless = this.keyAt.find((at) => cells[at] === undefined || cells[at] === null);
    if (keyless !== undefined) {
      const { name } = this.columns[keyless];
      return cells[keyless] === null ? new Refusal(`The key "${name}" has no value`) : lacksKey(name, record);
    }
    if (cells.length > 0) return cells;
    return new Refusal(`No field of the record has a column; ${describeFields(record)}`);
  }

  /**
   * A missing field keeps its column's default, or on an update its value, so rows share a statement only if they lack
   * the same such fields. One statement cannot update a row twice. With a key, only the rows of one key keep their order.
   */
  statementsOf(rows: Cells[]): Statement[] {
    const { columns, keyAt } = this;
    const telling = [...columns.keys()].filter((at) => keyAt.length > 0 || columns[at].hasDefault);
    const groups: Cells[][] = [];
    const [lastOfShape, lastOfKey] = [new Map<string, number>(), new Map<string, number>()];
    for (const cells of rows) {
      let shape = '';
      for (const at of telling) if (cells[at] === undefined) shape += `${at},`;
      const key = keyAt.length > 0 ? keyAt.map((at) => cells[at]).join('\0') : undefined;
      const earliest = key === undefined ? Math.max(0, groups.length - 1) : (lastOfKey.get(key) ?? -1) + 1;
      let group = lastOfShape.get(shape) ?? -1;
      if (group < earliest) group = groups.push([]) - 1;
      groups[group].push(cells);
      lastOfShape.set(shape, group);
      if (key !== undefined) lastOfKey.set(key, group);
    }
    return groups.map((group) => {
      const given = [...columns.keys()].filter((at) => group.some((cells) => cells[at] !== undefined));
      const whole = given.length === columns.length;
      return {
        columns: given.map((at) => columns[at]),
        rows: whole ? group : group.map((cells) => given.map((at) => cells[at])),
      };
    });
  }

  /** An object with no column of its own is opened, so that `from.lat` finds `from_lat`. */
  private fill(cells: Cells, fields: Row, prefix: string): Refusal | undefined {
    for (const name in fields) {
      const [field, value] = [prefix + name, fields[name]];
      const at = this.columnOf(prefix === '' ? field : field.replaceAll('.', '_'));
      const column: Column | undefined = this.columns[at];
      if (!column && isRecord(value)) {
        const refusal = this.fill(cells, value, `${field}.`);
        if (refusal) return refusal;
      } else if (!column || column.generated || (cells[at] !== undefined && cells[at] !== null)) {
        if (value !== null && value !== '') this.leftOut.add(field);
      } else {
        const cell = cellOf(value, column);
        if (cell instanceof Refusal) return cell;
        cells[at] = cell;
      }
    }
    return undefined;
  }
}

export function lacksKey(key: string, record: Row): Refusal {
  return new Refusal(`The record lacks the key "${key}"; ${describeFields(record)}`);
}

function cellOf(value: unknown, { name, kind, type }: Column): unknown {
  if (value === null || kind === 'text' || kind === 'json' || kind === 'other') return value;
  if (value === '') return null;
  if (kind === 'time' || kind === 'date') {
    const time = readTime(value);
    if (time === undefined) return new Refusal(`column "${name}": ${JSON.stringify(value)} ${NO_TIMESTAMP}`);
    return new Date(time).toISOString().slice(0, kind === 'date' ? 10 : undefined);
  }
  // Such an integer travels as text so that it stays exact, and the database would round it without a word.
  const isRounded = typeof value === 'string' && /^-?\d{16,}$/.test(value) && /^(double|real|float)/i.test(type);
  return isRounded ? new Refusal(`column "${name}": ${value} has more digits than the type ${type} holds`) : value;
}
