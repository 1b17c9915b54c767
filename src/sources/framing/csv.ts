/** Turns each CSV row into a JSON object. Rows are framed one by one, so that a stray quote costs only its own line. */
import { cellJson, rowText, splitCells } from './csv-cells.js';
import { type CsvLayout, declaredDelimiter, guessDelimiter, readColumns } from './csv-layout.js';
import type { Frame, Framer } from './framer.js';
import { lineContent, lineEnd } from './lines.js';

/** A quoted cell that runs on for more lines than this is taken to be a stray quote. */
const MAX_ROW_LINES = 100;
const EMPTY_ROW = /^[\s,;|"]*$/;

export class CsvFramer implements Framer<CsvLayout> {
  private keys: string[] | undefined;

  next(bytes: Buffer, at: number, last: boolean, layout: CsvLayout | undefined): Frame<CsvLayout> | undefined {
    const end = lineEnd(bytes, at, last);
    if (end === undefined) return undefined;
    const line = lineContent(bytes, at, end);
    const text = line ? rowText(line) : '';
    if (!line || EMPTY_ROW.test(text)) return { end };
    if (!layout?.columns) return firstRow(text, at, end, layout);

    const { columns, delimiter } = layout;
    const row = { cells: splitCells(text, delimiter), end };
    for (let lines = 1; !row.cells && lines < MAX_ROW_LINES; lines++) {
      const from = row.end;
      const further = lineEnd(bytes, from, last);
      if (further === undefined) return undefined;
      row.end = further;
      if (!bytes.subarray(from, further).includes('"')) continue;
      const joined = rowText(bytes.subarray(at, further)).replaceAll('\r\n', '\n');
      // With an odd number of quotes the cell is still open, or the quote was a stray one.
      if (joined.split('"').length % 2 === 1) row.cells = splitCells(joined.replace(/\n$/, ''), delimiter);
    }

    const { cells } = row;
    if (cells && fits(cells, columns)) {
      const repeatsHeader =
        cells[0] === columns[0] && cells.every((cell, i) => cell === columns[i]) && cells[0] !== '0';
      return { end: row.end, message: repeatsHeader ? undefined : { payload: this.toJson(cells, columns, delimiter) } };
    }
    const fault =
      cells && row.end === end
        ? `The row has ${cells.length} ${cells.length === 1 ? 'cell' : 'cells'}, but the first row has ${columns.length}`
        : 'The row opens a quote and does not close it at the end of a cell';
    return { end, message: { payload: line, fault } };
  }

  resumesAtNextLine(layout: CsvLayout | undefined): boolean {
    return layout?.columns !== undefined;
  }

  private toJson(cells: string[], columns: string[], delimiter: string): string {
    this.keys ??= columns.map((name) => `${JSON.stringify(name)}:`);
    let json = '';
    for (let i = 0; i < cells.length; i++) {
      if (cells[i] !== '') json += (json === '' ? '' : ',') + this.keys[i] + cellJson(cells[i], delimiter);
    }
    return `{${json}}`;
  }
}

function firstRow(text: string, at: number, end: number, layout: CsvLayout | undefined): Frame<CsvLayout> {
  const declared = declaredDelimiter(text);
  if (declared) return { end, state: { delimiter: declared } };
  const delimiter = layout?.delimiter ?? guessDelimiter(text);
  const { columns, isHeader } = readColumns(text, delimiter);
  return { end: isHeader ? end : at, state: { delimiter, columns } };
}

/** A delimiter left at the end of the rows, or of the header alone, is no fault. */
function fits(cells: string[], columns: string[]): boolean {
  if (cells.length === columns.length) return true;
  if (cells.length > columns.length) return cells.slice(columns.length).every((cell) => cell === '');
  const hasHeader = columns[0] !== '0';
  return hasHeader && columns.every((name, index) => index < cells.length || name === String(index));
}
