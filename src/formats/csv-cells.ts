/** How one CSV row's text becomes cells. */
import { parse } from 'csv-parse/sync';

const SIMPLY_QUOTED = /^"[^"]*"$/;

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
    const rows = parse(text, { delimiter, record_delimiter: '\n', relax_quotes: true, trim: delimiter.trim() !== '' });
    return rows.length === 1 ? rows[0].map((cell) => cell.trim()) : undefined;
  } catch {
    return undefined;
  }
}
