/** Sources into the journal. Ticks record all that replay needs besides messages: time, silence and positions. */

import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { NumberSet } from '../../base/number-set.js';
import { Deferred, Mutex, sharedInterval } from '../../base/waiting.js';
import { EntryKind, type RawMessage, type Tick } from '../../storage/entries.js';
import { sampling } from '../../telemetry/tracing.js';
import { isPosted } from '../../workflow/connectors.js';
import { RETRIES } from '../engine/decode.js';
import type { RequestKey, SourceStatus } from '../public/handles.js';
import { type Budgets, Gate } from './budgets.js';
import {
  type FeedParts,
  type IntakeSource,
  isOutdated,
  LiveFeed,
  type RunningFile,
  type RunningSource,
  stopFeeds,
  tickSources,
  unreadFiles,
  withFeed,
} from './feeds.js';
import { mergeByTime } from './file-feed.js';
import { type RetryEntry, Stamper } from './journal.js';

/** A message is followed by a tick within this time. From a little sooner on, the tick shares an epoch with later messages. */
const BUSY_TICK_MS = 250;
const SHARED_TICK_MS = 190;
const LAZY_TICK_MS = 900;
const QUIET_TICK_MS = 1000;
/** A crash turns the time since the last stored tick into an outage, so it delays a timer by this share of its wait at most. */
const DEFERRED_SHARE = 0.1;
const MAX_UNPROCESSED = 30_000;

interface IntakeOptions extends FeedParts {
  /** The last tick in the journal, processed or not, with every field that it was written with. */
  lastTick: Tick | undefined;
  /** The dead letters that the journal has marked as retried. */
  retried?: NumberSet;
  /** By source id, how many messages earlier runs journalled. */
  arrived?: Record<number, number>;
  /** How many journal entries are not yet processed. */
  unprocessed: () => number;
  /** For how long a tick that only tells the time could bring nothing about. Left out: each is journalled. */
  needsTickInMs?: () => number;
  /** Left out: there is always room. */
  budgets?: Pick<Budgets, 'gate' | 'roomForFiles' | 'epochProblem'>;
  /** The message just journalled is traced. */
  traced?: (traceparent: string, source: number) => void;
  /** Left out: the system's clock. */
  now?: () => number;
  onFailure: (error: Error) => void;
}

export type IntakeStatus = Pick<SourceStatus, 'connected' | 'activity' | 'problem'>;

export class Intake {
  private readonly end = new Deferred();
  /** Resolves once every source is finite and the tick that ends the last of them is on disk. */
  readonly ended: Promise<void> = this.end.promise;
  /** The numbers of the dead letters that were journalled again. */
  retried: NumberSet;
  private readonly stamper: Stamper;
  private readonly gate: Gate;
  private readonly counts = new Map<number, { arrived: number }>();
  /** By rising id, which is the order in which files take turns. */
  private sources: RunningSource[] = [];
  private turn: number | undefined;
  /** Set while there is a live source. */
  private stopBeats: (() => void) | undefined;
  /** Set while there are entries that no tick has followed. */
  private unticked: { since: number; timer: NodeJS.Timeout } | undefined;
  /** When a tick was last journalled, and when one last told of more than the time, on the monotonic clock. */
  private tickedAt = 0;
  private stirredAt = performance.now();
  private readonly changes = new Mutex();
  private changing = false;
  private failed = false;
  private endSyncing = false;
  private stopping: Promise<void> | undefined;

  constructor(private readonly options: IntakeOptions) {
    this.stamper = new Stamper(options.journal, options.lastTick, options.now);
    this.gate = options.budgets?.gate ?? new Gate();
    this.retried = options.retried ?? new NumberSet();
    this.turn = this.stamper.lastTick?.turn;
    for (const [id, arrived] of Object.entries(options.arrived ?? {})) this.counts.set(Number(id), { arrived });
  }

  get lastTick(): Tick | undefined {
    return this.stamper.lastTick;
  }

  get ready(): boolean {
    return !this.stopping && this.sources.length > 0 && this.sources.every(({ feed }) => feed.up);
  }

  /** A source whose start fails stays listed, with its problem, and the next call tries it again. */
  setSources(sources: IntakeSource[]): Promise<void> {
    return this.changes.run(() => this.change(sources));
  }

