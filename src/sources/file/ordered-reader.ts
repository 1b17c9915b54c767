/**
 * Gives the rows of a file source in order of time. Only a lone file with a stated `lateness` is trusted as it stands.
 *
 * A round is what the files have gained since they were last read. Its manifest says which rows those are, so that a
 * start in mid-round can order them again and go on after the last that was journalled. Every tick repeats the position,
 * and a glob may match thousands of files, so the manifest is stored once, as the source's note.
 */

import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { threadId } from 'node:worker_threads';
import { crc32 } from 'node:zlib';
import { ContraflowError } from '../../base/errors.js';
import type { Block } from '../../connector/define.js';
import { type MatchingFiles, matchingFiles, noMatch } from '../../runtime/load/matching-files.js';
import type { RawMessage } from '../../storage/entries.js';
import { silentLogger } from '../../telemetry/logger.js';
import { usesArrivalTime } from '../../workflow/feeds.js';
import { pathMatcher } from '../../workflow/path-template.js';
import type { FileSourceSpec } from '../../workflow/spec.js';
import { isFullBlock, type ReadLog, readBlocks, stillHolds } from './blocks.js';
import { compareRows, mergeSort, type Row, type RowKey } from './merge-sort.js';
import { BlockTimer, isInLocalTime, type TakeRow } from './row-times.js';
import { vehicleClash, vehicleOfFile } from './vehicle-names.js';

/** Before any time, and unlike -Infinity it survives JSON. */
const NO_TIME_YET = -Number.MAX_VALUE;

/** Plain data, so that it can go to a thread. */
export interface ReadRequest {
  spec: FileSourceSpec;
  position?: string;
  note?: string;
  /** The files that the workflow writes. A glob leaves them out, or a second run would take them for new input. */
  outputs: string[];
  /** The start of the path of the file into which a sort spills. */
  spillPrefix: string;
  /** There are other files to merge it with. */
  withTimes?: boolean;
}

/** One file's share of a round. Its ends are positions in that file; one that is left out is its start. */
interface Stretch {
  name: string;
  from?: string;
  until?: string;
  rows: number;
}

interface Manifest {
  /** The settings under which the round began. Others might give another order. */
  settings: Settings;
  stretches: Stretch[];
  /** The rows are in order as they stand. */
  sorted: boolean;
}

interface RoundPosition {
  /** The checksum of the manifest that it goes with. */
  ledger: number;
  /** The last row that was given. Left out once the round is over. */
  after?: RowKey;
}

type Settings = Omit<FileSourceSpec, 'path'>;

interface Pass {
  log: ReadLog;
  /** The stretches have their ends already. Otherwise the pass reads each file to its end, and fills them in. */
  isMeasured?: boolean;
  /** Only the rows after it are wanted. */
  after?: RowKey;
  /** Files that are no longer what the manifest describes. */
  lost?: Set<Stretch>;
}

/** One reading of a file source, from a position to the end. */
export class OrderedReader {
  private readonly files: MatchingFiles;
  /** What ended a lone file early. It fails the source once the rows before it are given. */
  private damage: unknown;
  /** Whether a row may lie in an hour that the clocks repeat. Looking through the file can rule that out. */
  private mayRepeat = true;

  constructor(
    private readonly request: ReadRequest,
    private readonly log: ReadLog,
    private readonly signal?: AbortSignal,
  ) {
    const { folder, names, isGlob } = matchingFiles(request.spec.path);
    const outputs = request.outputs.map(pathMatcher);
    this.files = { folder, isGlob, names: names.filter((name) => !outputs.some((it) => it.test(join(folder, name)))) };
  }

