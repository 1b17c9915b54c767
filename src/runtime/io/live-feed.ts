import { messageOf } from '../../base/errors.js';
import type { Inlet, LiveSource, SenderLink } from '../../connector/connector.js';
import type { JournalEnd } from '../../storage/contracts.js';
import type { RawMessage, SourceActivity } from '../../storage/entries.js';
import type { Gate } from './gate.js';
import { messageKey, type RequestKey } from './once/request-keys.js';
import type { SourceNotes } from './once/source-notes.js';

/** An HTTP source has nothing to connect to: it is up for as long as the API is. */
export const httpSource: LiveSource = {
  kind: 'live',
  start: async (inlet) => inlet.connected(true),
  stop: async () => {},
};

export interface LiveHooks {
  gate: Gate;
  write(message: RawMessage): void;
  tick(): void;
  /** The source's position in the newest tick. */
  position(): string | undefined;
}

/** One run of a live source: its inlet, and whether it is active, idle or offline. */
export class LiveFeed implements Inlet {
  up = false;
  problem: string | undefined;
  position: string | undefined;
  /** Between a start that succeeded and the stop. */
  running = false;
  /** Set for each message and read at ticks, which spares each message a look at the clock. */
  private heard = false;
  /** When it was last heard, or last connected or disconnected, on the monotonic clock. */
  private since = performance.now();
  /** It has been without a link since the last tick. */
  private wasDown = true;
  private ticked = false;
  private waiting = 0;
  private refusal: unknown;
  private stopping = false;

  constructor(
    private readonly source: LiveSource,
    private readonly idleTimeout: number,
    private readonly journal: JournalEnd,
    private readonly notes: SourceNotes,
    private readonly hooks: LiveHooks,
  ) {}

  get syncInterval(): number {
    return this.journal.syncInterval;
  }

  async start(): Promise<void> {
    this.since = performance.now();
    // Not sooner: the feed that this one replaces reads on until it is stopped.
    this.position = this.hooks.position();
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
    await this.source.stop();
  }

  append(message: RawMessage): void {
    // The clock must know of the time without a link before it meets the records that follow it.
    if (!this.ticked) this.hooks.tick();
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
  stored(urgent?: boolean): Promise<void> {
    this.notes.senders.save();
    return this.awaitJournal(urgent, () => this.hooks.gate.passed(() => this.stopping));
  }

  /** Takes all of a request or, if the journal is full, none of it. */
  take(messages: RawMessage[], key?: RequestKey): Promise<void> {
    this.heard = true;
    // The first request may still be on its way to the disk.
    if (key && this.notes.requests.has(key)) return this.awaitJournal(true);
    this.hooks.gate.refuseIfClosed();
    for (const message of messages) this.append(message);
    if (key && !this.refusal) this.notes.requests.add(key);
    return this.awaitJournal(true);
  }

  private async awaitJournal(urgent: boolean | undefined, then?: () => Promise<void>): Promise<void> {
    this.waiting++;
    try {
      await this.journal.sync(urgent);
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
    this.problem = up ? problem : (problem ?? this.problem);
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

  /** For a tick: whether it has been without a link since the last. */
  takeUnlinked(): boolean {
    const unlinked = this.wasDown || !this.linked;
    this.wasDown = !this.linked;
    this.ticked = true;
    return unlinked;
  }

  private get linked(): boolean {
    return this.up && !this.source.unanswered;
  }
}
