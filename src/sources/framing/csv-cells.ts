/** How one CSV row's text becomes cells, and a cell a JSON value. */
import { isUtf8 } from 'node:buffer';
import { parse } from 'csv-parse/sync';

// No leading zero or plus and no bare exponent, so that ids such as 007, +358401234 and 12E3 stay text.
const NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+(?:[eE][+-]?\d{1,2})?|[eE][+-]\d{1,2})?$/;
const DECIMAL_COMMA = /^-?\d+,\d+$/;
const BOOLEAN = /^(?:true|false)$/i;
const SIMPLY_QUOTED = /^"[^"]*"$/;

/** Spreadsheets on Windows save in its code page unless told otherwise. */
export function rowText(row: Buffer): string {
  const text = row.toString();
  return text.includes('\ufffd') && !isUtf8(row) ? new TextDecoder('windows-1252').decode(row) : text;
}

/** The trimmed cells, or `undefined` if the quotes do not pair up. */
export function splitCells(text: string, delimiter: string): string[] | undefined {
  // Starting csv-parse costs more than splitting a row, so it gets only the rows whose quotes matter.
  const cells = text.split(delimiter);
  for (let i = 0; i < cells.length; i++) {
    const cell = cells[i].trim();
    if (cell[0] !== '"') cells[i] = cell;
    else if (SIMPLY_QUOTED.test(cell)) cells[i] = cell.slice(1, -1).trim();
    else return parseQuoted(text, delimiter);
  }
  return cells;
}

function parseQuoted(text: string, delimiter: string): string[] | undefined {
  try {
    const rows = parse(text, { delimiter, record_delimiter: '\n', relax_quotes: true, trim: delimiter !== '\t' });
    return rows.length === 1 ? rows[0].map((cell) => cell.trim()) : undefined;
  } catch {
    return undefined;
  }
}

/** The cell as a JSON number, if it is a number that a double holds exactly enough. */
export function numberJson(cell: string, delimiter: string): string | undefined {
  const text = delimiter === ';' && DECIMAL_COMMA.test(cell) ? cell.replace(',', '.') : cell;
  if (!NUMBER.test(text)) return undefined;
  const isLongId = text.length > 15 && /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text));
  return isLongId ? undefined : text;
}

export function cellJson(cell: string, delimiter: string): string {
  return numberJson(cell, delimiter) ?? (BOOLEAN.test(cell) ? cell.toLowerCase() : JSON.stringify(cell));
}
