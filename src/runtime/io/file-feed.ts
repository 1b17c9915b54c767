import { messageOf } from '../../base/errors.js';
import type { Block, FiniteSource } from '../../connector/connector.js';
import type { SourceActivity } from '../../storage/entries.js';
import type { SourceNotes } from './once/source-notes.js';

export interface FileProgress {
  activity?: SourceActivity;
  position?: string;
}

/** One run of a finite source. It holds at most one block that is read but not yet journalled. */
export class FileFeed {
  position: string | undefined;
  /** What ticks say. It may date from an earlier run, and the file may have grown since. */
  ended: boolean;
  /** This run has read to the end. */
  exhausted = false;
  problem: string | undefined;
  running = false;
  private blocks: AsyncIterator<Block> | undefined;
  private fetched: IteratorResult<Block> | undefined;
  private fetching = false;
  private readonly stopping = new AbortController();

  constructor(
    private readonly source: FiniteSource,
    progress: FileProgress | undefined,
    private readonly notes: SourceNotes,
    private readonly onFetched: () => void,
    private readonly onFailure: (error: unknown) => void,
  ) {
    this.position = progress?.position;
    this.ended = progress?.activity === 'ended';
  }

  get up(): boolean {
    return this.running && this.problem === undefined;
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

  activity(): SourceActivity {
    return this.ended ? 'ended' : 'active';
  }

  /** Whether `take` has something to give. If not, it starts a read, and `onFetched` is called after it. */
  ready(): boolean {
    if (!this.fetched && !this.fetching && this.up) void this.fetch();
    return this.fetched !== undefined;
  }

  /** Moves past the next block and returns it; at the end of the file there is none. */
  take(): Block | undefined {
    const block: Block | undefined = this.fetched?.done ? undefined : this.fetched?.value;
    this.fetched = undefined;
    this.ended = this.exhausted = block === undefined;
    if (block) this.position = block.position;
    if (block?.note !== undefined) this.notes.own = block.note;
    return block;
  }

  private async fetch(): Promise<void> {
    this.fetching = true;
    try {
      const options = { note: this.notes.own, signal: this.stopping.signal };
      this.blocks ??= this.source.read(this.position, options)[Symbol.asyncIterator]();
      const next = await this.blocks.next();
      if (this.running) this.fetched = next;
      else await this.blocks.return?.();
    } catch (error) {
      if (this.running) {
        this.problem = messageOf(error);
        this.onFailure(error);
      }
    }
    this.fetching = false;
    if (this.fetched) this.onFetched();
  }
}
