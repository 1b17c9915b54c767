/** Tells title rows, the header and data apart among a CSV file's first rows. */
import { isNumeral } from './csv-numbers.js';

export interface TableStart {
  /** The index of the table's first row. Those before it are titles. */
  index: number;
  isHeader: boolean;
  /** Why that row could as well be data as a header. */
  doubt?: string;
}

const TIME_OR_BOOLEAN = /^(?:\d{1,4}[-/.:]\d{1,2}[-/.:]\d{1,4}(?:[T ]\d.*)?|true|false)$/i;

const isValue = (cell: string): boolean => isNumeral(cell) || TIME_OR_BOOLEAN.test(cell);
const filled = (row: string[]): number => row.filter(Boolean).length;

/** `header` is the user's setting. There is at least one row, and none is empty. */
export function findTableStart(rows: string[][], header: boolean | undefined): TableStart {
  const width = usualFilled(rows);
  if (header === false) {
    const isTitle = (row: string[]): boolean =>
      row.length * 2 <= width || (filled(row) === 1 && width > 2 && !row.some(isValue));
    return {
      index: Math.max(
        0,
        rows.findIndex((row) => !isTitle(row)),
      ),
      isHeader: false,
    };
  }
  const isWide = (row: string[]): boolean => filled(row) * 2 > width;
  const plain = rows.findIndex(
    (row, index) =>
      isWide(row) &&
      !row.some(isValue) &&
      rows.slice(0, index).every((above) => filled(above) < filled(row)) &&
      labelOverValues(rows, index) !== undefined,
  );
  if (plain >= 0) return { index: plain, isHeader: true };

  const index = rows.findIndex(isWide);
  const values = rows[index].filter(isValue);
  if (values.length === 0) return { index, isHeader: true };
  const label = labelOverValues(rows, index);
  const isData = label === undefined && values.length * 3 >= filled(rows[index]);
  // A header that leaves most columns without a name.
  if (isData && index > 0 && !rows[index - 1].some(isValue)) return { index: index - 1, isHeader: true };
  if (header) return { index, isHeader: true };
  if (isData) return { index: 0, isHeader: false };
  const name = label ?? rows[index].find((cell) => cell && !isValue(cell));
  return { index, isHeader: true, doubt: `"${name}" looks like a name, but "${values[0]}" like a value` };
}

/** The upper median, from the later half, where titles do not reach. */
function usualFilled(rows: string[][]): number {
  const counts = rows.slice(rows.length >> 1).map(filled);
  return counts.sort((a, b) => a - b)[counts.length >> 1];
}

/** A cell of text in a column that otherwise holds mostly numbers or times. */
function labelOverValues(rows: string[][], index: number): string | undefined {
  return rows[index].find((cell, column) => {
    if (cell === '' || isValue(cell)) return false;
    const below = rows.slice(index + 1).flatMap((row) => row[column] || []);
    return below.filter(isValue).length * 2 > below.length;
  });
}

/** A column with no name gets its index, and a repeated name gets the index added. */
export function columnNames(header: string[]): string[] {
  const names = new Set<string>();
  for (const [index, cell] of header.entries()) {
    let name = cell.replace(/\s+/g, ' ') || String(index);
    while (names.has(name)) name = `${name}_${index}`;
    names.add(name);
  }
  return [...names];
}
