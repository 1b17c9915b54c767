/** Rows as a Parquet file, and back. Both ways hold only one row group in memory. */

import type { FileHandle } from 'node:fs/promises';
import { asyncBufferFromFile, parquetMetadataAsync, parquetRead, type SchemaElement } from 'hyparquet';
import { ByteWriter, ParquetWriter } from 'hyparquet-writer';
import { type Cell, MAX_COLUMNS, MORE, type Row, textOf, timeOf, withOverflow } from './cells.js';

/** A row group is encoded in one go on the main thread, so it is kept small. */
const GROUP_ROWS = 10_000;
const GROUP_TEXT = 16_000_000;
const CREATED_BY = 'contraflow';

type Kind = 'boolean' | 'number' | 'time' | 'text';

/** Every number is a double, so that files agree on a column's type whether or not its values happened to be whole. */
const ELEMENTS: Record<Kind, Omit<SchemaElement, 'name'>> = {
  boolean: { type: 'BOOLEAN' },
  number: { type: 'DOUBLE' },
  time: {
    type: 'INT64',
    converted_type: 'TIMESTAMP_MILLIS',
    logical_type: { type: 'TIMESTAMP', isAdjustedToUTC: true, unit: 'MILLIS' },
  },
  text: { type: 'BYTE_ARRAY', converted_type: 'UTF8' },
};

function kindOf(cell: Exclude<Cell, null>): Kind {
  if (cell instanceof Date) return 'time';
  if (typeof cell !== 'string') return typeof cell as Kind;
  return timeOf(cell) === undefined || /\.\d{4}/.test(cell) ? 'text' : 'time';
}

function asKind(cell: Cell | undefined, kind: Kind): Cell {
  if (cell === null || cell === undefined) return null;
  if (kind === 'text') return textOf(cell);
  return kind === 'time' && typeof cell === 'string' ? new Date(cell) : cell;
}

/** Some rows at a time. */
export type Rows = AsyncIterable<Row[]>;

/** A file that `writeParquet` wrote. */
export interface ParquetFile {
  count: number;
  /** What its writer noted. */
  stamp: string | undefined;
  kinds: Map<string, Kind>;
  rows(): Rows;
}

/** Undefined if it is another program's file, or no Parquet. */
export async function openParquet(path: string): Promise<ParquetFile | undefined> {
  const file = await asyncBufferFromFile(path);
  const metadata = await parquetMetadataAsync(file).catch((error: NodeJS.ErrnoException) => {
    if (error.syscall) throw error;
  });
  if (!metadata || metadata.created_by !== CREATED_BY) return undefined;
  const elements = metadata.schema.slice(1);
  const kindOfType = (type: unknown): Kind =>
    (Object.keys(ELEMENTS) as Kind[]).find((kind) => ELEMENTS[kind].type === type) ?? 'text';
  return {
    count: Number(metadata.num_rows),
    stamp: metadata.key_value_metadata?.find(({ key }) => key === CREATED_BY)?.value,
    kinds: new Map(elements.map(({ name, type }) => [name, kindOfType(type)])),
    async *rows() {
      let rowStart = 0;
      for (const group of metadata.row_groups) {
        const rowEnd = rowStart + Number(group.num_rows);
        const read: Cell[][] = [];
        await parquetRead({ file, metadata, rowStart, rowEnd, onComplete: (rows) => read.push(...rows) });
        yield read.map((cells) => new Map(elements.map(({ name }, index) => [name, cells[index]])));
        rowStart = rowEnd;
      }
    },
  };
}

/** Writes the rows of `earlier`, and then the new ones. Those are read twice, first for the types of their columns. */
export async function writeParquet(
  file: FileHandle,
  earlier: ParquetFile | undefined,
  added: () => Rows,
  stamp: string,
): Promise<void> {
  const kinds = await kindsOf(added(), new Map(earlier?.kinds));
  const bytes = new ByteWriter();
  const flush = async (): Promise<void> => {
    await file.appendFile(new Uint8Array(bytes.buffer, 0, bytes.index));
    bytes.index = 0;
  };
  const elements = [...kinds].map(
    ([name, kind]): SchemaElement => ({ name, repetition_type: 'OPTIONAL', ...ELEMENTS[kind] }),
  );
  const writer = new ParquetWriter({
    writer: bytes,
    schema: [{ name: 'root', num_children: kinds.size }, ...elements],
    createdBy: CREATED_BY,
    kvMetadata: [{ key: CREATED_BY, value: stamp }],
  });

  let [group, text]: [Row[], number] = [[], 0];
  const writeGroup = async (): Promise<void> => {
    const columnData = [...kinds].map(([name, kind]) => ({
      name,
      data: group.map((row) => asKind(row.get(name), kind)),
    }));
    await writer.write({ columnData, rowGroupSize: GROUP_ROWS });
    [group, text] = [[], 0];
    await flush();
  };
  for (const source of [earlier?.rows() ?? [], added()]) {
    for await (const rows of source) {
      for (const row of rows) {
        for (const cell of row.values()) if (typeof cell === 'string') text += cell.length;
        group.push(kinds.has(MORE) ? withOverflow(row, (name) => kinds.has(name) || row.get(name) === null) : row);
        if (group.length === GROUP_ROWS || text > GROUP_TEXT) await writeGroup();
      }
    }
  }
  await writeGroup();
  await writer.finish();
  await flush();
}

/** A field that is always null gets no column, since a guess at its type could clash with another file's. */
async function kindsOf(source: Rows, kinds: Map<string, Kind>): Promise<Map<string, Kind>> {
  for await (const rows of source) {
    for (const row of rows) {
      for (const [name, cell] of row) {
        if (cell === null) continue;
        const known = kinds.get(name);
        if (known === 'text') continue;
        // Only text holds values of two kinds.
        if (known) kinds.set(name, known === kindOf(cell) ? known : 'text');
        else if (kinds.size < MAX_COLUMNS) kinds.set(name, kindOf(cell));
        else kinds.set(MORE, 'text');
      }
    }
  }
  return kinds.size > 0 ? kinds : kinds.set('value', 'text');
}
