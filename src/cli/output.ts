/** All that commands print passes through here, so that no secret and no raw control character reaches the terminal. */
import { once } from 'node:events';
import { formatProblem, type Problem } from '../base/errors.js';
import { inDigits } from '../base/limits.js';
import { printable, printableLines, redact, redactInJson } from '../base/redaction.js';

/** A command's result, on stdout. */
export function print(text: string | string[]): void {
  process.stdout.write(printed(text));
}

/** Prints `result` as it is with --json, and else the text for people. */
/** Resolves once the reader has room for more. */
export async function printLines(lines: string[]): Promise<void> {
  if (lines.length > 0) print(lines);
  if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
}

export function printResult({ json }: { json?: boolean }, result: unknown, text: () => string | string[]): void {
  if (json) printJson(result);
  else print(text());
}

export function printJson(value: unknown): void {
  process.stdout.write(`${printableLines(JSON.stringify(value, redactInJson, 2))}\n`);
}

/** Anything else, on stderr. */
export function printNote(text: string | string[]): void {
  process.stderr.write(printed(text));
}

const printed = (text: string | string[]): string => `${printableLines(redact([text].flat().join('\n')))}\n`;

export function printWarnings(warnings: (Problem | string)[]): void {
  const texts = warnings.map((warning) => (typeof warning === 'string' ? warning : formatProblem(warning)));
  for (const text of new Set(texts)) printNote(`warning: ${text}`);
}

/** `process.exit` drops what a pipe has not yet taken. */
export async function flushOutput(): Promise<void> {
  const flush = (stream: NodeJS.WriteStream): Promise<unknown> => new Promise((done) => stream.write('', done));
  await Promise.all([flush(process.stdout), flush(process.stderr)]);
}

export const grouped = (value: number): string => inDigits(Math.round(value));

export function counted(count: number, noun: string): string {
  return `${grouped(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** Cut to fit on a line, and safe to show there. */
export function shortened(text: string, length: number): string {
  return printable(text.length > length ? `${text.slice(0, length - 1)}…` : text);
}

/** In UTC. A device's clock can give a number that is no date. */
export function timeText(time: number): string {
  return new Date(time).toJSON()?.replace('.000Z', 'Z') ?? String(time);
}

export const toSecond = (time: number): string => timeText(time - (time % 1000));

export type Cell = string | number;
export type Table = [header: string[], rows: Cell[][]];

export const holdsNumbers = (rows: Cell[][], column: number): boolean =>
  rows.some((row) => typeof row[column] === 'number');

/** Lines of aligned columns. A column that holds numbers is set to the right. */
export function table(header: string[], rows: Cell[][]): string[] {
  const cells = [header, ...rows].map((row) =>
    row.map((cell) => (typeof cell === 'number' ? grouped(cell) : printable(cell))),
  );
  const columns = header.map((_title, column) => ({
    width: Math.max(...cells.map((row) => row[column].length)),
    numeric: holdsNumbers(rows, column),
  }));
  return cells.map((row) =>
    columns
      .map(({ width, numeric }, column) => (numeric ? row[column].padStart(width) : row[column].padEnd(width)))
      .join('  ')
      .trimEnd(),
  );
}

/** A word of a command that the user is shown, and may paste into a shell. */
export function shellWord(word: string): string {
  if (/^[\w./:@+-]+$/.test(word)) return word;
  return process.platform === 'win32' ? `"${word}"` : `'${word.replaceAll("'", String.raw`'\''`)}'`;
}

/** Three significant digits, or all the whole ones. */
export function figure(value: number): string {
  return Math.abs(value) >= 100 ? grouped(value) : String(Number(value.toPrecision(3)));
}

type Terminal = Pick<NodeJS.WriteStream, 'isTTY' | 'columns'> & { write(text: string): unknown };
type ProgressBar = { show(done: number, label: string): void; clear(): void };

const CELLS = 24;

/** One line that redraws itself as `done` goes from 0 to 1. It writes nothing to a pipe or a file. */
export function progressBar(stream: Terminal = process.stderr): ProgressBar {
  let shown = '';
  const draw = (line: string): void => {
    if (stream.isTTY && line !== shown) stream.write(`\r${line}\x1b[K`);
    shown = line;
  };
  return {
    show(done, label) {
      const part = Math.min(1, Math.max(0, done));
      const bar = '#'.repeat(Math.floor(part * CELLS)).padEnd(CELLS, '-');
      draw(shortened(`[${bar}] ${String(Math.floor(part * 100)).padStart(3)}% ${label}`, (stream.columns || 80) - 1));
    },
    clear: () => draw(''),
  };
}
