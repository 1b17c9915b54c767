/** The file sink: its settings, and the choice of a writer for its path and format. */

import { stat } from 'node:fs/promises';
import { basename, extname, join } from 'node:path';
import { crc32 } from 'node:zlib';
import { ContraflowError, messageOf } from '../base/errors.js';
import { Mutex } from '../base/waiting.js';
import { type BytesWriter, defineSink, type OpenContext, type Receipt } from '../connector/define.js';
import { toLines } from '../formats/encoder.js';
import type { OutputRecord } from '../storage/output-records.js';
import type { Logger } from '../telemetry/logger.js';
import { pathTemplateProblem, splitPath } from '../workflow/path-template.js';
import { sinkKeys, sourceKeys } from '../workflow/schema/nodes.js';
import { mapping, oneOf, text } from '../workflow/schema/values.js';
import type { CommonSinkSpec } from '../workflow/spec.js';
import { AppendedFile } from './file/appended-file.js';
import { FileSet, stepOf } from './file/file-set.js';

const FORMATS = ['ndjson', 'csv', 'parquet'] as const;
type Format = (typeof FORMATS)[number];
const BY_EXTENSION: Record<string, Format | undefined> = { '.csv': 'csv', '.tsv': 'csv', '.parquet': 'parquet' };

export interface FileSinkSpec extends CommonSinkSpec {
  /** It may hold fields, as in `archive/{date}/{vehicle}.ndjson`. */
  path: string;
  /** Left out: by the extension. */
  format?: Format;
  /** Of the dates and hours in `path`. Left out: UTC. */
  timezone?: string;
}

const formatOf = ({ path, format }: FileSinkSpec): Format =>
  format ?? BY_EXTENSION[extname(path).toLowerCase()] ?? 'ndjson';

export const fileSink = defineSink({
  description: 'Adds each record to a file of JSON lines, CSV or Parquet.',
  settings: mapping({
    ...sinkKeys('file'),
    path: text('the path of a file', pathTemplateProblem),
    format: oneOf(FORMATS).optional(),
    timezone: sourceKeys.timezone,
  }),
  docs: {
    path: "The file, from the workflow's folder. {date} and {field} are filled in from the record.",
    format: 'Left out: csv for .csv and .tsv, parquet for .parquet, and otherwise ndjson.',
    timezone: 'For {date} and {hour} in the path. Left out: UTC.',
  },
  paths: { path: 'output' },
  route: { setting: 'path', holds: 'path' },
  inspect: checkFile,
  open: (spec, context) => new FileSink(spec, context),
});

/** Throws if the sink's one file is there, and cannot take CSV. */
async function checkFile(spec: FileSinkSpec): Promise<void> {
  const { file } = splitPath(spec.path);
  if (file && formatOf(spec) === 'csv') await (await import('./file/csv.js')).readHeader(file);
}

class FileSink implements BytesWriter {
  private readonly calls = new Mutex();
  private writer: BytesWriter | undefined;

  constructor(
    private readonly spec: FileSinkSpec,
    private readonly context: OpenContext,
  ) {}

  start(stored: string | undefined): Promise<string | undefined> {
    return this.attempt(async () => {
      await checkFile(this.spec);
      const [writer, spool] = await writerOf(this.spec, this.context);
      this.writer = writer;
      const step = stepOf(stored);
      const isOwn = !step || (step.spool === spool && !(writer instanceof OneFile));
      if (!isOwn && step.spool) await this.publishLeft(step.spool);
      return writer.start?.(isOwn ? stored : undefined);
    });
  }

  writeBytes(records: OutputRecord[], receipt: Receipt): Promise<string | undefined> {
    return this.attempt(async () => {
      if (!this.writer) throw new Error('the sink is closed');
      return this.writer.writeBytes(records, receipt);
    });
  }

  finish(): Promise<void> {
    return this.attempt(async () => this.writer?.finish?.());
  }

  close(): Promise<void> {
    return this.calls.run(async () => {
      await this.writer?.close?.();
      this.writer = undefined;
    });
  }

  /** The path has changed since a crash, and rows may wait for the old one. A fault there must not stop the new one. */
  private async publishLeft(folder: string): Promise<void> {
    const { Spool } = await import('./file/parquet.js');
    const spool = Spool.at(folder);
    // Records that it had not settled will go to the new path, so no repeat will come to it.
    spool.files = undefined;
    await spool.publish().catch((error) => {
      const message = 'A Parquet file of the earlier path cannot be written; its rows stay in this folder';
      this.context.log.warn({ problem: messageOf(error), folder }, message);
    });
  }

  private attempt<T>(work: () => Promise<T>): Promise<T> {
    return this.calls.run(work).catch((error: unknown) => {
      const problem = { message: `Cannot write the file: ${messageOf(error)}`, place: { file: this.spec.path } };
      throw new ContraflowError('SINK_FAILED', problem, { cause: error });
    });
  }
}

async function writerOf(spec: FileSinkSpec, context: OpenContext): Promise<[BytesWriter, spool?: string]> {
  const { folder, name, file } = splitPath(spec.path);
  const format = formatOf(spec);
  if (file && format === 'ndjson') return [new OneFile(file, context.log)];
  const nameOf = ({ route }: OutputRecord): string => (file ? basename(file) : route);
  if (format === 'parquet') {
    const { ParquetSink } = await import('./file/parquet.js');
    const spool = join(folder, `.contraflow-${crc32(file ? basename(file) : name).toString(16)}`);
    return [new ParquetSink(spool, nameOf, context), spool];
  }
  const prepare =
    format === 'csv'
      ? (await import('./file/csv.js')).prepareCsv
      : (_path: string, records: OutputRecord[]) => ({ lines: toLines(records) });
  return [new FileSet({ nameOf, pathOf: (below) => join(folder, below), prepare }, context.signal)];
}

/** One NDJSON file stays open, and its own mark says all, so a write need not wait for the mark to be stored. */
class OneFile implements BytesWriter {
  private file: AppendedFile | undefined;

  constructor(
    private readonly path: string,
    private readonly log: Logger,
  ) {}

  async start(mark: string | undefined): Promise<string | undefined> {
    this.file = await AppendedFile.open(this.path);
    if (mark === undefined || !this.file.stats.isFile()) return this.file.endMark();
    await this.file.resume(mark);
    return mark;
  }

  async writeBytes(records: OutputRecord[]): Promise<string | undefined> {
    const named = await stat(this.path).catch(() => undefined);
    if (!this.file || named?.ino !== this.file.stats.ino || named.dev !== this.file.stats.dev) {
      this.log.info({ path: this.path }, 'The output file was moved or deleted; starting a new one');
      await this.close();
      this.file = await AppendedFile.open(this.path);
    }
    return this.file.append(toLines(records));
  }

  async close(): Promise<void> {
    await this.file?.close();
  }
}
