/** How one CSV row's text becomes cells. */

import { parse } from 'csv-parse/sync';
import { MAX_CSV_CELLS } from '../base/limits.js';
import { trimmed, ZERO_WIDTH } from './spaces.js';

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
export function splitCells(text: string, delimiter: string): string[] | undefined {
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
