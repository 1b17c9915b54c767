/** Prints a query's rows as they come: as a table on a terminal, and otherwise as NDJSON. */

import { printable } from '../../base/redaction.js';
import { isRecord } from '../../workflow/field-reader.js';
import { shortened, timeText } from '../output.js';

const LONGEST_CELL = 80;
const DIGITS = 9;
const TIME_COLUMN = /^(window_start|window_end|time)$/;
/** A smaller number in such a column is a duration, or a time in seconds. */
const EARLIEST_TIME = 1e11;

export const showsTable = ({ json }: { json?: boolean }): boolean => !json && process.stdout.isTTY === true;

/** Records have no schema, so later rows may widen a column or add one. The header is then given again. */
export class RowTable {
  private readonly columns = new Map<string, { width: number; numeric: boolean }>();
  private header = '';

  linesOf(values: unknown[]): string[] {
    if (values.length === 0) return [];
    const rows = values.map((value) => this.cellsOf(isRecord(value) ? value : { value }));
    const header = this.lineOf((name) => printable(name));
    const rule = this.lineOf((_name, width) => '-'.repeat(width));
    const heading = this.header === header + rule ? [] : [...(this.header ? [''] : []), header, rule];
    this.header = header + rule;
    return heading.concat(rows.map((cells) => this.lineOf((name) => cells.get(name) ?? '')));
  }

  private cellsOf(row: Record<string, unknown>): Map<string, string> {
    const cells = new Map<string, string>();
    for (const [name, value] of Object.entries(row)) {
      const isTime = typeof value === 'number' && value >= EARLIEST_TIME && TIME_COLUMN.test(name);
      const text = isTime ? timeText(value) : textOf(value);
      const { width = printable(name).length, numeric = false } = this.columns.get(name) ?? {};
      this.columns.set(name, {
        width: Math.max(width, text.length),
        numeric: numeric || (typeof value === 'number' && !isTime),
      });
      cells.set(name, text);
    }
    return cells;
  }

  private lineOf(cell: (name: string, width: number) => string): string {
    return [...this.columns]
      .map(([name, { width, numeric }]) => cell(name, width)[numeric ? 'padStart' : 'padEnd'](width))
      .join('  ')
      .trimEnd();
  }
}

function textOf(value: unknown): string {
  if (typeof value === 'number') return String(Math.abs(value) < 1e6 ? Number(value.toPrecision(DIGITS)) : value);
  return value === null ? 'NULL' : shortened(typeof value === 'string' ? value : JSON.stringify(value), LONGEST_CELL);
}
