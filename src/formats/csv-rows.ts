/** Finds where a CSV row ends. Rows are found one by one, so that a stray quote costs only its own line. */

import { legibleText } from '../base/encoding.js';
import { hasTooManyCells, splitCells } from './csv-cells.js';
import { lineContent, lineEnd } from './lines.js';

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
