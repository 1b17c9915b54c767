/** Finds a CSV row's end and its cells. Rows are found one by one, so that a stray quote costs only its own line. */

import { parse } from 'csv-parse/sync';
import { legibleText } from '../../base/encoding.js';
import { MAX_CSV_CELLS } from '../../base/limits.js';
import { lineContent, lineEnd } from '../framer.js';
import { trimmed, ZERO_WIDTH } from '../values.js';

/** A quoted cell that runs on for more lines than this is taken to be a stray quote. */
const MAX_ROW_LINES = 100;
const EMPTY_ROW = /^[\s,;|"]*$/;

export interface Row {
  end: number;
  firstLineEnd: number;
  /** None in an empty row. Left out if a quote is not closed. */
  cells?: string[];
  /** It has no `cells` because they are past the limit. */
  tooWide?: boolean;
}

const quotesPair = (text: string): boolean => text.split('"').length % 2 === 1;

/** The row that starts at `at`, or `undefined` if that takes more bytes. */
export function readRow(bytes: Buffer, at: number, last: boolean, delimiter: string): Row | undefined {
  const firstLineEnd = lineEnd(bytes, at, last);
  if (firstLineEnd === undefined) return undefined;
  const line = lineContent(bytes, at, firstLineEnd);
  const text = line ? legibleText(line) : '';
  if (hasTooManyCells(text, delimiter)) return { end: firstLineEnd, firstLineEnd, tooWide: true };
  const looksEmpty = EMPTY_ROW.test(text);
  // A quote alone may open a cell that starts with a line break.
  let cells = looksEmpty && quotesPair(text) ? [] : splitCells(text, delimiter);
  let end = firstLineEnd;
  for (let lines = 1; !cells && lines < MAX_ROW_LINES; lines++) {
    const from = end;
    const further = lineEnd(bytes, from, last);
    if (further === undefined) return undefined;
    end = further;
    if (!bytes.subarray(from, end).includes('"')) continue;
    const joined = legibleText(bytes.subarray(at, end)).replaceAll('\r\n', '\n');
    // With an odd number of quotes the cell is still open, or the quote was a stray one.
    if (quotesPair(joined)) cells = splitCells(joined.replace(/\n$/, ''), delimiter);
  }
  if (!cells) return { end: firstLineEnd, firstLineEnd, cells: looksEmpty ? [] : undefined };
  return { end, firstLineEnd, cells: cells.some(Boolean) ? cells : [] };
}

const SIMPLY_QUOTED = /^"[^"]*"$/;

/** Counts the delimiters outside quotes, since splitting is what takes the memory. */
export function hasTooManyCells(text: string, delimiter: string): boolean {
  if (text.length < MAX_CSV_CELLS) return false;
  let cells = 1;
  let quoted = false;
  for (let at = 0; at < text.length && cells <= MAX_CSV_CELLS; at++) {
    if (text[at] === '"') quoted = !quoted;
    else if (!quoted && text.startsWith(delimiter, at)) cells++;
  }
  return cells > MAX_CSV_CELLS;
}

/** The trimmed cells, or `undefined` if the quotes do not pair up. */
function splitCells(text: string, delimiter: string): string[] | undefined {
  // Starting csv-parse costs more than splitting a row, so it gets only the rows whose quotes matter.
  const cells = text.split(delimiter);
  for (let i = 0; i < cells.length; i++) {
    const cell = cells[i].trim();
    if (cell[0] !== '"') cells[i] = cell;
    else if (SIMPLY_QUOTED.test(cell)) cells[i] = cell.slice(1, -1).trim();
    else return parseQuoted(text, delimiter);
  }
  return ZERO_WIDTH.test(text) ? cells.map(trimmed) : cells;
}

function parseQuoted(text: string, delimiter: string): string[] | undefined {
  try {
    const rows = parse(text, { delimiter, record_delimiter: '\n', relax_quotes: true, trim: delimiter.trim() !== '' });
    return rows.length === 1 ? rows[0].map(trimmed) : undefined;
  } catch {
    return undefined;
  }
}