  async ingest(id: number, messages: RawMessage[], key?: RequestKey): Promise<void> {
    if (this.stopping) throw new ContraflowError('UNAVAILABLE', 'The workflow is stopping.');
    const source = this.source(id);
    if (!source || !isPosted(source.spec) || !(source.feed instanceof LiveFeed)) {
      throw new ContraflowError('NOT_FOUND', `${source ? `"${source.name}"` : `Source ${id}`} is not an HTTP source.`);
    }
    if (!source.feed.running) throw new ContraflowError('UNAVAILABLE', `Source "${source.name}" is being changed.`);
    await source.feed.take(messages, key);
  }

  /** The entries and the mark on their letters reach disk together or not at all. */
  retry(entries: RetryEntry[], letters: NumberSet): Promise<void> {
    if (this.stopping) throw new ContraflowError('UNAVAILABLE', 'The workflow is stopping.');
    // Not the gate: dead letters may be what the journal is waiting for.
    if (this.options.journal.stalled) this.gate.refuseIfClosed();
    this.stamper.retries(entries, letters);
    this.retried = this.retried.with(letters.runs);
    for (const { kind, node } of entries) this.countOf(kind === EntryKind.message ? node : RETRIES).arrived++;
    this.oweTick();
    return this.options.journal.sync();
  }

  tickNow(): void {
    this.guarded(() => this.tick());
  }

  /** Takes the newest version of each table. A new one takes effect at a tick, which comes before the next message. */
  setTables(versions: Tick['tables']): void {
    if (isDeepStrictEqual(versions, this.stamper.tables)) return;
    this.stamper.tables = versions;
    // A tick lists every source, so it waits for them.
    if (this.sources.length > 0 && !this.changing && !this.stopping && !this.endSyncing) this.tickNow();
  }

  progressed(): void {
    this.tickIfOwed(BUSY_TICK_MS);
    this.readFiles();
  }

  /** How many of a source's messages were ever journalled. */
  arrived(id: number): number {
    return this.counts.get(id)?.arrived ?? 0;
  }

  /** The same, by source id. */
  get arrivals(): Record<number, number> {
    return Object.fromEntries([...this.counts].map(([id, { arrived }]) => [id, arrived]));
  }

  status(id: number): IntakeStatus {
    const feed = this.source(id)?.feed;
    if (!feed) return { connected: false, activity: this.stamper.lastTick?.sources[id]?.activity ?? 'active' };
    return { connected: feed.up, activity: feed.activity(), ...(feed.problem && { problem: feed.problem }) };
  }

  stop(): Promise<void> {
    this.stopping ??= this.changes.run(async () => {
      this.stopBeats?.();
      await stopFeeds(this.sources, this.options);
      this.guarded(() => (this.unticked ? this.tick() : this.stamper.appendDeferred()));
      clearTimeout(this.unticked?.timer);
      await this.options.journal.sync();
    });
    return this.stopping;
  }

  private countOf(id: number): { arrived: number } {
    const count = this.counts.get(id) ?? { arrived: 0 };
    this.counts.set(id, count);
    return count;
  }

  private source(id: number): RunningSource | undefined {
    return this.sources.find((source) => source.id === id);
  }

  private async change(wanted: IntakeSource[]): Promise<void> {
    if (this.stopping) throw new ContraflowError('UNAVAILABLE', 'The workflow is stopping.');
    // Connectors are made first, so that one that refuses its settings leaves everything running as it was.
    const sources = wanted.map((source) => this.withFeed(source)).sort((a, b) => a.id - b.id);
    const added = sources.filter((source) => !this.sources.includes(source));
    this.changing = true;
    await stopFeeds(
      this.sources.filter((source) => !sources.includes(source)),
      this.options,
    );
    this.sources = sources;
    const starts = await Promise.allSettled(added.map(({ feed }) => feed.start()));
    this.changing = false;

    // A source that is gone must not hold the watermark back, nor an old file's position outlive a restart.
    if (isOutdated(this.stamper.lastTick, sources) || this.stamper.tablesHaveChanged) this.tickNow();
    if (sources.some(({ feed }) => feed instanceof LiveFeed)) {
      this.stopBeats ??= sharedInterval(QUIET_TICK_MS, () => this.guarded(() => this.beat()));
    } else {
      this.stopBeats?.();
      this.stopBeats = undefined;
    }
    for (const start of starts) if (start.status === 'rejected') throw start.reason;
    this.readFiles();
  }

  private withFeed(source: IntakeSource): RunningSource {
    const count = this.countOf(source.id);
    return withFeed(source, this.source(source.id), this.options, {
      gate: this.gate,
      progress: () => this.lastTick?.sources[source.id] ?? source.resume,
      tick: () => this.tickNow(),
      appended: () => this.tickIfOwed(SHARED_TICK_MS),
      fetched: () => this.readFiles(),
      failed: (error) => this.fail(error),
      write: (message) => {
        if (this.stamper.tickIsOverdue) this.tick();
        this.write(source, message);
        count.arrived++;
        this.oweTick();
      },
    });
  }

