/** Reads the JSON, YAML or CSV file that a param names with `$file`. Tables read their JSON and CSV here too. */

import { readFile, stat } from 'node:fs/promises';
import { extname } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { parseDocument } from 'yaml';
import { decodeText } from '../base/encoding.js';
import { ContraflowError, messageOf } from '../base/errors.js';
import { CsvFramer } from './csv/framer.js';
import type { CsvLayout, CsvSettings } from './csv/layout.js';
import type { Frame } from './framer.js';
import { exactInteger, parseExactJson } from './json.js';

/** Every revision of the plan, and every worker, holds a copy. */
const MAX_MEGABYTES = 32;
/** The main thread does other work after so many. */
const ROWS_AT_ONCE = 2000;

/** `offset` counts characters of the text. */
export type Refuse = (message: string, offset?: number) => never;
type Reader = (text: string, refuse: Refuse) => unknown;

const readRows: Reader = async (text, refuse) => (await readCsv(text, refuse)).rows;

const READERS: Record<string, Reader> = {
  '.json': readJson,
  '.geojson': readJson,
  '.yaml': readYaml,
  '.yml': readYaml,
  '.csv': readRows,
  '.tsv': readRows,
  '.txt': readRows,
};

/** The content of a file that a param names. A fault inside the file is a ContraflowError with its line. */
export async function readDataFile(file: string): Promise<unknown> {
  const read = READERS[extname(file).toLowerCase()];
  if (!read) throw new Error(`$file cannot read ${file}; it reads files ending in ${Object.keys(READERS).join(', ')}`);
  if ((await stat(file)).size > MAX_MEGABYTES * 2 ** 20) {
    throw new Error(`${file} is over ${MAX_MEGABYTES} MB, the most that $file reads`);
  }
  const text = textOfFile(await readFile(file));
  const refuse = refuserIn(file, text);
  if (text.trim() === '') refuse('the file is empty');
  // A plan is stored as JSON, and must compare equal to itself when it is read back.
  return JSON.parse(JSON.stringify(await read(text, refuse)));
}

export function textOfFile(bytes: Uint8Array): string {
  return decodeText(bytes).replace(/\r\n?/g, '\n');
}

export function lineAt(text: string, offset: number): number {
  return text.slice(0, offset).split('\n').length;
}

export function refuserIn(file: string, text: string): Refuse {
  return (message, offset) => {
    const line = offset === undefined ? undefined : lineAt(text, offset);
    throw new ContraflowError('WORKFLOW_INVALID', { message, place: { file, line } });
  };
}

export function readJson(text: string, refuse: Refuse): unknown {
  try {
    return parseExactJson(text);
  } catch (error) {
    const message = messageOf(error);
    const position = /at position (\d+)/.exec(message)?.[1];
    // V8 quotes the text around an unexpected token instead of giving its position.
    const around = /, (\.\.\.)?"(.*)"(?:\.\.\.)? is not valid JSON$/s.exec(message);
    const quotedAt = around ? text.indexOf(around[2]) + (around[1] ? 10 : 0) : text.trimEnd().length;
    const cause = message.replace(/( in JSON)? at position.*|, (\.\.\.)?".*/s, '');
    return refuse(`bad JSON: ${cause}`, position ? Number(position) : quotedAt);
  }
}

function readYaml(text: string, refuse: Refuse): unknown {
  const document = parseDocument(text, { prettyErrors: false, merge: true, intAsBigInt: true });
  const [error] = document.errors;
  const exact = (_key: unknown, value: unknown): unknown => (typeof value === 'bigint' ? exactInteger(value) : value);
  return error ? refuse(`bad YAML: ${error.message}`, error.pos[0]) : document.toJS({ reviver: exact });
}

export interface CsvTable {
  columns: string[];
  rows: Record<string, unknown>[];
}

/**
 * Reads rows as a file source does, so that an id is the same value in a table as in a feed. `idColumn` picks one
 * whose cells stay text, as a vehicle's id does.
 */
export async function readCsv(
  text: string,
  refuse: Refuse,
  settings: CsvSettings = {},
  idColumn?: (columns: string[]) => string,
): Promise<CsvTable> {
  const bytes = Buffer.from(text);
  const rows: CsvTable['rows'] = [];
  let layout: CsvLayout | undefined;
  let at = 0;
  const fail = (error: unknown): never => refuse(messageOf(error), bytes.toString('utf8', 0, at).length);
  const next = (framer: CsvFramer): Frame<CsvLayout> | undefined => {
    try {
      return framer.next(bytes, at, true, layout);
    } catch (error) {
      return fail(error);
    }
  };
  const id = idColumn?.(next(new CsvFramer(settings))?.state?.columns ?? []);
  const framer = new CsvFramer({ ...settings, ...(id !== undefined && { fields: { vehicle: { from: id } } }) });
  while (at < bytes.length) {
    const frame = next(framer);
    if (!frame) break;
    if (frame.message?.fault) fail(frame.message.fault);
    if (frame.message && rows.push(JSON.parse(frame.message.payload.toString())) % ROWS_AT_ONCE === 0) await nextTurn();
    layout = frame.state ?? layout;
    at = frame.end;
  }
  return { columns: layout?.columns ?? [], rows };
}