  async *read(): AsyncGenerator<Block> {
    const { spec, position, note } = this.request;
    const { path, ...settings } = spec;
    const { files, log } = this;
    const { ledger: checksum, after } = JSON.parse(position ?? '{}') as Partial<RoundPosition>;
    const earlier = checksum === undefined ? undefined : manifestOf(note, checksum);
    if (earlier && after) yield* this.finishRound(earlier, after);

    if (files.names.length === 0) throw new ContraflowError('SOURCE_FAILED', noMatch(path));
    const clash = namesVehicle(settings) && vehicleClash(files, path);
    if (clash) log.warn({ path }, clash);
    // With no manifest, the position is that of a lone file which was read as it stands.
    const plain = earlier ? undefined : position;
    const reached = new Map(earlier?.stretches.map(({ name, until }) => [name, until]));
    const stretches = files.names.map((name) => ({ name, from: reached.get(name) ?? plain, rows: 0 }));
    const manifest: Manifest = { settings, stretches, sorted: true };
    const isOrdered = files.isGlob || (await needsOrder(spec));
    if (isOrdered) manifest.sorted = await this.isSorted(manifest);
    if (manifest.sorted && !files.isGlob) {
      if (isOrdered && this.request.withTimes) return yield* this.timedBlocks(settings, stretches[0]);
      const timer = this.mayRepeat && isInLocalTime(spec) ? new BlockTimer(spec) : undefined;
      return yield* this.blocksOfFile(settings, stretches[0], log, timer);
    }
    if (!manifest.sorted) log.info({ path }, 'The rows are not in order of time; sorting them first');
    yield* this.round(manifest, { log, isMeasured: manifest.sorted });
    if (this.damage) throw this.damage;
  }

  private async *timedBlocks(settings: Settings, stretch: Stretch): AsyncGenerator<Block> {
    let rows: Omit<Row, 'number'>[] = [];
    let time = NO_TIME_YET;
    const timer = new BlockTimer(this.request.spec, (message, own) => {
      if (Number.isFinite(own)) time = own;
      rows.push({ message, time });
    });
    for await (const { position } of this.blocksOfFile(settings, stretch, this.log, timer)) {
      yield { messages: rows.map(({ message }) => message), times: rows.map(({ time }) => time), position };
      rows = [];
    }
  }

  private async isSorted(manifest: Manifest): Promise<boolean> {
    let newest = NO_TIME_YET;
    for await (const rows of this.rows(manifest, { log: silentLogger })) {
      for (const { time } of rows) {
        if (time < newest) return false;
        newest = time;
      }
    }
    return true;
  }

  private async *finishRound(manifest: Manifest, after: RowKey): AsyncGenerator<Block> {
    const lost = new Set<Stretch>();
    for (const stretch of manifest.stretches) {
      this.signal?.throwIfAborted();
      const file = { path: join(this.files.folder, stretch.name), format: manifest.settings.format };
      if (stretch.rows === 0 || (await stillHolds(file, stretch.until as string))) continue;
      this.log.warn({ path: file.path }, 'The file was removed or replaced before all of it was read');
      lost.add(stretch);
    }
    yield* this.round(manifest, { log: silentLogger, isMeasured: true, after, lost });
  }

  private round(manifest: Manifest, pass: Pass): AsyncGenerator<Block> {
    const rows = this.rows(manifest, pass);
    const spillPath = `${this.request.spillPrefix}-${threadId}.tmp`;
    const { spec, withTimes } = this.request;
    const isTimed = withTimes === true && (!usesArrivalTime(spec) || spec.format === 'capture');
    return blocksOf(manifest.sorted ? rows : mergeSort(rows, spillPath), manifest, isTimed);
  }