  private write(source: IntakeSource, message: RawMessage): void {
    const { id, name } = source;
    const traceparent = sampling.open
      ? sampling.admit(() => this.options.context(name), message.traceparent)
      : undefined;
    this.stamper.message(source, message, traceparent);
    if (traceparent) this.options.traced?.(traceparent, id);
  }

  private oweTick(): void {
    this.unticked ??= {
      since: performance.now(),
      timer: setTimeout(() => this.tickIfOwed(0), BUSY_TICK_MS).unref(),
    };
  }

  /** While there are no timers, a tick can wait for the next beat, and still share an epoch with messages. */
  private tickIfOwed(afterMs: number): void {
    const { journal, needsTickInMs } = this.options;
    if (!this.unticked || journal.stalled) return;
    const owedMs = performance.now() - this.unticked.since;
    if (owedMs >= afterMs && (owedMs >= LAZY_TICK_MS || needsTickInMs?.() !== Infinity)) this.tickNow();
  }

  private beat(): void {
    const { journal, budgets, needsTickInMs } = this.options;
    const now = performance.now();
    if (this.unticked || journal.stalled) {
      this.tickIfOwed(QUIET_TICK_MS);
      return;
    }
    const listed = this.stamper.lastTick?.sources;
    const changed = this.sources.some(({ id, feed }) => feed.activity() !== listed?.[id]?.activity);
    if (changed) this.stirredAt = now;
    // While nothing enters or leaves, ticks that only tell the time would grow the journal without end.
    else if (this.gate.problem && budgets?.epochProblem) return;
    const needed = needsTickInMs?.() ?? 0;
    // Soon after a stir, the clock may yet leap, as when it stops waiting for a backlog.
    const isDue = needed < Infinity && now - this.tickedAt >= DEFERRED_SHARE * Math.min(needed, now - this.stirredAt);
    if (isDue) this.tick();
    else this.stamper.defer(tickSources(this.sources), this.turn);
  }

  private tick(): void {
    this.stamper.tick(tickSources(this.sources), this.turn);
    this.tickedAt = performance.now();
    if (this.unticked) this.stirredAt = this.tickedAt;
    clearTimeout(this.unticked?.timer);
    this.unticked = undefined;
  }

  /** Journals blocks until a file has none ready or the backlog is long. So their order follows from their content alone. */
  private readFiles(): void {
    this.guarded(() => {
      while (!this.stopping && !this.changing) {
        const files = unreadFiles(this.sources);
        if (files.length === 0) return this.endIfAllFinite();
        if (files.filter(({ feed }) => !feed.ready()).length > 0 || this.options.unprocessed() > MAX_UNPROCESSED)
          return;
        if (this.gate.review() || this.options.budgets?.roomForFiles === false) return;
        this.takeTurn(files);
      }
    });
  }

  /** Files take turns. Those in order of time share theirs. */
  private takeTurn(files: RunningFile[]): void {
    const { turn } = this;
    const next = files.find(({ id }) => turn === undefined || id > turn) ?? files[0];
    const write = (file: RunningFile, message: RawMessage): void => {
      this.write(file, message);
      this.countOf(file.id).arrived++;
    };
    const timed = files.filter(({ feed }) => feed.nextTime !== undefined);
    if (timed.length > 1 && timed.includes(next)) mergeByTime(timed, write);
    else {
      const endedBefore = next.feed.ended;
      const block = next.feed.take();
      if (!block && endedBefore) return;
      if (block?.entries && !sampling.open) this.countOf(next.id).arrived += this.stamper.entries(next, block.entries);
      else for (const message of block?.messages ?? []) write(next, message);
    }
    this.turn = next.id;
    this.tick();
  }

  private endIfAllFinite(): void {
    if (this.stopBeats || this.sources.length === 0 || this.endSyncing) return;
    this.endSyncing = true;
    this.options.journal.sync().then(this.end.resolve, (error) => this.fail(error));
  }

  private guarded(append: () => void): void {
    try {
      if (!this.failed) append();
    } catch (error) {
      this.fail(error);
    }
  }

  private fail(error: unknown): void {
    if (this.failed) return;
    this.failed = true;
    this.options.onFailure(error instanceof Error ? error : new ContraflowError('SOURCE_FAILED', messageOf(error)));
  }
}
