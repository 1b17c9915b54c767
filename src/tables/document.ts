/** Finds a table's rows in CSV, JSON or GeoJSON. What is not a table is refused, so that it cannot empty one. */

import { DEFAULT_TABLE_KEY, type TableContent } from '../connector/define.js';
import { type Refuse, readCsv, readJson } from '../formats/data-file.js';
import { isRoundedId, looseReader, ROUNDED } from '../formats/values.js';
import { listsIn } from '../sources/http-poll/split.js';
import { describeFields, fieldReader, isRecord } from '../workflow/field-reader.js';
import { foldName, suggestOrList } from '../workflow/suggest.js';
import type { DocumentSpec } from './settings.js';

type Fields = Record<string, unknown>;

export interface TableDocument {
  rows: TableContent;
  /** Only of CSV, which unlike JSON does not show whether it is complete. */
  csvKeys?: Set<string>;
}

/** What servers call the map around their answer. No row is taken to have such a key. */
const WRAPPER = /^(data|results?|response|payload|_embedded)$/i;
const DEEPEST_LIST = 4;

/** `text` has line feeds alone. */
export async function readDocument(text: string, spec: DocumentSpec, refuse: Refuse): Promise<TableDocument> {
  const first = /\S/.exec(text)?.[0];
  if (first === undefined) refuse('it is empty');
  if (first === '<') refuse('it is a web page or XML, and not CSV, JSON or GeoJSON');
  if (text.startsWith('PK\x03\x04')) refuse('it is a zip archive or a spreadsheet; unpack it, or save it as CSV');
  if (/^\s*\{.*\}[ \t]*\n\s*\{/.test(text))
    refuse('it has a JSON value on each line; put them in one list, or save it as CSV');
  const isCsv = spec.format ? spec.format === 'csv' : first !== '{' && first !== '[';
  return isCsv ? csvTable(text, spec, refuse) : { rows: rowsIn(readJson(text, refuse), spec, refuse) };
}

async function csvTable(text: string, spec: DocumentSpec, refuse: Refuse): Promise<TableDocument> {
  const { key = DEFAULT_TABLE_KEY, delimiter, decimal } = spec;
  const columnIn = (columns: string[]): string =>
    columns.find((name) => name === key) ??
    columns.find((name) => foldName(name) === foldName(key)) ??
    refuse(
      `it has no column "${key}"; set "key" to the one that tells rows apart. ${suggestOrList(key, columns) ?? ''}`,
    );
  const refuseAsTable: Refuse = (message, offset) => refuse(message.replace("the source's", "the table's"), offset);
  const { columns, rows } = await readCsv(text, refuseAsTable, { header: true, delimiter, decimal }, columnIn);
  const column = columnIn(columns);
  const csvKeys = new Set(rows.flatMap((row) => (row[column] === undefined ? [] : String(row[column]))));
  if (rows.length > 0 && csvKeys.size === 0) refuse(`its key column "${column}" is empty`);
  for (const id of csvKeys) if (isRoundedId(id)) refuse(`the key ${id} ${ROUNDED}`, text.indexOf(id));
  // An empty cell is null, as in a database, so a column is there even while it is empty.
  const blank = Object.fromEntries(columns.flatMap((name, at) => (name === String(at) ? [] : [[name, null]])));
  return { rows: rows.map((row) => ({ ...blank, ...row })), csvKeys };
}

export function rowsIn(json: unknown, spec: Pick<DocumentSpec, 'key' | 'records'>, refuse: Refuse): TableContent {
  const { records, key = DEFAULT_TABLE_KEY } = spec;
  if (records === undefined) return findRows(json, key, refuse);
  const found = records === '.' ? json : fieldReader(records)(json);
  return asRows(found) ?? refuse(`it has no rows at "${records}", which "records" names; ${describeFields(json)}`);
}

const isGeoJson = (value: Fields): boolean => value.type === 'FeatureCollection' || value.type === 'Feature';

function asRows(value: unknown): TableContent | undefined {
  if (Array.isArray(value)) return value.length > 0 && value.every(isFeature) ? featureRows(value) : value;
  if (!isRecord(value)) return undefined;
  if (!isGeoJson(value)) return new Map(Object.entries(value));
  const features = isFeature(value) ? [value] : value.features;
  return Array.isArray(features) ? featureRows(features) : undefined;
}

function findRows(json: unknown, key: string, refuse: Refuse): TableContent {
  const advice = 'set "records" to where the rows are, or to "." to take it whole as rows by key';
  if (!isRecord(json) || isGeoJson(json)) return asRows(json) ?? refuse(`it holds no rows; ${describeFields(json)}`);
  const { error, errors, ...rest } = json;
  if ([error, errors].flat().some(Boolean)) refuse(`it reports an error; if it is the table, ${advice}`);
  const wrapper = Object.keys(rest).find((name) => WRAPPER.test(name) && isRecord(rest[name]));
  if (wrapper === undefined && Object.values(json).every(isRecord)) return new Map(Object.entries(json));
  const [lists, keyOf] = [listsIn(rest, '', DEEPEST_LIST), looseReader(key)];
  // An empty list counts, or a table whose last row has gone would turn into another list of the same answer.
  const keyed = lists.filter(({ items }) => items.length === 0 || items.some((item) => keyOf(item) !== undefined));
  const chosen = keyed.some(({ items }) => items.length > 0) ? keyed : lists;
  if (wrapper !== undefined && chosen.every(({ path }) => path.startsWith(`${wrapper}.`)))
    return findRows(rest[wrapper], key, refuse);
  if (chosen.length === 1) return asRows(chosen[0].items) as TableContent;
  const paths = chosen.slice(0, 5).map(({ path }) => `"${path}"`);
  const found = paths.length > 0 ? `it holds the lists ${paths.join(' and ')}` : describeFields(json);
  return refuse(`${found}; ${advice}`);
}

const isFeature = (value: unknown): boolean => isRecord(value) && value.type === 'Feature';
const isName = (value: unknown): boolean => typeof value === 'number' || (typeof value === 'string' && value !== '');
const [idOf, nameOf] = [looseReader('id'), looseReader('name')];

/** A feature's row has its properties, its `geometry`, and the `id` that it would have as a zone. */
function featureRows(features: unknown[]): Fields[] {
  const uses = new Map<unknown, number>();
  return features.map((item, at) => {
    const { id, properties, geometry = null } = isRecord(item) ? item : ({} as Fields);
    const name = [nameOf(properties), at + 1].find(isName);
    // Names may repeat, and each feature must still be a row.
    const use = (uses.get(name) ?? 0) + 1;
    uses.set(name, use);
    const key = [id, idOf(properties)].find(isName) ?? (use === 1 ? name : `${name} (${use})`);
    return { ...(isRecord(properties) && properties), id: key, geometry };
  });
}
