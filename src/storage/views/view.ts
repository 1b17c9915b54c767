/**
 * One view: a folder of slices, of which only the newest is written. Its commit holds the outbox's position with the
 * rows, so each record is stored once. Calls block, so it runs only in the thread of views, one call at a time.
 */

import { rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { disk, prepareFolder, TEMPORARY_SUFFIX } from '../disk.js';
import { type OutputRecord, readOutputRecords } from '../output-records.js';
import { type Refusal, SMALLEST_VIEW_BYTES, type ViewBatch, type ViewSettings, type ViewUsage } from './contracts.js';
import { isSlice } from './files.js';
import { keyReader } from './keys.js';
import { latestRowsIn, positionOf } from './queries.js';
import { type Head, type Progress, type Row, Slice } from './slice.js';
import { verifyView } from './verify.js';

/** A slice takes this share of `keep` or of `size`, whichever is reached first. */
const SHARE = 1 / 24;
const SHORTEST_SPAN_MS = 1000;
/** An empty slice takes some tens of kilobytes, and a backup holds one slice in memory. */
const SLICE_BYTES = { least: 200_000, most: 256_000_000 };
/** What the latest records of silent keys may take of the budget. */
const THINNED_SHARE = 1 / 4;
/** It leaves this much of the disk free: less than history does, and more than that at which sources wait. */
const RESERVE = { bytes: 128e6, share: 0.075 };
const COPIED_AT_ONCE = 5000;
const NO_PROGRESS: Progress = { origin: '', base: 0, next: 0, offset: 0, dropped: 0 };

export class View {
  /** Oldest first. */
  readonly slices: Slice[] = [];
  /** What the disk allowed it at its last write. A disk that others have filled only stops it from growing. */
  private room = Infinity;

  private constructor(
    private readonly folder: string,
    public settings: ViewSettings,
    /** Throws if long work should be given up. */
    private readonly checkWanted: () => void,
  ) {}

  static async open(folder: string, settings: ViewSettings, checkWanted: () => void): Promise<View> {
    const view = new View(folder, settings, checkWanted);
    await verifyView(folder);
    try {
      for (const file of (await prepareFolder(folder)).filter(isSlice).sort()) {
        const before = view.slices.at(-1)?.head;
        const slice = new Slice(join(folder, file));
        view.slices.push(slice);
        slice.load();
        // A crash may have left a slice beside the one that it was merged into.
        if (slice.blank || slice.head.first < (before?.next ?? 0)) await view.remove(slice);
      }
      return view;
    } catch (error) {
      await view.close();
      throw error;
    }
  }

  get progress(): Progress {
    const { origin, base, next, offset, dropped } = this.slices.at(-1)?.head ?? NO_PROGRESS;
    return { origin, base, next, offset, dropped };
  }

  get usage(): ViewUsage {
    const { slices } = this;
    const [oldest] = slices.find((slice) => !slice.head.thinned && visibleRows(slice) > 0)?.head.stored ?? [];
    return {
      records: slices.reduce((sum, slice) => sum + visibleRows(slice), 0),
      bytes: bytesOf(slices),
      budget: this.budget,
      dropped: this.progress.dropped,
      ...(oldest !== undefined && { since: Math.max(oldest, Date.now() - this.settings.keep) }),
      position: positionOf(slices),
    };
  }

  /** When the next slice is to go. */
  get expiresAt(): number {
    return Math.min(...this.slices.map(({ head }) => head.stored?.[1] ?? Infinity)) + this.settings.keep;
  }

  /** Its slices are still filed under a key that it had before. */
  get rekeying(): boolean {
    return this.slices.some(({ head }) => !isDeepStrictEqual(head.key, this.settings.key));
  }

  /** Gives the refusals of each batch, also of one that was stored before, since their dead letters may not have been. */
  async write(batches: ViewBatch[]): Promise<Refusal[][]> {
    const { free, total } = await disk.room(this.folder);
    const spare = Math.floor(free - Math.min(RESERVE.bytes, total * RESERVE.share));
    this.room = Math.max(SMALLEST_VIEW_BYTES, bytesOf(this.slices) + Math.max(0, spare));
    const keyOf = keyReader(this.settings.key);
    const refusals = batches.map((): Refusal[] => []);
    let rows: Row[] = [];
    const { progress } = this;
    const commit = (): void => {
      if (!isDeepStrictEqual(progress, this.progress)) this.newest.commit(rows, progress);
      rows = [];
    };
    for (const [number, { origin, position, at, bytes, offset = 0 }] of batches.entries()) {
      if (!this.takes(at, this.slices.at(-1)?.head.stored?.[0] ?? rows[0]?.at)) {
        commit();
        await this.begin();
      }
      if (origin !== progress.origin) progress.base = Math.max(0, progress.next - position);
      const lastAt = rows.at(-1)?.at ?? this.newest.head.stored?.[1];
      // So that a follower hears of the records that the outbox has given up.
      if (lastAt === undefined && progress.base + position > progress.next)
        this.newest.commit([], { first: progress.base + position, next: progress.base + position });
      // Within a slice these times never fall, so that what has expired is found by halving.
      const storedAt = Math.max(at, lastAt ?? at);
      for (const [index, record] of readOutputRecords(bytes).entries()) {
        const { id, route, payload } = record;
        if (this.holdsAnother(progress.base + position + index, record))
          progress.base = progress.next - position - index;
        const [seq, { key, refusal }] = [progress.base + position + index, keyOf(payload)];
        // A record that waited for a sink of another type has no time.
        const time = route !== '' && Number.isFinite(Number(route)) ? Number(route) : at;
        if (refusal !== undefined) refusals[number].push([index, refusal]);
        else if (seq >= progress.next) rows.push({ seq, time, at: storedAt, id, key, payload });
        progress.next = Math.max(progress.next, seq + 1);
      }
      Object.assign(progress, { origin, offset });
    }
    commit();
    return refusals;
  }

  /** Hides what has expired, deletes the slices that hold nothing else, and keeps the rest to the key and the budget. */
  async tidy(): Promise<void> {
    const { key, keep } = this.settings;
    const before = Date.now() - keep;
    for (const slice of [...this.slices]) {
      if ((slice.head.stored?.[1] ?? Infinity) <= before) await this.drop(slice);
      else slice.expire(before);
    }
    for (const slice of this.slices.filter(({ head }) => !isDeepStrictEqual(head.key, key))) {
      const keyOf = keyReader(key);
      await this.rewrite([slice], { key }, function* (part) {
        for (const row of part.rowsFrom(0)) yield { ...row, key: keyOf(row.payload).key };
      });
    }
    while (bytesOf(this.slices) > this.budget && this.slices.some(({ head }) => head.stored)) await this.shrink();
  }

  async close(): Promise<void> {
    await Promise.all(this.slices.splice(0).map((slice) => slice.close()));
  }

  private get newest(): Slice {
    return this.slices[this.slices.length - 1];
  }

  /** An outbox that has gone back in time, as in a directory that was copied while it ran, reuses its positions. */
  private holdsAnother(seq: number, { id, payload }: OutputRecord): boolean {
    if (seq >= positionOf(this.slices)) return false;
    const [row] = this.slices.findLast(({ head }) => head.first <= seq)?.rowsFrom(seq, 1) ?? [];
    return row?.seq === seq && (row.id !== id || !row.payload.equals(payload));
  }

  private get budget(): number {
    return Math.min(this.settings.size, this.room);
  }

  private get spanMs(): number {
    return Math.max(SHORTEST_SPAN_MS, this.settings.keep * SHARE);
  }

  /** Whether the newest slice, whose first row was stored at `since`, has room for one that is stored `at`. */
  private takes(at: number, since: number | undefined): boolean {
    if (this.slices.length === 0 || this.newest.head.thinned) return false;
    const mostBytes = Math.min(SLICE_BYTES.most, Math.max(SLICE_BYTES.least, this.budget * SHARE));
    return since === undefined || (this.newest.bytes < mostBytes && Math.abs(at - since) < this.spanMs);
  }

  private async begin(): Promise<void> {
    const { progress, slices } = this;
    slices.at(-1)?.index();
    const number = slices.length > 0 ? Number.parseInt(basename(this.newest.path), 10) + 1 : 1;
    const slice = new Slice(join(this.folder, `${String(number).padStart(12, '0')}.mdb`));
    try {
      slice.commit([], { ...progress, key: this.settings.key, first: progress.next, indexed: 0, rows: 0 });
      await disk.syncFolder(this.folder);
    } catch (error) {
      await discard(slice);
      throw error;
    }
    slices.push(slice);
  }

  /** The past gives way first. A silent key keeps its latest record, unless such records take too much themselves. */
  private async shrink(): Promise<void> {
    const thinned = this.slices.filter(({ head }) => head.thinned);
    const oldest = this.slices.find(({ head }) => !head.thinned && head.stored);
    if (oldest === this.newest) await this.begin();
    const before = this.usage.records;
    if (!oldest || bytesOf(thinned) > this.budget * THINNED_SHARE) await this.drop(thinned[0]);
    else {
      const last = thinned.at(-1);
      const joins =
        last?.head.stored && oldest.head.stored && oldest.head.stored[1] - last.head.stored[0] < this.spanMs;
      const parts = last && joins ? [last, oldest] : [oldest];
      await this.rewrite(parts, { thinned: true }, (part) => latestRowsIn(this.slices, part));
    }
    this.newest.commit([], { dropped: this.progress.dropped + before - this.usage.records });
  }

  /** Puts one new file, with the rows that `rowsOf` gives, in the place of some slices that follow each other. */
  private async rewrite(parts: Slice[], changes: Partial<Head>, rowsOf: (part: Slice) => Iterable<Row>): Promise<void> {
    const [{ path, head }, last] = [parts[0], parts[parts.length - 1]];
    const draft = new Slice(path + TEMPORARY_SUFFIX);
    try {
      const empty = {
        first: Math.max(head.first, parts[0].floor),
        indexed: 0,
        rows: 0,
        stored: undefined,
        times: undefined,
      };
      draft.commit([], { ...last.head, ...empty, ...changes });
      const rows: Row[] = [];
      for (const part of parts) {
        for (const row of rowsOf(part)) {
          if (rows.push(row) < COPIED_AT_ONCE) continue;
          draft.commit(rows.splice(0), {});
          await nextTurn();
          this.checkWanted();
        }
      }
      draft.commit(rows, {});
      draft.index();
    } catch (error) {
      await discard(draft);
      throw error;
    }
    await Promise.all([release(draft), release(parts[0])]);
    const at = this.slices.indexOf(parts[0]);
    try {
      await disk.rename(draft.path, path);
    } finally {
      this.slices[at] = new Slice(path);
    }
    for (const part of parts.slice(1)) await this.remove(part);
    if (!this.slices[at].head.stored && this.slices[at] !== this.newest) await this.remove(this.slices[at]);
  }

  /** The newest slice has the view's progress, so another takes that over first. */
  private async drop(slice: Slice): Promise<void> {
    if (slice === this.newest) await this.begin();
    await this.remove(slice);
  }

  private async remove(slice: Slice): Promise<void> {
    this.slices.splice(this.slices.indexOf(slice), 1);
    await discard(slice);
  }
}

const bytesOf = (slices: Slice[]): number => slices.reduce((sum, { bytes }) => sum + bytes, 0);

/** For a slice that has partly expired, it takes the rows to be spread evenly, as they are unless some were refused. */
function visibleRows({ head: { rows, first, next }, floor }: Slice): number {
  return floor <= first ? rows : Math.round((rows * (next - floor)) / (next - first));
}

async function release(slice: Slice): Promise<void> {
  await slice.close();
  await rm(`${slice.path}-lock`, { force: true });
}

async function discard(slice: Slice): Promise<void> {
  await release(slice);
  await disk.remove(slice.path);
}
