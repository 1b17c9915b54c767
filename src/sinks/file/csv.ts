/** CSV files that a spreadsheet can open safely. The header of each says where its cells go, and grows with the fields. */

import { isUtf8 } from 'node:buffer';
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { setImmediate } from 'node:timers/promises';
import { type Options, stringify } from 'csv-stringify/sync';
import { valueOfPayload } from '../../connector/connect.js';
import { type Cell, MAX_COLUMNS, MORE, type Row, rowOf, textOf, withOverflow } from '../../formats/cells.js';
import { readRow } from '../../formats/csv/rows.js';
import { LF } from '../../formats/framer.js';
import { disk, ifThere } from '../../storage/disk.js';
import type { OutputRecord } from '../../storage/output-records.js';
import { foldName } from '../../workflow/suggest.js';
import type { Addition } from './file-set.js';
import { replaceFile } from './folders.js';

/** Without it, Excel reads UTF-8 in the machine's own code page. */
const BOM = '\ufeff';
const [CR, QUOTE] = Buffer.from('\r"');
const ROWS_PER_TURN = 1000;
const HEAD_BYTES = 4096;
const MAX_NAME_LENGTH = 1000;
const FORMULA = /^(?:[\t\r]|\s*[=+\-@＝＋－＠])/;
const NEGATIVE_NUMBER = /^-\d+(?:\.\d+)?$/;

interface Header {
  columns: string[];
  delimiter: string;
  newline: string;
  /** Where the row of names starts in the file. Undefined if there is no file yet. */
  start?: number;
  /** It goes with semicolons, unless the rows that are there show a point. */
  decimalComma?: boolean;
}

/** Adds the columns that the records need, and gives their lines. */
export async function prepareCsv(path: string, records: OutputRecord[]): Promise<Addition> {
  const rows = await inTurns(records, (some) => some.map(({ payload }) => rowOf(valueOfPayload(payload))));
  const header = (await readHeader(path, rows)) ?? { columns: [], delimiter: delimiterOf(path), newline: '\r\n' };
  const columns = new Columns(header.columns);
  const placed = (): Promise<Cell[][]> => inTurns(rows, (some) => some.map((row) => columns.place(row)));
  let table = await placed();
  const added = columns.names.slice(header.columns.length);
  // A repeat will find all these columns there from its first row on, and must give the same lines.
  if (added.length > 0) table = await placed();
  const headerLine = Buffer.from(BOM + linesOf([columns.names], header));
  if (header.start === undefined) await replaceFile(path, (file) => file.writeFile(headerLine));
  else if (added.length > 0) await widen(path, header, added);
  const whole = (row: Cell[]): Cell[] => columns.names.map((_, index) => row[index] ?? null);
  const lines = await inTurns(table, (some) => [Buffer.from(linesOf(some.map(whole), header))]);
  return { lines: Buffer.concat(lines), header: headerLine };
}

/** A backlog comes in large batches, which must not keep the main thread from the sources and the other sinks. */
async function inTurns<In, Out>(items: In[], work: (some: In[]) => Out[]): Promise<Out[]> {
  const results: Out[] = [];
  for (let at = 0; at < items.length; at += ROWS_PER_TURN) {
    if (at > 0) await setImmediate();
    results.push(...work(items.slice(at, at + ROWS_PER_TURN)));
  }
  return results;
}

const delimiterOf = (path: string): string => (/\.tsv$/i.test(path) ? '\t' : ',');

/** A spreadsheet would run text that starts like a formula, and shows it as text behind an apostrophe. */
const guarded = (text: string): string => (FORMULA.test(text) && !NEGATIVE_NUMBER.test(text) ? `'${text}` : text);

function linesOf(rows: Cell[][], { delimiter, newline, decimalComma }: Header): string {
  const written = (cell: Cell): string => {
    if (typeof cell === 'string') return guarded(cell);
    return decimalComma && typeof cell === 'number' ? String(cell).replace('.', ',') : textOf(cell);
  };
  // Readers guess the delimiter, so text that holds any of them is quoted. A blank line would be no row.
  const options: Options = {
    delimiter,
    record_delimiter: newline,
    quoted_match: decimalComma ? /[;\t\r\n]|^-?\d+\.\d+$/ : /[,;\t\r\n]/,
    quoted_empty: rows[0].length === 1 || undefined,
  };
  return stringify(
    rows.map((row) => row.map(written)),
    options,
  );
}