  /** The rows as they stand, file after file. One with no readable time takes that of the row before, and stays by it. */
  private async *rows(
    { settings, stretches }: Manifest,
    { log, isMeasured, after, lost }: Pass,
  ): AsyncGenerator<Row[]> {
    let rows: Row[] = [];
    let number = 0;
    let limit = Infinity;
    let time = NO_TIME_YET;
    const take: TakeRow = (message, own) => {
      if (Number.isFinite(own)) time = own;
      const row = { time, number: number++, message };
      if (row.number < limit && (!after || compareRows(row, after) > 0)) rows.push(row);
    };
    const timer = new BlockTimer({ ...settings, path: this.request.spec.path }, take);
    for (const stretch of stretches) {
      const first = number;
      // A row's place must not depend on another file, which may be gone at the next start.
      time = NO_TIME_YET;
      if (isMeasured) limit = first + stretch.rows;
      else stretch.until = stretch.from;
      try {
        const isEmpty = isMeasured && (stretch.rows === 0 || lost?.has(stretch));
        for await (const { position } of isEmpty ? [] : this.blocksOfFile(settings, stretch, log, timer)) {
          if (!isMeasured) stretch.until = position;
          yield rows;
          rows = [];
          if (number > limit) break;
        }
      } catch (error) {
        // A glob gives nothing at all, so that the results are whole once the file is mended or taken away.
        if (this.files.isGlob || this.signal?.aborted) throw error;
        if (!isMeasured) this.damage = error;
        else if (number < limit) throw error;
      }
      if (isMeasured) number = limit;
      else stretch.rows = number - first;
    }
    if (!isMeasured) this.mayRepeat = timer.hasRepeats;
  }

  private async *blocksOfFile(
    settings: Settings,
    { name, from }: Stretch,
    log: ReadLog,
    timer?: BlockTimer,
  ): AsyncGenerator<Block> {
    const { folder, isGlob } = this.files;
    const path = isGlob ? join(folder, name) : this.request.spec.path;
    const topic = namesVehicle(settings) ? vehicleOfFile(name, this.request.spec.path) : undefined;
    timer?.startFile(from);
    for await (const block of readBlocks({ ...settings, path }, from, log)) {
      this.signal?.throwIfAborted();
      if (topic !== undefined) for (const message of block.messages) message.topic = topic;
      if (isGlob) for (const message of block.messages) message.file = path;
      timer?.time(block);
      yield block;
    }
  }
}

/** Whether the file's name stands for the vehicle. It is journalled as the topic, where `fields` looks for it. */
function namesVehicle({ fields, format, profile }: Settings): boolean {
  return profile === undefined && fields !== undefined && fields.vehicle === undefined && format !== 'capture';
}

/** A pipe can be read only once, and may never end, so it is not put in order. */
async function needsOrder(spec: FileSourceSpec): Promise<boolean> {
  if (spec.lateness !== undefined || (usesArrivalTime(spec) && spec.format !== 'capture')) return false;
  return (await stat(spec.path).catch(() => undefined))?.isFile() === true;
}

function manifestOf(note: string | undefined, checksum: number): Manifest {
  if (note !== undefined && crc32(note) === checksum) return JSON.parse(note) as Manifest;
  const message = 'The note of which rows the source has read is missing; rename the source to read them all again';
  throw new ContraflowError('SOURCE_FAILED', message);
}

/** The manifest must be complete by the time that the first rows come. */
async function* blocksOf(batches: AsyncIterable<Row[]>, manifest: Manifest, isTimed: boolean): AsyncGenerator<Block> {
  let note: string | undefined;
  let checksum = 0;
  let messages: RawMessage[] = [];
  let times: number[] = [];
  let bytes = 0;
  let last: RowKey | undefined;
  const block = (after?: RowKey): Block => {
    if (note === undefined) {
      note = JSON.stringify(manifest);
      checksum = crc32(note);
    }
    const position: RoundPosition = { ledger: checksum, after: after && { time: after.time, number: after.number } };
    return { messages, position: JSON.stringify(position), note, ...(isTimed && { times }) };
  };
  for await (const rows of batches) {
    for (const row of rows) {
      // A full block waits for one more row, so that the last block can say that it is the last.
      if (isFullBlock(messages.length, bytes)) {
        yield block(last);
        messages = [];
        times = [];
        bytes = 0;
      }
      messages.push(row.message);
      times.push(row.time);
      bytes += row.message.payload.length;
      last = row;
    }
  }
  if (messages.length > 0) yield block();
}
