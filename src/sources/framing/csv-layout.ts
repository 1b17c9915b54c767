/** Works out a CSV file's dialect and columns from its first row. */
import { numberJson, splitCells } from './csv-cells.js';

export interface CsvLayout {
  delimiter: string;
  /** Left out until the first row has been read. */
  columns?: string[];
}

const DELIMITERS = [',', ';', '\t', '|'];

/** Excel's `sep=;` line. */
export function declaredDelimiter(text: string): string | undefined {
  return /^"?sep=(.)"?$/i.exec(text)?.[1];
}

export function guessDelimiter(text: string): string {
  const unquoted = text.replace(/"[^"]*"/g, '');
  const counts = DELIMITERS.map((delimiter) => unquoted.split(delimiter).length);
  return DELIMITERS[counts.indexOf(Math.max(...counts))];
}

/** A first row of which a third is numbers is data. Its columns are then named by index, from 0. */
export function readColumns(text: string, delimiter: string): { columns: string[]; isHeader: boolean } {
  const cells = splitCells(text, delimiter);
  if (!cells) throw new Error('The header row opens a quote and does not close it');
  const numbers = cells.filter((cell) => numberJson(cell, delimiter) !== undefined).length;
  if (numbers * 3 >= cells.filter(Boolean).length) {
    return { columns: cells.map((_, index) => String(index)), isHeader: false };
  }
  const names = new Set<string>();
  for (const [index, cell] of cells.entries()) {
    let name = cell || String(index);
    while (names.has(name)) name = `${name}_${index}`;
    names.add(name);
  }
  return { columns: [...names], isHeader: true };
}
