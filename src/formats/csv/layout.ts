/** Works out a CSV file's dialect and columns from its first rows. */

import { legibleText } from '../../base/encoding.js';
import { TOO_MANY_CELLS } from '../../base/limits.js';
import type { FieldMap } from '../../workflow/spec.js';
import { LF, LineError, lineEnd } from '../framer.js';
import { type DecimalMark, isNumeral, type NumberStyle, numberStyles, textColumns } from './numbers.js';
import { hasTooManyCells, readRow } from './rows.js';

export interface CsvSettings {
  header?: boolean;
  delimiter?: string;
  decimal?: DecimalMark;
  fields?: FieldMap;
}

export interface CsvLayout {
  delimiter: string;
  columns: string[];
  hasHeader: boolean;
  numbers: NumberStyle[];
}

interface Preamble {
  /** Where the rows of data start. */
  end: number;
  titles: number;
  emptyRows: number;
  /** Left out if the sample holds no row. */
  layout?: CsvLayout;
}

interface SampleRow {
  start: number;
  end: number;
  cells: string[];
}

/** Of two that fit equally well the earlier wins, since commas also stand in numbers and text. */
const DELIMITERS = ['\t', ';', '|', ','];
const SAMPLE_LINES = 200;
const SAMPLE_BYTES = 256 * 1024;
const SEP_LINE = /^\s*"?sep=(.)"?[,;\t ]*\r?(?:\n|$)/i;

/** Reads what comes before the data, or gives `undefined` if that takes more bytes. */
export function readPreamble(bytes: Buffer, at: number, last: boolean, settings: CsvSettings): Preamble | undefined {
  const sampleEnd = endOfSample(bytes, at, last);
  if (sampleEnd === undefined) return undefined;
  const sample = bytes.subarray(0, sampleEnd);
  // Only the first line can take the sample past its size.
  const firstLine = sample.toString('latin1', at, lineEnd(sample, at, true));
  const candidates = settings.delimiter ? [settings.delimiter] : DELIMITERS;
  if (candidates.some((candidate) => hasTooManyCells(firstLine, candidate))) throw new LineError(TOO_MANY_CELLS, 0);
  const declared = SEP_LINE.exec(sample.toString('latin1', at, at + 64));
  const from = at + (declared?.[0].length ?? 0);
  const delimiter = settings.delimiter ?? declared?.[1] ?? guessDelimiter(sample, from);
  const all = sampleRows(sample, from, delimiter);
  const rows = all.filter(({ cells }) => cells.length > 0);
  if (rows.length === 0) return { end: sampleEnd, titles: 0, emptyRows: all.length };

  const table = rows.map(({ cells }) => cells);
  const { index, isHeader, doubt } = findTableStart(table, settings.header);
  const first = rows[index];
  if (doubt) {
    const message = `This row may be a header or data: ${doubt}. Set "header: true" or "header: false" on the source`;
    throw new LineError(message, sample.subarray(at, first.start).filter((byte) => byte === LF).length);
  }
  const data = table.slice(isHeader ? index + 1 : index);
  const columns = columnNames(isHeader ? first.cells : Array(commonWidth(data).width).fill(''));
  // An id such as 12.1 says nothing about the file's decimal mark.
  const isText = textColumns(settings.fields, columns);
  const measured = data.map((row) => row.map((cell, column) => (isText[column] ? '' : cell)));
  const numbers = numberStyles(measured, columns.length, delimiter, settings.decimal);
  const end = isHeader ? first.end : first.start;
  const emptyRows = all.filter((row) => row.end <= end && row.cells.length === 0).length;
  return { end, titles: index, emptyRows, layout: { delimiter, columns, hasHeader: isHeader, numbers } };
}

function endOfSample(bytes: Buffer, at: number, last: boolean): number | undefined {
  let end = lineEnd(bytes, at, last);
  for (let lines = 1; end !== undefined && lines < SAMPLE_LINES; lines++) {
    const next = lineEnd(bytes, end, last);
    if ((next ?? bytes.length) - at > SAMPLE_BYTES) break;
    end = next;
  }
  return end;
}

/** A line with a stray quote is split as if it had none, so that it cannot be taken for a title and dropped. */
function sampleRows(sample: Buffer, from: number, delimiter: string): SampleRow[] {
  const rows: SampleRow[] = [];
  for (let start = from; start < sample.length; start = rows[rows.length - 1].end) {
    const { end = sample.length, cells } = readRow(sample, start, true, delimiter) ?? {};
    const unquoted = (): string[] => legibleText(sample.subarray(start, end)).replaceAll('"', '').split(delimiter);
    rows.push({ start, end, cells: cells ?? unquoted().map((cell) => cell.trim()) });
  }
  return rows;
}

/** The one that cuts the most rows into the same number of cells. */
function guessDelimiter(sample: Buffer, from: number): string {
  const text = legibleText(sample.subarray(from)).replace(/"[^"\n]*"/g, 'x');
  // Beside another delimiter, commas that all stand between digits are decimal marks.
  const onlyDecimalCommas = (line: string): boolean => /[\t;|]/.test(line) && !/(?<!\d),|,(?!\d)/.test(line);
  const lines = text.split('\n').filter((line) => /[^\s,;|]/.test(line));
  const scores = DELIMITERS.map((delimiter) => {
    const telling = delimiter === ',' ? lines.filter((line) => !onlyDecimalCommas(line)) : lines;
    const rows = telling.map((line) => line.trim().split(delimiter)).filter((cells) => cells.length > 1);
    return delimiter === '\t' ? lines.filter((line) => line.trim().includes('\t')).length : commonWidth(rows).rows;
  });
  const best = Math.max(...scores);
  return best === 0 ? ',' : DELIMITERS[scores.indexOf(best)];
}

function commonWidth(rows: string[][]): { width: number; rows: number } {
  const counts = new Map<number, number>();
  let best = { width: 0, rows: 0 };
  for (const { length } of rows) {
    const count = (counts.get(length) ?? 0) + 1;
    counts.set(length, count);
    if (count > best.rows) best = { width: length, rows: count };
  }
  return best;
}

interface TableStart {
  /** The index of the table's first row. Those before it are titles. */
  index: number;
  isHeader: boolean;
  /** Why that row could as well be data as a header. */
  doubt?: string;
}

const TIME_OR_BOOLEAN = /^(?:\d{1,4}[-/.:]\d{1,2}[-/.:]\d{1,4}(?:[T ]\d.*)?|true|false)$/i;

const isValue = (cell: string): boolean => isNumeral(cell) || TIME_OR_BOOLEAN.test(cell);
const filled = (row: string[]): number => row.filter(Boolean).length;

/** Tells titles, the header and data apart. `header` is the user's setting. There is at least one row, and none is empty. */
function findTableStart(rows: string[][], header: boolean | undefined): TableStart {
  const width = usualFilled(rows);
  if (header === false) {
    const isTitle = (row: string[]): boolean =>
      row.length * 2 <= width || (filled(row) === 1 && width > 2 && !row.some(isValue));
    const index = rows.findIndex((row) => !isTitle(row));
    return { index: Math.max(0, index), isHeader: false };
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
