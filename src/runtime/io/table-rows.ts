/** The rows that a table had at its last read, and what the next read changes. */

import { setImmediate as nextTurn } from 'node:timers/promises';
import { MAX_TABLE_BYTES } from '../../base/limits.js';
import { counted, sizeText } from '../../base/quantities.js';
import { DEFAULT_TABLE_KEY, type TableContent } from '../../connector/define.js';
import type { TableChange } from '../../storage/table-store.js';
import { fieldReader, isRecord } from '../../workflow/field-reader.js';
import { foldName, suggestOrList } from '../../workflow/suggest.js';

/** The main thread does other work after so many. */
const ROWS_AT_ONCE = 2000;
/** A start reads every version since the last whole one. */
const MOST_CHANGES = 2000;

/** By key, the line of a `TableChange`. */
type Lines = Map<string, string>;

const textOf = (lines: Iterable<string>): string => `[${[...lines].join(',\n')}]`;

export class TableRows {
  version = 0;
  /** What the last read left out. */
  warnings: string[] = [];
  private readonly lines: Lines = new Map();
  private sinceWhole = { changes: 0, bytes: 0 };

  get size(): number {
    return this.lines.size;
  }

  keys(): Iterable<string> {
    return this.lines.keys();
  }

  /** Call it once a change is stored. Rows keep their order here as they do on a worker. */
  async apply({ version, whole, rows }: TableChange): Promise<void> {
    const { lines, sinceWhole } = this;
    if (whole) lines.clear();
    for (const [at, line] of (rows === '[]' ? [] : rows.slice(1, -1).split(',\n')).entries()) {
      const [, written, more] = /^\[("(?:[^"\\]|\\.)*")(,?)/.exec(line) as string[];
      if (more) lines.set(JSON.parse(written), line);
      else lines.delete(JSON.parse(written));
      if (at % (10 * ROWS_AT_ONCE) === 0) await nextTurn();
    }
    this.version = version;
    this.sinceWhole = whole
      ? { changes: 0, bytes: 0 }
      : { changes: sinceWhole.changes + 1, bytes: sinceWhole.bytes + rows.length };
  }

  /** Gives nothing if no row differs. `key` is the field that holds a row's key. */
  async changeTo(content: TableContent, key: string | undefined): Promise<TableChange | undefined> {
    const { lines, sinceWhole } = this;
    const { fresh, bytes } = await this.linesOf(content, key);
    const changed: string[] = [];
    for (const [name, line] of fresh) if (lines.get(name) !== line) changed.push(line);
    for (const name of lines.keys()) if (!fresh.has(name)) changed.push(JSON.stringify([name]));
    if (changed.length === 0 && this.version > 0) return undefined;
    const change = { version: this.version + 1, at: Date.now() };
    const rows = textOf(changed);
    if (this.version > 0 && sinceWhole.changes < MOST_CHANGES && sinceWhole.bytes + rows.length < bytes)
      return { ...change, whole: false, rows };
    const order = new Set([...lines.keys(), ...fresh.keys()]);
    return { ...change, whole: true, rows: textOf([...order].flatMap((name) => fresh.get(name) ?? [])) };
  }

  private async linesOf(content: TableContent, key: string | undefined): Promise<{ fresh: Lines; bytes: number }> {
    const isKeyed = content instanceof Map && key === undefined;
    const rows: unknown[] = [...(content instanceof Map ? content.values() : content)];
    const keys: unknown[] = isKeyed ? [...content.keys()] : rows.map(keyReader(rows, key ?? DEFAULT_TABLE_KEY));
    const fresh: Lines = new Map();
    const [keyless, repeated]: [number[], string[]] = [[], []];
    let bytes = 0;
    for (const [at, row] of rows.entries()) {
      const name = ['string', 'number', 'boolean'].includes(typeof keys[at]) ? String(keys[at]).trim() : '';
      const line = JSON.stringify([name, row ?? null]);
      if (name === '') keyless.push(at + 1);
      else {
        if ((fresh.get(name) ?? line) !== line) repeated.push(name);
        fresh.set(name, line);
      }
      bytes += line.length;
      if (bytes > MAX_TABLE_BYTES) throw new Error(`It is larger than the limit of ${sizeText(MAX_TABLE_BYTES)}.`);
      if (at % ROWS_AT_ONCE === ROWS_AT_ONCE - 1) await nextTurn();
    }
    // As after a slip in a query, which must not empty the table.
    if (fresh.size === 0 && rows.length > 0) throw new Error(`Every row's "${key ?? DEFAULT_TABLE_KEY}" is empty.`);
    this.warnings = [
      ...keyless
        .slice(0, 1)
        .map((row) => `it leaves out ${counted(keyless.length, 'row')} with no key, the first being row ${row}`),
      ...repeated
        .slice(0, 1)
        .map(
          (name) =>
            `${counted(repeated.length, 'row')} had the key of an earlier one, such as ${JSON.stringify(name.slice(0, 100))}; the last of each counts`,
        ),
    ];
    return { fresh, bytes };
  }
}

/** A column is found however it is spelt, so `vehicleId` finds `Vehicle ID`. */
function keyReader(rows: unknown[], key: string): (row: unknown) => unknown {
  const read = fieldReader(key);
  if (rows.length === 0 || rows.some((row) => read(row) !== undefined)) return (row) => read(row);
  const columns = [...new Set(rows.slice(0, ROWS_AT_ONCE).flatMap((row) => (isRecord(row) ? Object.keys(row) : [])))];
  const column = columns.find((other) => foldName(other) === foldName(key));
  if (column !== undefined) return (row) => (isRecord(row) ? row[column] : undefined);
  const advice = suggestOrList(key, columns) ?? 'Its rows are not maps.';
  throw new Error(`No row has the field "${key}"; set "key" to the one that tells rows apart. ${advice}`);
}
