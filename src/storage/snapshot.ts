/**
 * Copies a workflow's files while it runs. The result is what a crash could have left.
 *
 * Segments are held open first, so that a trim cannot take them away. The parts are then read in this order, in which
 * each covers all that the one before relies on: checkpoint, cursors, views, outboxes, plans, journal, tables.
 */

import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { CHECKPOINT_PART, type Part } from './backup-archive.js';
import { asBuffer } from './byte-writer.js';
import type { CheckpointChanges } from './contracts.js';
import { disk, isMissing, readAt } from './disk.js';
import { decodeDocument } from './documents.js';
import { damaged } from './failures.js';
import { hasPlan, listIfThere, missingPart } from './layout.js';
import { decodeFrames, decodeSegmentHeader, isSegment, isTornTail, SEGMENT_HEADER } from './segments.js';
import { PinnedViews } from './views/files.js';
import type { ViewStore } from './views/store.js';

const ATTEMPTS = 10;

type Dump = () => Promise<CheckpointChanges | undefined>;

export interface Snapshot {
  /** May be read once. */
  parts(): AsyncIterable<Part>;
  release(): Promise<void>;
}

export async function takeSnapshot(folder: string, dump: Dump, store?: ViewStore): Promise<Snapshot> {
  if (!(await hasPlan(folder))) throw missingPart(join(folder, 'plans'));
  for (let attempt = 1; ; attempt++) {
    const names = (await disk.list(join(folder, 'outboxes'))).filter((name) => !name.includes('.'));
    const outboxes = names.map((name) => new PinnedLog(folder, `outboxes/${name}`));
    const journal = new PinnedLog(folder, 'journal');
    const logs = [...outboxes, journal];
    const views = new PinnedViews(folder);
    const pinViews = (): Promise<void> => store?.paused(() => views.pin()) ?? views.pin();
    const pinned = [...logs, views];
    const release = async (): Promise<void> => void (await Promise.all(pinned.map((files) => files.release())));
    try {
      const taken = await takeInOrder(folder, dump, outboxes, journal, pinViews);
      const broken = logs.find((log) => log.hasGap);
      if (!broken) return { parts: () => partsOf(taken, pinned), release };
      if (attempt === ATTEMPTS) throw damaged(join(folder, broken.name), 'a segment is missing');
    } catch (error) {
      if (!isMissing(error) || attempt === ATTEMPTS) {
        await release();
        throw error;
      }
    }
    await release();
  }
}

async function takeInOrder(
  folder: string,
  dump: Dump,
  outboxes: PinnedLog[],
  journal: PinnedLog,
  pinViews: () => Promise<void>,
): Promise<Part[]> {
  for (const log of [journal, ...outboxes]) await log.pin();
  const parts = checkpointParts(await dump());
  for (const outbox of outboxes) parts.push(...(await documentsIn(folder, outbox.name)));
  await pinViews();
  for (const outbox of outboxes) await outbox.fixEnd();
  for (const name of ['plans', 'bundles', 'journal']) parts.push(...(await documentsIn(folder, name)));
  await journal.fixEnd();
  if (await listIfThere(join(folder, 'tables'))) parts.push(...(await documentsIn(folder, 'tables')));
  return parts;
}

function checkpointParts(checkpoint: CheckpointChanges | undefined): Part[] {
  if (!checkpoint) return [];
  const { changes, ...head } = checkpoint;
  return [
    { name: CHECKPOINT_PART, content: Buffer.from(JSON.stringify(head)) },
    ...changes.map(({ table, rows }) => ({ name: `state/${table}`, content: asBuffer(rows) })),
  ];
}

async function documentsIn(folder: string, name: string): Promise<Part[]> {
  const parts: Part[] = [];
  for (const file of await disk.list(join(folder, name))) {
    if (!/^[\w%~-]+\.json$/.test(file)) continue;
    const path = join(folder, name, file);
    const content = await disk.readAll(path);
    decodeDocument(path, content);
    parts.push({ name: `${name}/${file}`, content });
  }
  return parts;
}

async function* partsOf(taken: Part[], pinned: (PinnedLog | PinnedViews)[]): AsyncIterable<Part> {
  yield* taken.splice(0);
  for (const files of pinned) yield* files.parts();
}

/** A log's segments, held open so that they stay readable after a trim has deleted them. */
class PinnedLog {
  private readonly segments: { file: string; handle: FileHandle; size: number }[] = [];

  /** `name` is the log's place within the workflow's folder. */
  constructor(
    private readonly folder: string,
    readonly name: string,
  ) {}

  /** Rejects with ENOENT if a trim was quicker. */
  async pin(): Promise<void> {
    const newest = this.segments.at(-1)?.file ?? '';
    for (const file of (await disk.list(join(this.folder, this.name))).filter(isSegment).sort()) {
      if (file > newest) this.segments.push({ file, handle: await open(this.pathOf(file), 'r'), size: 0 });
    }
  }

  /** Fixes where the copy ends. */
  async fixEnd(): Promise<void> {
    await this.pin();
    for (const segment of this.segments) segment.size = (await segment.handle.stat()).size;
  }

  get hasGap(): boolean {
    const ordinals = this.segments.map(({ file }) => Number.parseInt(file, 10));
    return ordinals.some((ordinal, index) => ordinal !== ordinals[0] + index);
  }

  /** Checks every frame, so that damage is not found only on the day of the restore. */
  async *parts(): AsyncIterable<Part> {
    let next: number | undefined;
    for (const [index, { file, handle, size }] of this.segments.entries()) {
      const path = this.pathOf(file);
      const bytes = await readAt(handle, 0, size);
      if (bytes.length < size) throw new Error(`${path} shrank while it was copied; try again`);
      await handle.close();
      const { count } = decodeSegmentHeader(path, bytes);
      if (count !== (next ?? count)) throw damaged(path, 'the segment before it is cut short');
      const { frames, end } = decodeFrames(bytes, SEGMENT_HEADER, count);
      next = frames.reduce((sum, frame) => sum + frame.count, count);
      const sound = index === this.segments.length - 1 ? isTornTail(bytes, end, next) : end === size;
      if (!sound) throw damaged(path, `the frame at byte ${end} fails its checksum`);
      yield { name: `${this.name}/${file}`, content: bytes.subarray(0, end) };
    }
  }

  async release(): Promise<void> {
    await Promise.allSettled(this.segments.map(({ handle }) => handle.close()));
  }

  private pathOf(file: string): string {
    return join(this.folder, this.name, file);
  }
}
