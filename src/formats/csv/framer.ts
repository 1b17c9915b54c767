/** Turns each CSV row into a JSON object, and checks a file's columns against the source's settings. */

import { MAX_PAYLOAD_BYTES, SAMPLE_BYTES, TOO_MANY_CELLS, tooLarge } from '../../base/limits.js';
import type { RawMessage } from '../../storage/entries.js';
import { pathsOf, timeFieldOf } from '../../workflow/feeds.js';
import type { FieldSpec, SourceSpec } from '../../workflow/spec.js';
import { didYouMean, foldName } from '../../workflow/suggest.js';
import { readContent } from '../content.js';
import { type Frame, type Framer, LineError, lineContent } from '../framer.js';
import { isRoundedTime } from '../values.js';
import { type CsvLayout, type CsvSettings, columnNames, readPreamble } from './layout.js';
import { AMBIGUOUS, type NumberStyle, numberJson, textColumns } from './numbers.js';
import { readRow } from './rows.js';

const BOOLEAN = /^(?:true|false)$/i;
const WHOLE_SERIAL = /^[3-5]\d{4}$/;

export class CsvFramer implements Framer<CsvLayout> {
  private keys: string[] | undefined;
  private roles: ColumnRole[] | undefined;

  constructor(private readonly settings: CsvSettings & ColumnMapping = {}) {}

  next(bytes: Buffer, at: number, last: boolean, layout: CsvLayout | undefined): Frame<CsvLayout> | undefined {
    if (!layout) {
      const preamble = readPreamble(bytes, at, last, this.settings);
      if (!preamble) return undefined;
      const { end, titles, emptyRows } = preamble;
      const missing = preamble.layout ? missingColumns(this.settings, preamble.layout) : [];
      if (missing.length > 0)
        throw new LineError(missing.map(({ message }) => message).join('\n  '), titles + emptyRows);
      return { end, state: preamble.layout, passed: { titleRows: titles, emptyRows } };
    }
    const row = readRow(bytes, at, last, layout.delimiter);
    if (!row) return undefined;
    const { cells, end, firstLineEnd } = row;
    if (cells?.length === 0) return { end, passed: { emptyRows: 1 } };
    const faulty = (until: number, fault: string): Frame<CsvLayout> => ({
      end: until,
      message: { payload: lineContent(bytes, at, until) ?? '', fault },
    });
    if (row.tooWide) return { end, message: { payload: bytes.subarray(at, at + SAMPLE_BYTES), fault: TOO_MANY_CELLS } };
    if (cells && fits(cells, layout)) {
      if (repeatsHeader(cells, layout)) return { end, passed: { repeatedHeaders: 1 } };
      const message = this.toMessage(cells, layout);
      return message.fault ? faulty(end, message.fault) : { end, message };
    }
    if (cells && end === firstLineEnd) return faulty(end, widthFault(cells.length, layout));
    return faulty(firstLineEnd, 'The row opens a quote and does not close it at the end of a cell');
  }

  resumesAtNextLine(layout: CsvLayout | undefined): boolean {
    return layout !== undefined;
  }

  private toMessage(cells: string[], layout: CsvLayout): RawMessage {
    const { columns, numbers } = layout;
    this.roles ??= columnRoles(this.settings, layout);
    this.keys ??= columns.map((name) => `${JSON.stringify(name)}:`);
    let json = '';
    for (let i = 0; i < cells.length; i++) {
      const cell = cells[i];
      if (cell === '') continue;
      const role = this.roles[i];
      const number = role === undefined ? numberJson(cell, numbers[i]) : jsonInRole(cell, role, numbers[i]);
      if (number === AMBIGUOUS) return { payload: '', fault: markFault(cell, columns[i]) };
      const value = number ?? (BOOLEAN.test(cell) ? cell.toLowerCase() : JSON.stringify(cell));
      json += (json === '' ? '' : ',') + this.keys[i] + value;
    }
    return { payload: `{${json}}` };
  }
}

function jsonInRole(cell: string, role: ColumnRole, style: NumberStyle): ReturnType<typeof numberJson> {
  if (role === 'text') return JSON.stringify(cell);
  if (role === 'id') return /^(?:0|[1-9]\d{0,14})$/.test(cell) ? cell : JSON.stringify(cell);
  // A serial number for midnight has no fraction, and only its column tells it from a count of seconds.
  if (role === 'serial' && WHOLE_SERIAL.test(cell)) return `"${cell}.0"`;
  // As a number, it would no longer show that it was rounded.
  return isRoundedTime(cell) ? undefined : numberJson(cell, style);
}