/** A name as it reads after a round trip through the header. It must not pass for an empty row, or for `sep=`. */
function titleOf(name: string): string {
  const title = name.toWellFormed().replace(/[\s\p{Cc}\p{Cf}]+/gu, ' ');
  return guarded(title.trim()).replace(/^(?=[\s,;|"]*$|"?sep=)/, '_');
}

class Columns {
  readonly names: string[] = [];
  private readonly exact = new Map<string, number>();
  private readonly folded = new Map<string, number[]>();
  private readonly titles = new Map<string, string>();

  constructor(names: string[]) {
    for (const name of names) this.add(name);
  }

  has(field: string): boolean {
    return this.folded.has(foldName(this.title(field)));
  }

  /** The row's cells by their columns. A field takes the column of its name, or else a free one that is spelt alike. */
  place(row: Row): Cell[] {
    let room = MAX_COLUMNS - this.names.length;
    const fits = (field: string): boolean => this.has(field) || (field.length <= MAX_NAME_LENGTH && room-- > 0);
    const cells: Cell[] = [];
    const others: [string, Cell][] = [];
    for (const [field, cell] of withOverflow(row, fits)) {
      const title = this.title(field);
      const index = this.exact.get(title);
      if (index === undefined || index in cells) others.push([title, cell]);
      else cells[index] = cell;
    }
    for (const [title, cell] of others) {
      const alike = title === MORE ? undefined : this.folded.get(foldName(title))?.find((index) => !(index in cells));
      cells[alike ?? this.add(title)] = cell;
    }
    return cells;
  }

  private title(field: string): string {
    if (!this.titles.has(field)) this.titles.set(field, titleOf(field));
    return this.titles.get(field) as string;
  }

  private add(name: string): number {
    const index = this.names.push(name) - 1;
    if (!this.exact.has(name)) this.exact.set(name, index);
    if (name !== MORE) this.folded.set(foldName(name), [...(this.folded.get(foldName(name)) ?? []), index]);
    return index;
  }
}

/** Undefined for a file that is missing or empty. Throws if rows that are added would spoil what it holds. */
export async function readHeader(path: string, rows: Row[] = []): Promise<Header | undefined> {
  const stats = await ifThere(stat(path));
  if (stats && !stats.isFile()) throw new Error(`${path} is not a regular file, which CSV needs`);
  let head = stats && (await disk.read(path, 0, HEAD_BYTES));
  if (!stats || !head) return undefined;
  // The header and a row must be whole.
  while (head.length < stats.size && head.indexOf(LF, head.length >> 1) < 0) {
    const longer = await disk.read(path, 0, head.length * 4);
    if (longer.length === head.length) break;
    head = longer;
  }
  if (head.length < stats.size) head = head.subarray(0, head.lastIndexOf(LF) + 1);
  const refuse = (cause: string, fix: string): never => {
    throw new Error(`${path} ${cause}. Move it away, or ${fix}`);
  };
  const text = head.toString();
  if (/^\s*$/.test(text) && head.length === stats.size) return undefined;
  if (/^[[{]/.test(text)) refuse('holds lines of JSON, not CSV', 'set "format: ndjson" on the sink to go on with JSON');
  // A crash may have torn the last line within a character. UTF-16 shows by its zero bytes.
  const isLegible = isUtf8(head.subarray(0, head.lastIndexOf(LF) + 1 || undefined)) && !head.subarray(0, 4).includes(0);
  if (!isLegible && !text.startsWith(BOM)) refuse('is not in UTF-8', 'save it as "CSV UTF-8"');

  const [before, declared] = /^\ufeff?(?:"?sep=(.)"?.*\r?\n)?(?:\r?\n)*/.exec(text) as RegExpExecArray;
  const [line, newline = '\r\n'] = /^[^\r\n]*(\r?\n|\r)?/.exec(text.slice(before.length)) as RegExpExecArray;
  if (newline === '\r') refuse('has the line endings of an old Mac', 'save it as "CSV UTF-8"');
  const unquoted = line.replace(/"[^"]*"/g, '');
  const delimiter =
    declared ??
    [delimiterOf(path), ';', '\t', ',', '|'].reduce((best, other) =>
      unquoted.split(other).length > unquoted.split(best).length && (other !== '|' || !text.startsWith(BOM))
        ? other
        : best,
    );
  const start = Buffer.byteLength(before);
  const first = readRow(head, start, true, delimiter);
  const columns = first?.cells ?? [];
  const second = (first && first.end < head.length && readRow(head, first.end, true, delimiter)?.cells) || [];

  // Only a file that starts as the sink's own do may have nothing in common with the records.
  const known = new Columns(columns);
  const looksOwn = text.startsWith(BOM) && !columns.includes('');
  const fits = looksOwn || rows.length === 0 || rows.some((row) => [...row.keys()].some((field) => known.has(field)));
  if (!fits || second.length > columns.length) {
    refuse("does not start with a header that names the records' fields", 'make that its first line');
  }
  const decimalComma = delimiter === ';' && !/(?:^|;)-?\d+\.\d+(?:;|$)/m.test(text);
  return { columns, delimiter, newline, start, decimalComma };
}

/** Copies the file with more names in its header, and as many empty cells at the end of each row. */
function widen(path: string, header: Header, added: string[]): Promise<void> {
  const { delimiter, start = 0 } = header;
  const separator = delimiter.charCodeAt(0);
  const padding = Buffer.from(delimiter.repeat(added.length));
  let addition = Buffer.from(delimiter + linesOf([added], header).slice(0, -header.newline.length));
  let [isQuoted, last, lastOpens] = [false, LF, true];
  return replaceFile(path, async (file) => {
    await file.appendFile(await disk.read(path, 0, start));
    for await (const chunk of createReadStream(path, { start }) as AsyncIterable<Buffer>) {
      const pieces: Buffer[] = [];
      let from = 0;
      for (let at = 0; at < chunk.length; last = chunk[at++]) {
        const byte = chunk[at];
        // A quote inside an unquoted cell is just a character.
        const toggles = byte === QUOTE && (isQuoted || lastOpens);
        if (toggles) isQuoted = !isQuoted;
        const endsLine = byte === CR || byte === LF;
        lastOpens = toggles || endsLine || byte === separator;
        if (isQuoted || !endsLine || last === CR || last === LF) continue;
        pieces.push(chunk.subarray(from, at), addition);
        [from, addition] = [at, padding];
      }
      await file.appendFile(Buffer.concat([...pieces, chunk.subarray(from)]));
    }
    if (last !== LF) await file.appendFile(`${addition}${header.newline}`);
  });
}
