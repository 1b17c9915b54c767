/** Finite sources are pulled, a block at a time. Those that are in order of time are merged by it. */

import { crc32 } from 'node:zlib';
import { messageOf } from '../../base/errors.js';
import type { FiniteSource } from '../../connector/connect.js';
import type { Block } from '../../connector/define.js';
import type { RawMessage, TickedSource } from '../../storage/entries.js';
import type { SourceNotes } from './once/source-notes.js';

export interface FileHooks {
  /** A file has a block ready, or has ended. */
  fetched(): void;
  failed(error: unknown): void;
}

/** One run of a finite source. It holds at most one block that is read but not yet journalled in full. */
export class FileFeed {
  position: string | undefined;
  /** What ticks say. It may date from an earlier run, and the file may have grown since. */
  ended: boolean;
  /** This run has read to the end. */
  exhausted = false;
  problem: string | undefined;
  running = false;
  private taken: TickedSource['taken'];
  private waitsAt: number | undefined;
  private blocks: AsyncIterator<Block> | undefined;
  private fetched: IteratorResult<Block> | undefined;
  private fetching = false;
  private readonly stopping = new AbortController();

  constructor(
    private readonly source: FiniteSource,
    progress: TickedSource | undefined,
    private readonly notes: SourceNotes,
    private readonly hooks: FileHooks,
  ) {
    this.position = progress?.position;
    this.taken = progress?.taken;
    this.ended = progress?.activity === 'ended';
  }

  get up(): boolean {
    return this.running && this.problem === undefined;
  }

  /** The event time of its next message, if it has one ready and is in order of time. */
  get nextTime(): number | undefined {
    return this.block?.times?.[this.taken?.[0] ?? 0];
  }

  async start(): Promise<void> {
    this.running = true;
  }

  async stop(): Promise<void> {
    this.running = false;
    this.stopping.abort();
    // A read from a pipe may never return, so the file is then closed when it does.
    if (!this.fetching) await this.blocks?.return?.();
  }

  activity(): TickedSource['activity'] {
    return this.ended ? 'ended' : 'active';
  }

  ticked(): TickedSource {
    const { position, taken, waitsAt } = this;
    return { activity: this.activity(), position, ...(taken && { taken }), ...(waitsAt !== undefined && { waitsAt }) };
  }

  /** Whether `take` has something to give. If not, it starts a read, and `fetched` is called after it. */
  ready(): boolean {
    if (!this.fetched && !this.fetching && this.up) void this.fetch();
    return this.fetched !== undefined;
  }

  /** Moves past the rest of its block, and gives that. At the end there is none. */
  take(): Pick<Block, 'messages' | 'entries'> | undefined {
    const { block, taken } = this;
    this.ended = this.exhausted = block === undefined;
    this.fetched = this.taken = this.waitsAt = undefined;
    if (block) this.position = block.position;
    if (block?.note !== undefined) this.notes.own = block.note;
    return block && taken ? { messages: block.messages.slice(taken[0]) } : block;
  }

  /** Moves past its next message alone. It must have a `nextTime`. */
  takeOne(): RawMessage {
    const { messages } = this.block as Block;
    const [at, checksum] = this.taken ?? [0, 0];
    this.ended = false;
    this.waitsAt = undefined;
    if (at + 1 < messages.length) this.taken = [at + 1, checksumOf([messages[at]], checksum)];
    else this.take();
    return messages[at];
  }

  /** A sparse file must not hold the clock at its last row, while the others move on towards its next. */
  passedAt(time: number): void {
    if (this.nextTime === undefined) return;
    this.ended = false;
    this.waitsAt = time;
  }

  private get block(): Block | undefined {
    return this.fetched?.done ? undefined : this.fetched?.value;
  }

  private async fetch(): Promise<void> {
    this.fetching = true;
    try {
      const options = { note: this.notes.own, signal: this.stopping.signal };
      this.blocks ??= this.source.read(this.position, options)[Symbol.asyncIterator]();
      const next = await this.blocks.next();
      // An earlier run stopped within this block, unless the file has been replaced since.
      const [count, checksum] = this.taken ?? [0, 0];
      if (next.done || (count > 0 && checksumOf(next.value.messages.slice(0, count), 0) !== checksum))
        this.taken = undefined;
      if (this.running) this.fetched = next;
      else await this.blocks.return?.();
    } catch (error) {
      if (this.running) {
        this.problem = messageOf(error);
        this.hooks.failed(error);
      }
    }
    this.fetching = false;
    if (this.fetched) this.hooks.fetched();
  }
}

function checksumOf(messages: RawMessage[], before: number): number {
  return messages.reduce((checksum, { payload }) => (payload.length > 0 ? crc32(payload, checksum) : checksum), before);
}

/** Gives their messages in order of time, until one of them has used up its block. Of one time, the first source's go first. */
export function mergeByTime<File extends { feed: FileFeed }>(
  files: File[],
  write: (file: File, message: RawMessage) => void,
): void {
  const timeOf = ({ feed }: File): number => feed.nextTime as number;
  for (;;) {
    const first = files.reduce((best, file) => (timeOf(file) < timeOf(best) ? file : best));
    const time = timeOf(first);
    write(first, first.feed.takeOne());
    if (first.feed.nextTime !== undefined) continue;
    for (const { feed } of files) feed.passedAt(time);
    return;
  }
}
