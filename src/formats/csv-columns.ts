/** An optional field that names no column would be absent from every fix without a word, so the header is checked. */
import { MAX_PAYLOAD_BYTES, tooLarge } from '../base/limits.js';
import { pathsOf, timeFieldOf } from '../workflow/field-spec.js';
import type { FieldSpec, SourceSpec } from '../workflow/spec.js';
import { didYouMean } from '../workflow/suggest.js';
import { readContent } from './content.js';
import { type CsvLayout, type CsvSettings, readPreamble } from './csv-layout.js';
import { textColumns } from './csv-numbers.js';
import { foldName } from './loose-reader.js';

export type ColumnMapping = Pick<SourceSpec, 'fields' | 'time' | 'profile'>;

export interface MissingColumn {
  /** The setting that names it, from the source. */
  path: string[];
  message: string;
}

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
export type ColumnRole = 'text' | 'id' | 'time' | 'serial' | undefined;

export function columnRoles(mapping: ColumnMapping, { columns, numbers }: CsvLayout): ColumnRole[] {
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
