/** A feed runs one source's connector for the intake: a live source pushes messages, and a finite one is pulled. */

import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import type { Connectors, LiveSource } from '../../connector/connect.js';
import type { ConnectorContext, Inlet, SenderLink } from '../../connector/define.js';
import type { JournalEnd } from '../../storage/contracts.js';
import type { RawMessage, SourceActivity, Tick, TickedSource } from '../../storage/entries.js';
import { isFiniteSource, keepsPosition, usesEmbeddedBroker } from '../../workflow/connectors.js';
import type { BrokerSpec, SourceSpec } from '../../workflow/spec.js';
import type { RequestKey } from '../public/handles.js';
import type { Gate } from './budgets.js';
import { FileFeed, type FileHooks } from './file-feed.js';
import { messageKey, type SourceNotes } from './once/source-notes.js';

export interface IntakeSource {
  id: number;
  revision?: number;
  name: string;
  spec: SourceSpec;
  /** Where to go on from, if the last tick does not list it. */
  resume?: Tick['sources'][number];
}

/** A source of the plan, with the feed that runs it. */
export interface RunningSource extends IntakeSource {
  feed: LiveFeed | FileFeed;
  /** Where it listens, if it uses the embedded broker. */
  broker?: BrokerSpec;
}

export type RunningFile = RunningSource & { feed: FileFeed };

export interface FeedParts {
  journal: JournalEnd;
  connectors: Connectors;
  context: (name: string) => ConnectorContext;
  notes: (name: string) => SourceNotes;
}

/** What the intake gives the feed of one source. */
interface FeedHooks extends FileHooks {
  gate: Gate;
  /** What the newest tick says of the source, or else where it is to resume. */
  progress(): IntakeSource['resume'];
  write(message: RawMessage): void;
  tick(): void;
  /** A live source has appended all that it had. */
  appended(): void;
}

/** The old one if it runs with these settings, or else a new one that is not yet started. */
export function withFeed(
  wanted: IntakeSource,
  old: RunningSource | undefined,
  parts: FeedParts,
  hooks: FeedHooks,
): RunningSource {
  const { name, spec } = wanted;
  const { connectors, context, journal } = parts;
  const broker = usesEmbeddedBroker('sources', spec) ? context(name).broker : undefined;
  const same = old?.feed.running && old.revision === wanted.revision;
  if (same && isDeepStrictEqual([old.name, old.spec, old.broker], [name, spec, broker])) return old;
  const source = connectors.source(spec, context(name));
  if (source.kind === 'live') {
    return { ...wanted, broker, feed: new LiveFeed(source, spec.idleTimeout, journal, parts.notes(name), hooks) };
  }
  const resumes = !old || (isFiniteSource(old.spec) && keepsPosition(old.spec, spec));
  return { ...wanted, feed: new FileFeed(source, resumes ? hooks.progress() : undefined, parts.notes(name), hooks) };
}

export async function stopFeeds(running: RunningSource[], { context }: FeedParts): Promise<void> {
  const stops = running.map(({ name, feed }) =>
    feed.stop().catch((error) => {
      context(name).log.warn({ problem: messageOf(error) }, 'The source did not stop cleanly');
    }),
  );
  await Promise.all(stops);
}

/** What a tick says of them. */
export function tickSources(running: RunningSource[]): Tick['sources'] {
  return Object.fromEntries(running.map(({ id, feed }) => [id, feed.ticked()]));
}

/** Whether the tick lists a source that is gone, or a position in a file that is no longer read. */
export function isOutdated(tick: Tick | undefined, running: RunningSource[]): boolean {
  return Object.entries(tick?.sources ?? {}).some(([id, { position }]) => {
    const feed = running.find((source) => source.id === Number(id))?.feed;
    return !feed || (feed instanceof FileFeed && feed.position !== position);
  });
}

export function unreadFiles(running: RunningSource[]): RunningFile[] {
  return running.filter((it): it is RunningFile => it.feed instanceof FileFeed && !it.feed.exhausted);
}

/** One run of a live source: its inlet, and whether it is active, idle or offline. */
export class LiveFeed implements Inlet {
  up = false;
  position: string | undefined;
  /** Between a start that succeeded and the stop. */
  running = false;
  /** Set for each message and read at ticks, which spares each message a look at the clock. */
  private heard = false;
  /** When it was last heard, or last connected or disconnected, on the monotonic clock. */
  private since = performance.now();
  /** It has been without a link since the last tick. */
  private wasDown = true;
  private hasTicked = false;
  private waiting = 0;
  private refusal: unknown;
  private reported: string | undefined;
  private stopping = false;

