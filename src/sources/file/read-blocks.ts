import { existsSync } from 'node:fs';
import { ContraflowError, messageOf } from '../../base/errors.js';
import type { Block } from '../../connector/connector.js';
import { readContent } from '../../formats/content.js';
import type { CsvSettings } from '../../formats/csv-layout.js';
import { type Framer, LineError } from '../../formats/framer.js';
import { jsonFramer, ndjsonFramer } from '../../formats/json.js';
import { lineFramer } from '../../formats/lines.js';
import { msgpackFramer } from '../../formats/msgpack.js';
import type { Logger } from '../../telemetry/logger.js';
import type { FileFormat } from '../../workflow/spec.js';
import { timestampReader } from '../timestamp.js';
import { BlockCutter } from './block-cutter.js';
import { captureFramer } from './capture-framer.js';
import { contentAfter, type Position, START } from './position.js';

const framers: Record<FileFormat, (settings: CsvSettings) => Framer | Promise<Framer>> = {
  ndjson: () => ndjsonFramer,
  text: () => lineFramer(),
  json: () => jsonFramer,
  msgpack: () => msgpackFramer,
  capture: () => captureFramer,
  csv: async (settings) => new (await import('../../formats/csv.js')).CsvFramer(settings),
  gpx: async () => (await import('../../formats/gpx.js')).gpxFramer,
  nmea: async () => new (await import('../../formats/nmea.js')).NmeaFramer(timestampReader()),
  protobuf: async () => (await import('../../formats/feed-message.js')).feedMessageFramer,
};

const causes: Record<string, string> = {
  ENOENT: 'The file does not exist',
  EISDIR: 'This is a folder, not a file',
  EACCES: 'This user may not read the file',
};

const holdsText = (format: FileFormat): boolean => format !== 'msgpack' && format !== 'protobuf';

/** Whether the file still begins with all that was read up to the position. */
export async function stillHolds(
  { path, format }: { path: string; format: FileFormat },
  position: string,
): Promise<boolean> {
  if (!existsSync(path)) return false;
  const rest = await contentAfter(readContent(path, holdsText(format)), JSON.parse(position) as Position);
  // Leaving the loop closes the file.
  for await (const _chunk of rest ?? []) return true;
  return false;
}

export async function* readBlocks(
  { path, format, ...settings }: { path: string; format: FileFormat } & CsvSettings,
  position: string | undefined,
  log: Logger,
): AsyncGenerator<Block> {
  const isText = holdsText(format);
  let cutter: BlockCutter | undefined;
  try {
    const framer = await framers[format](settings);
    const stored = position === undefined ? undefined : (JSON.parse(position) as Position);
    const rest = stored && (await contentAfter(readContent(path, isText), stored));
    if (stored && !rest) log.warn({ path }, 'The file was replaced since it was last read; reading it from the start');
    cutter = new BlockCutter(framer, isText, stored && rest ? stored : START);
    for await (const chunk of rest ?? readContent(path, isText)) yield* cutter.push(chunk, false);
    yield* cutter.push(Buffer.alloc(0), true);
    yield* cutter.flush();
    if (Object.keys(cutter.passed).length > 0)
      log.info({ path, ...cutter.passed }, 'Passed over rows that hold no record');
  } catch (error) {
    if (cutter) yield* cutter.flush();
    const known = causes[(error as NodeJS.ErrnoException).code ?? ''];
    const ahead = error instanceof LineError ? error.linesAhead : 0;
    const place = { file: path, line: known || !cutter ? undefined : cutter.line + ahead };
    throw new ContraflowError('SOURCE_FAILED', { message: known ?? messageOf(error), place }, { cause: error });
  }
}