/** A delimiter left at the end of the rows, or of the header alone, is no fault. */
function fits(cells: string[], { columns, hasHeader }: CsvLayout): boolean {
  if (cells.length === columns.length) return true;
  if (cells.length > columns.length) return cells.slice(columns.length).every((cell) => cell === '');
  return hasHeader && columns.every((name, index) => index < cells.length || name === String(index));
}

function repeatsHeader(cells: string[], { columns, hasHeader }: CsvLayout): boolean {
  // The first cell rules most rows out.
  if (!hasHeader || columnNames(cells.slice(0, 1))[0] !== columns[0]) return false;
  return columnNames(columns.map((_, index) => cells[index] ?? '')).every((name, index) => name === columns[index]);
}

function widthFault(count: number, { columns, delimiter, hasHeader }: CsvLayout): string {
  const found = `The row has ${count} ${count === 1 ? 'cell' : 'cells'}`;
  const fault = `${found}, but the first row has ${columns.length}`;
  if (columns.length === 1 && hasHeader) {
    return `${fault}. If "${columns[0]}" is a title, set "header: false"; otherwise check "delimiter"`;
  }
  return count > columns.length && delimiter === ',' ? `${fault}; a value with a comma needs quotes` : fault;
}

function markFault(cell: string, column: string): string {
  const readings = `${cell.replace(',', '.')} or ${cell.replace(/[.,]/, '')}`;
  return `"${cell}" in the column "${column}" may be ${readings}. Set the source's decimal mark: decimal: "." or decimal: ","`;
}

type ColumnMapping = Pick<SourceSpec, 'fields' | 'time' | 'profile'>;

interface MissingColumn {
  /** The setting that names it, from the source. */
  path: string[];
  message: string;
}

/** An optional field that names no column would be absent from every fix without a word, so the header is checked. */
export function missingColumns({ fields, time, profile }: ColumnMapping, layout: CsvLayout): MissingColumn[] {
  if (profile !== undefined) return [];
  const named = (path: string[], field: FieldSpec = {}) => pathsOf(field).map((from) => ({ path, from }));
  const wanted = Object.entries(fields ?? {}).flatMap(([name, field]) => named(['fields', name], field));
  if (!fields?.time) wanted.push(...named(['time'], timeFieldOf({ time })));
  const present = new Set(layout.columns.map(foldName));
  return wanted
    .filter(({ from }) => !present.has(foldName(from)))
    .map(({ path, from }) => ({
      path,
      message: `${path.join('.')} names the column "${from}", which the file does not have. ${advice(from, layout)}`,
    }));
}

/**
 * `serial` holds the time alone and shows fractions, so it may hold a spreadsheet's serial numbers. `id` is the vehicle
 * of rows that are fixes already.
 */
type ColumnRole = 'text' | 'id' | 'time' | 'serial' | undefined;

function columnRoles(mapping: ColumnMapping, { columns, numbers }: CsvLayout): ColumnRole[] {
  const time = timeFieldOf(mapping) ?? {};
  const paths = pathsOf(time).map(foldName);
  const isText = textColumns(mapping.fields, columns);
  return columns.map((name, index) => {
    if (isText[index]) return 'text';
    if (!paths.includes(foldName(name))) return name === 'vehicle' && !mapping.fields ? 'id' : undefined;
    return paths.length === 1 && time.unit === undefined && numbers[index].hasFractions ? 'serial' : 'time';
  });
}

/** Reads no further than the layout needs. */
export async function layoutOfFile(path: string, settings: CsvSettings): Promise<CsvLayout | undefined> {
  let bytes = Buffer.alloc(0);
  for await (const chunk of readContent(path, true)) {
    bytes = Buffer.concat([bytes, chunk]);
    const preamble = readPreamble(bytes, 0, false, settings);
    if (preamble) return preamble.layout;
    if (bytes.length > MAX_PAYLOAD_BYTES) throw new Error(tooLarge('The first row'));
  }
  return readPreamble(bytes, 0, true, settings)?.layout;
}

function advice(from: string, { columns, hasHeader }: CsvLayout): string {
  if (!hasHeader) return `It is read as having no header, so its columns are 0 to ${columns.length - 1}.`;
  // Headers often add a unit, as in "Speed (km/h)".
  const longer = columns.filter((column) => foldName(column).startsWith(foldName(from)));
  if (longer.length === 1) return `Did you mean "${longer[0]}"?`;
  return didYouMean(from, columns) ?? `Its columns are ${columns.map((column) => `"${column}"`).join(', ')}.`;
}