  constructor(
    private readonly source: LiveSource,
    private readonly idleTimeout: number,
    private readonly journal: JournalEnd,
    private readonly notes: SourceNotes,
    private readonly hooks: FeedHooks,
  ) {}

  get latency(): number {
    return this.journal.latency;
  }

  async start(): Promise<void> {
    this.since = performance.now();
    // Not sooner: the feed that this one replaces reads on until it is stopped.
    this.position = this.hooks.progress()?.position;
    try {
      await this.source.start(this, this.position);
      this.running = true;
    } catch (error) {
      this.connected(false, messageOf(error));
      throw error;
    }
  }

  async stop(): Promise<void> {
    if (!this.running) return;
    this.running = false;
    // What was held back is on disk, and would come a second time if it were left unacknowledged.
    this.stopping = true;
    this.hooks.gate.wake();
    // The source hears of a failure.
    this.journal.sync().catch(() => {});
    await this.source.stop();
  }

  append(message: RawMessage): void {
    // The clock must know of the time without a link before it meets the records that follow it.
    if (!this.hasTicked) this.hooks.tick();
    this.heard = true;
    try {
      this.hooks.write(message);
    } catch (error) {
      // A throw would land in a socket's handler. Sources learn of it from `stored`, and acknowledge nothing more.
      this.refusal ??= error;
    }
  }

  appendOnce(id: string, message: RawMessage): void {
    const key = messageKey(id, message);
    if (this.notes.requests.has(key)) return;
    this.append(message);
    if (!this.refusal) this.notes.requests.add(key);
  }

  sender(name: string, resumed: boolean): SenderLink {
    return this.notes.senders.open(name, resumed, (message) => {
      this.append(message);
      return !this.refusal;
    });
  }

  get note(): string | undefined {
    return this.notes.own;
  }

  set note(text: string) {
    this.notes.own = text;
  }

  reached(position: string): void {
    if (this.refusal) return;
    this.position = position;
    this.hooks.tick();
  }

  /** A source that cannot refuse is slowed by hearing late that its messages are stored. */
  stored(withinMs = 0): Promise<void> {
    this.notes.senders.save();
    return this.awaitJournal(this.stopping ? 0 : withinMs, () => this.hooks.gate.passed(() => this.stopping));
  }

  /** Takes all of a request or, if the journal is full, none of it. */
  take(messages: RawMessage[], key?: RequestKey): Promise<void> {
    this.heard = true;
    // The first request may still be on its way to the disk.
    if (key && this.notes.requests.has(key)) return this.awaitJournal(0);
    this.hooks.gate.refuseIfClosed();
    for (const message of messages) this.append(message);
    if (key && !this.refusal) this.notes.requests.add(key);
    return this.awaitJournal(0);
  }

  private async awaitJournal(withinMs: number, then?: () => Promise<void>): Promise<void> {
    this.hooks.appended();
    this.waiting++;
    try {
      await this.journal.sync(withinMs);
      if (this.refusal) throw this.refusal;
      await then?.();
    } finally {
      this.waiting--;
      // Time spent held back by the journal is not silence.
      this.heard = true;
    }
  }

  connected(up: boolean, problem?: string): void {
    if (up !== this.up) this.since = performance.now();
    this.up = up;
    this.wasDown ||= !up;
    this.reported = up ? problem : (problem ?? this.reported);
  }

  activity(): SourceActivity {
    const now = performance.now();
    if (this.heard || this.waiting > 0) {
      this.heard = false;
      this.since = now;
      return 'active';
    }
    if (now - this.since < this.idleTimeout) return 'active';
    return this.linked ? 'idle' : 'offline';
  }

  /** What a tick says of it. That covers the time since the last call. */
  ticked(): TickedSource {
    const unlinked = this.wasDown || !this.linked;
    this.wasDown = !this.linked;
    this.hasTicked = true;
    return { activity: this.activity(), position: this.position, ...(unlinked && { unlinked }) };
  }

  /** A link that is half open still counts as up. */
  get problem(): string | undefined {
    return this.up && this.source.unanswered ? 'Its server does not answer, so the link may be broken' : this.reported;
  }

  private get linked(): boolean {
    return this.up && !this.source.unanswered;
  }
}
