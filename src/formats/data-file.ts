/** Reads the JSON, YAML or CSV file that a param names with `$file`. */

import { readFile, stat } from 'node:fs/promises';
import { extname } from 'node:path';
import { parseDocument } from 'yaml';
import { decodeText } from '../base/encoding.js';
import { ContraflowError, messageOf } from '../base/errors.js';
import { CsvFramer } from './csv/framer.js';
import type { CsvLayout } from './csv/layout.js';
import { exactInteger, parseExactJson } from './json.js';

/** Every revision of the plan, and every worker, holds a copy. */
const MAX_MEGABYTES = 32;

/** `offset` counts characters of the text. */
type Refuse = (message: string, offset?: number) => never;
type Reader = (text: string, refuse: Refuse) => unknown;

const READERS: Record<string, Reader> = {
  '.json': readJson,
  '.geojson': readJson,
  '.yaml': readYaml,
  '.yml': readYaml,
  '.csv': readCsv,
  '.tsv': readCsv,
  '.txt': readCsv,
};

/** The content of a file that a param names. A fault inside the file is a ContraflowError with its line. */
export async function readDataFile(file: string): Promise<unknown> {
  const read = READERS[extname(file).toLowerCase()];
  if (!read) throw new Error(`$file cannot read ${file}; it reads files ending in ${Object.keys(READERS).join(', ')}`);
  if ((await stat(file)).size > MAX_MEGABYTES * 2 ** 20) {
    throw new Error(`${file} is over ${MAX_MEGABYTES} MB, the most that $file reads`);
  }
  const text = decodeText(await readFile(file)).replace(/\r\n?/g, '\n');
  const refuse: Refuse = (message, offset) => {
    const line = offset === undefined ? undefined : text.slice(0, offset).split('\n').length;
    throw new ContraflowError('WORKFLOW_INVALID', { message, place: { file, line } });
  };
  if (text.trim() === '') refuse('the file is empty');
  // A plan is stored as JSON, and must compare equal to itself when it is read back.
  return JSON.parse(JSON.stringify(read(text, refuse)));
}

function readJson(text: string, refuse: Refuse): unknown {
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

/** Reads rows as a file source does, so that an id is the same value in a table as in a feed. */
function readCsv(text: string, refuse: Refuse): unknown[] {
  const bytes = Buffer.from(text);
  const framer = new CsvFramer();
  const rows: unknown[] = [];
  let layout: CsvLayout | undefined;
  let at = 0;
  try {
    while (at < bytes.length) {
      const frame = framer.next(bytes, at, true, layout);
      if (!frame) break;
      if (frame.message?.fault) throw new Error(frame.message.fault);
      if (frame.message) rows.push(JSON.parse(frame.message.payload.toString()));
      layout = frame.state ?? layout;
      at = frame.end;
    }
  } catch (error) {
    refuse(messageOf(error), bytes.toString('utf8', 0, at).length);
  }
  return rows;
}
