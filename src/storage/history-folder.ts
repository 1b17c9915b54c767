/**
 * What one machine keeps of its past, in the folder `history`. The journal's segments, and the plans, bundles and table
 * versions that no restart needs, are moved here in place of being deleted. Nothing else depends on this folder.
 */

import { basename, dirname, join } from 'node:path';
import { asBuffer } from './byte-writer.js';
import type { DocumentStore, LogReader } from './contracts.js';
import type { WorkflowStorage } from './data-directory.js';
import { disk, isMissing, prepareFolder } from './disk.js';
import { DocumentFolder } from './documents.js';
import { damaged } from './failures.js';
import { decodeFrames, encodeFrame, FRAME_HEADER, findSegments, frameSize, type Segment } from './segments.js';

const DOCUMENTS = ['plans', 'bundles', 'tables'] as const;
type Documents = Record<(typeof DOCUMENTS)[number], DocumentStore>;

export class HistoryFolder {
  bytes = 0;
  /** A file that it was to take is gone, so nothing from before that can be replayed. */
  broken = false;
  /** Each reads the workflow's own documents too, and deletes only the history's. */
  readonly documents = {} as Documents;
  /** For the history's own bookkeeping. */
  notes!: DocumentStore;
  private segments: Segment[] = [];
  private readonly sizes = new Map<string, number>();

  private constructor(
    private readonly path: string,
    private readonly storage: WorkflowStorage,
  ) {}

  /** From here on it takes what the storage lets go of. It rejects if its segments do not lead up to the journal's. */
  static async open(storage: WorkflowStorage): Promise<HistoryFolder> {
    const folder = new HistoryFolder(pathOf(storage), storage);
    await folder.load();
    storage.journal.retire = async (segment) => {
      const moved = { ...segment, path: await folder.take('journal', segment.path) };
      folder.segments.push(moved);
    };
    for (const kind of DOCUMENTS) storage[kind].retire = async (path) => void (await folder.take(kind, path));
    return folder;
  }

  /** Deletes it whole. The storage deletes its own files from here on. */
  static async remove(storage: WorkflowStorage): Promise<void> {
    storage.journal.retire = undefined;
    for (const kind of DOCUMENTS) storage[kind].retire = undefined;
    await disk.remove(pathOf(storage));
  }

  /** How many of the journal's entries are gone. */
  get trimmed(): number {
    return (this.segments[0] ?? this.storage.journal.oldest).start.count;
  }

  /** Reads its own entries, and goes on into those that the journal has synced. */
  reader(): Pick<LogReader, 'read'> {
    const read = this.storage.journal.readerWith((item) => this.segments.findLast(({ start }) => start.count <= item));
    return { read: async (from) => ({ ...(await read(from - 1)), first: from }) };
  }

  /** Deletes the segments that hold only entries up to this one, oldest first. */
  async trim(seq: number): Promise<void> {
    const { segments, storage } = this;
    while (segments.length > 0 && (segments[1] ?? storage.journal.oldest).start.count <= seq) {
      await this.delete((segments.shift() as Segment).path);
    }
  }

  /** Adds state rows to the file of that name, as one frame. */
  async appendRows(name: string, rows: Uint8Array): Promise<void> {
    const path = join(this.path, 'state', name);
    const size = this.sizes.get(path);
    const frame = encodeFrame({ first: 0, count: 0, mark: 0, bytes: asBuffer(rows) });
    this.note(path, (size ?? 0) + frame.length);
    const file = await disk.open(path, size === undefined ? 'w' : 'r+');
    try {
      await file.write(frame, size ?? 0);
      await file.sync();
    } finally {
      await file.close();
    }
    if (size === undefined) await disk.syncFolder(dirname(path));
  }

  async *rows(name: string): AsyncIterable<Uint8Array> {
    const path = join(this.path, 'state', name);
    for (let at = 0, end = await disk.size(path); at < end; ) {
      const size = frameSize(await disk.read(path, at, FRAME_HEADER), 0) ?? 0;
      const [frame] = decodeFrames(await disk.read(path, at, size), 0, 0).frames;
      if (!frame) throw damaged(path, `the frame at byte ${at} is cut short or fails its checksum`);
      yield frame.bytes;
      at += size;
    }
  }

  /** Deletes the files of state rows whose names are not needed. */
  async keepRows(isNeeded: (name: string) => boolean): Promise<void> {
    for (const path of [...this.sizes.keys()]) {
      if (dirname(path) === join(this.path, 'state') && !isNeeded(basename(path))) await this.delete(path);
    }
  }

  private async load(): Promise<void> {
    const { path, storage } = this;
    this.notes = await DocumentFolder.open(path);
    for (const kind of ['journal', 'state', ...DOCUMENTS]) {
      for (const name of await prepareFolder(join(path, kind)))
        this.note(join(path, kind, name), await disk.size(join(path, kind, name)));
    }
    // After a power cut, one that was being moved may be in both folders.
    await this.delete(join(path, 'journal', basename(storage.journal.oldest.path)));
    this.segments = await findSegments(join(path, 'journal'));
    const last = this.segments.at(-1);
    if (last && last.ordinal + 1 !== storage.journal.oldest.ordinal) throw damaged(path, 'a segment is missing');
    for (const kind of DOCUMENTS) {
      const [live, kept] = [storage[kind], await DocumentFolder.open(join(path, kind))];
      kept.retire = (file) => this.delete(file);
      this.documents[kind] = {
        // In this order, since a document may be moved in between.
        names: async () => [...new Set([...(await live.names()), ...(await kept.names())])].sort(),
        get: async <T>(name: string) => (await live.get<T>(name)) ?? kept.get<T>(name),
        put: (name, document) => kept.put(name, document),
        delete: (name) => kept.delete(name),
      };
    }
  }

  /** Whatever goes wrong, the file leaves its folder, since the workflow may be waiting for the room. */
  private async take(kind: string, from: string): Promise<string> {
    const to = join(this.path, kind, basename(from));
    try {
      await disk.rename(from, to);
      this.note(to, await disk.size(to));
    } catch (error) {
      this.broken ||= !isMissing(error);
    }
    await disk.remove(from);
    return to;
  }

  private async delete(path: string): Promise<void> {
    if (!this.sizes.has(path)) return;
    this.note(path, 0);
    this.sizes.delete(path);
    await disk.remove(path);
  }

  private note(path: string, size: number): void {
    this.bytes += size - (this.sizes.get(path) ?? 0);
    this.sizes.set(path, size);
  }
}

const pathOf = ({ folder }: WorkflowStorage): string => join(folder, 'history');
