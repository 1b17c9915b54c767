/** The rule: unless one file has a stated `lateness`, a source gives its rows in order of time, and else as they stand. */
import { stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { ContraflowError } from '../../base/errors.js';
import type { Block, ConnectorContext, ReadOptions } from '../../connector/connector.js';
import { type MatchingFiles, matchingFiles, noMatch, vehicleOfFile } from '../../runtime/load/matching-files.js';
import type { RawMessage } from '../../storage/entries.js';
import { type Logger, silentLogger } from '../../telemetry/logger.js';
import { usesArrivalTime } from '../../workflow/profiles.js';
import type { FileSourceSpec } from '../../workflow/spec.js';
import { isFullBlock, type Position, readBlocks, stillHolds } from './blocks.js';
import { compareRows, mergeSort, type Row, type RowKey } from './merge-sort.js';
import { LocalRows, type RowTimer, rowTimer, type TakeRow } from './row-times.js';

/** Before any time, and unlike -Infinity it survives JSON. */
const NO_TIME_YET = -Number.MAX_VALUE;

interface Pass {
  log: Logger;
  /** The stretches have their ends already. Otherwise the pass reads each file to its end, and fills them in. */
  isMeasured?: boolean;
  /** Only the rows after it are wanted. */
  after?: RowKey;
  /** Files that are no longer what the ledger describes. */
  lost?: Set<Stretch>;
}

interface Timing {
  timeRow: RowTimer;
  local?: LocalRows;
  take: TakeRow;
}

/** One reading of a file source, from a position to the end. */
export class OrderedReader {
  private readonly files: MatchingFiles;
  /** What ended a lone file early. It fails the source once the rows before it are given. */
  private damage: unknown;
  /** Whether a row may lie in an hour that the clocks repeat. Looking through the file can rule that out. */
  private mayRepeat = true;

  constructor(
    private readonly spec: FileSourceSpec,
    private readonly context: ConnectorContext,
    private readonly options: ReadOptions = {},
  ) {
    this.files = matchingFiles(spec.path);
  }

  async *read(position: string | undefined): AsyncGenerator<Block> {
    const { path, ...settings } = this.spec;
    const { log } = this.context;
    const { isGlob } = this.files;
    const { ledger: earlier, after, plain } = progressOf(position, this.options.note);
    if (earlier && after) yield* this.finishRound(earlier, after);

    const reached = new Map(earlier?.stretches.map(({ name, until }) => [name, until]));
    const stretches = this.names().map((name) => ({ name, from: reached.get(name) ?? plain, rows: 0 }));
    const ledger: Ledger = { settings, stretches, sorted: true };
    if (isGlob || (await this.needsOrder())) ledger.sorted = await this.isSorted(ledger);
    if (ledger.sorted && !isGlob) {
      const timing = this.mayRepeat && isLocal(settings) ? this.timing(settings, () => {}) : undefined;
      return yield* this.blocksOfFile(settings, stretches[0], log, timing);
    }
    if (!ledger.sorted) log.info({ path }, 'The rows are not in order of time; sorting them first');
    yield* this.round(ledger, { log, isMeasured: ledger.sorted });
    if (this.damage) throw this.damage;
  }

  /** A glob leaves out the workflow's own output, which a second run would otherwise take for new input. */
  private names(): string[] {
    const { folder, names } = this.files;
    const sinks = Object.values(this.context.currentSpec?.().sinks ?? {});
    const outputs = new Set(sinks.map((sink) => sink.type === 'file' && sink.path));
    const inputs = names.filter((name) => !outputs.has(join(folder, name)));
    if (inputs.length === 0) throw new ContraflowError('SOURCE_FAILED', noMatch(this.spec.path));
    return inputs;
  }

  /** A pipe can be read only once, and may never end. */
  private async needsOrder(): Promise<boolean> {
    const { lateness, format, path } = this.spec;
    if (lateness !== undefined || (usesArrivalTime(this.spec) && format !== 'capture')) return false;
    return (await stat(path).catch(() => undefined))?.isFile() === true;
  }

  private async isSorted(ledger: Ledger): Promise<boolean> {
    let newest = NO_TIME_YET;
    for await (const rows of this.rows(ledger, { log: silentLogger })) {
      for (const { time } of rows) {
        if (time < newest) return false;
        newest = time;
      }
    }
    return true;
  }

  private async *finishRound(ledger: Ledger, after: RowKey): AsyncGenerator<Block> {
    const lost = new Set<Stretch>();
    for (const stretch of ledger.stretches) {
      this.options.signal?.throwIfAborted();
      const file = { path: join(this.files.folder, stretch.name), format: ledger.settings.format };
      if (stretch.rows === 0 || (await stillHolds(file, stretch.until as string))) continue;
      this.context.log.warn({ path: file.path }, 'The file was removed or replaced before all of it was read');
      lost.add(stretch);
    }
    yield* this.round(ledger, { log: silentLogger, isMeasured: true, after, lost });
  }

  private round(ledger: Ledger, pass: Pass): AsyncGenerator<Block> {
    const { dataDir = tmpdir(), instanceId } = this.context;
    const rows = this.rows(ledger, pass);
    return blocksOf(ledger.sorted ? rows : mergeSort(rows, join(dataDir, `sort-${instanceId}.tmp`)), ledger);
  }

  /** The rows as they stand, file after file. One with no readable time takes that of the row before, and stays by it. */
  private async *rows({ settings, stretches }: Ledger, { log, isMeasured, after, lost }: Pass): AsyncGenerator<Row[]> {
    let rows: Row[] = [];
    let number = 0;
    let limit = Infinity;
    let time = NO_TIME_YET;
    const take: TakeRow = (message, own) => {
      if (Number.isFinite(own)) time = own;
      const row = { time, number: number++, message };
      if (row.number < limit && (!after || compareRows(row, after) > 0)) rows.push(row);
    };
    const timing = this.timing(settings, take);
    for (const stretch of stretches) {
      const first = number;
      // A row's place must not depend on another file, which may be gone at the next start.
      time = NO_TIME_YET;
      if (isMeasured) limit = first + stretch.rows;
      else stretch.until = stretch.from;
      try {
        const isEmpty = isMeasured && (stretch.rows === 0 || lost?.has(stretch));
        for await (const { position } of isEmpty ? [] : this.blocksOfFile(settings, stretch, log, timing)) {
          if (!isMeasured) stretch.until = position;
          yield rows;
          rows = [];
          if (number > limit) break;
        }
      } catch (error) {
        // Of a glob nothing is given, so that the results are whole once the file is mended or taken away.
        if (this.files.isGlob || this.options.signal?.aborted) throw error;
        if (!isMeasured) this.damage = error;
        else if (number < limit) throw error;
      }
      if (isMeasured) number = limit;
      else stretch.rows = number - first;
    }
    if (!isMeasured) this.mayRepeat = timing.local?.hasRepeats === true;
  }

  private timing(settings: Ledger['settings'], take: TakeRow): Timing {
    const timeRow = rowTimer({ ...settings, path: this.spec.path });
    if (!isLocal(settings)) return { timeRow, take };
    const local = new LocalRows(settings.timezone as string, timeRow);
    return { timeRow, local, take: (message, time) => take(message, local.settle(message, time)) };
  }

  private async *blocksOfFile(
    settings: Ledger['settings'],
    { name, from }: Stretch,
    log: Logger,
    timing?: Timing,
  ): AsyncGenerator<Block> {
    const { folder, isGlob } = this.files;
    const path = isGlob ? join(folder, name) : this.spec.path;
    const topic = namesVehicle(settings) ? vehicleOfFile(name, this.spec.path) : undefined;
    const local = timing?.local;
    if (local) local.course = (JSON.parse(from ?? '{}') as Partial<Position>).course ?? { trend: 0 };
    for await (const block of readBlocks({ ...settings, path }, from, log)) {
      this.options.signal?.throwIfAborted();
      if (topic !== undefined) for (const message of block.messages) message.topic = topic;
      if (isGlob) for (const message of block.messages) message.file = path;
      if (timing) for (const message of block.messages) timing.timeRow(message, timing.take);
      // A start in the middle of the repeated hour must know which pass it is in.
      if (local) block.position = JSON.stringify({ ...JSON.parse(block.position), course: local.course });
      yield block;
    }
  }
}

/** Whether the file's name stands for the vehicle. It is journalled as the topic, where `fields` looks for it. */
function namesVehicle({ fields, format, profile }: Ledger['settings']): boolean {
  return profile === undefined && fields !== undefined && fields.vehicle === undefined && format !== 'capture';
}

/** Whether rows may hold local times that only their order settles. A capture has arrivals of its own. */
function isLocal(settings: Ledger['settings']): boolean {
  return (
    settings.timezone !== undefined && settings.format !== 'capture' && !usesArrivalTime({ ...settings, path: '' })
  );
}

/**
 * A round is what the files have gained since they were last read, given in order of time. Its ledger says which rows
 * those are, so a start in mid-round can order them again and go on after the last that was journalled. Every tick
 * repeats a position, and a glob may have thousands of files, so the ledger is the source's note and is stored once.
 */

/** One file's share of a round. Its ends are positions in that file; one that is left out is its start. */
export interface Stretch {
  name: string;
  from?: string;
  until?: string;
  rows: number;
}

export interface Ledger {
  /** Those under which the round began. Others might give another order. */
  settings: Omit<FileSourceSpec, 'path'>;
  stretches: Stretch[];
  /** The rows are in order as they stand. */
  sorted: boolean;
}

interface RoundPosition {
  /** The checksum of the note that it goes with. */
  ledger: number;
  /** The last row that was given. Left out once the round is over. */
  after?: RowKey;
}

export interface Progress {
  ledger?: Ledger;
  after?: RowKey;
  /** The position in a file that was last read straight through. */
  plain?: string;
}

export function progressOf(position: string | undefined, note: string | undefined): Progress {
  const { ledger, after } = JSON.parse(position ?? '{}') as Partial<RoundPosition>;
  if (ledger === undefined) return { plain: position };
  if (note === undefined || crc32(note) !== ledger) {
    throw new Error('The note of which rows the source has read is missing; rename the source to read them all again');
  }
  return { ledger: JSON.parse(note) as Ledger, after };
}

/** The ledger must be complete by the time that the first rows come. */
export async function* blocksOf(batches: AsyncIterable<Row[]>, ledger: Ledger): AsyncGenerator<Block> {
  let note: string | undefined;
  let checksum = 0;
  let messages: RawMessage[] = [];
  let bytes = 0;
  let last: RowKey | undefined;
  const block = (after?: RowKey): Block => {
    if (note === undefined) {
      note = JSON.stringify(ledger);
      checksum = crc32(note);
    }
    const position: RoundPosition = { ledger: checksum, after: after && { time: after.time, number: after.number } };
    return { messages, position: JSON.stringify(position), note };
  };
  for await (const rows of batches) {
    for (const row of rows) {
      // A full block waits for one more row, so that the last block can say that it is the last.
      if (isFullBlock(messages.length, bytes)) {
        yield block(last);
        messages = [];
        bytes = 0;
      }
      messages.push(row.message);
      bytes += row.message.payload.length;
      last = row;
    }
  }
  if (messages.length > 0) yield block();
}
