/** Appends entries to the journal topic, in the same form as on disk. */

import { inDigits, SAMPLE_BYTES } from '../../base/limits.js';
import type { Outgoing } from '../../kafka/writers.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { JournalEnd } from '../../storage/contracts.js';
import { EntryKind, type RawMessage, type Tick, writeEntry } from '../../storage/entries.js';
import type { NoteChanges } from '../../storage/state-rows.js';
import type { Traced } from '../../telemetry/tracing.js';
import { MAX_ITEM_BYTES, PIECE_BYTES, stamped, TRACED_HEADER } from '../formats.js';

/** How long a batch waits to fill, unless its sender can send no more. */
const LINGER_MS = 20;

/** A message that Kafka would refuse at every try becomes a dead letter, as one over the usual limit does. */
function fitted(message: RawMessage): RawMessage {
  const { payload, topic } = message;
  // A character takes three bytes at most, which spares most messages a count.
  if (payload.length * 3 <= MAX_ITEM_BYTES || Buffer.byteLength(payload) <= MAX_ITEM_BYTES) return message;
  const what = topic?.length ? `The message on "${Buffer.from(topic)}"` : 'The message';
  const fault = `${what} is larger than a cluster's limit of ${inDigits(MAX_ITEM_BYTES)} bytes`;
  return { ...message, payload: payload.slice(0, SAMPLE_BYTES), fault };
}

export type Chunk = Outgoing & { entries: number };

/** Entries in the form that a disk journal has, a run of them in each message. */
export class Chunks {
  private readonly full: (Pick<Outgoing, 'value' | 'headers'> & { entries: number })[] = [];
  private entries = 0;
  private traced: Traced = [];
  private out = new ByteWriter();

  /** A message ends once it is this large. */
  constructor(private readonly pieceBytes = PIECE_BYTES) {}

  add(kind: EntryKind, source: number, message: RawMessage): void {
    if (message.traceparent) this.traced.push([this.out.length, message.traceparent, source]);
    writeEntry(this.out, kind, source, fitted(message), Date.now());
    this.entries++;
    if (this.out.length >= this.pieceBytes) this.close();
  }

  take(topic: string): Chunk[] {
    if (this.out.length > 0) this.close();
    return this.full.splice(0).map((chunk) => ({ topic, partition: 0, ...chunk }));
  }

  private close(): void {
    const headers = this.traced.length > 0 ? [{ [TRACED_HEADER]: JSON.stringify(this.traced) }] : undefined;
    this.full.push({ value: stamped(this.out.bytes()), headers, entries: this.entries });
    this.entries = 0;
    this.traced = [];
    this.out = new ByteWriter();
  }
}

interface JournalHooks {
  ticked(tick: Tick): void;
  commit(messages: Outgoing[], notes: NoteChanges): Promise<void>;
  failed(error: unknown): void;
}

/** The journal as a reader sees it. Each batch is one transaction, and `sync` resolves once Kafka has it. */
export class KafkaJournal implements JournalEnd {
  readonly stalled = false;
  readonly syncInterval = LINGER_MS;
  private readonly chunks = new Chunks();
  private notes: NoteChanges = new Map();
  private next: Promise<void> | undefined;
  private last: Promise<void> = Promise.resolve();
  private hurry: () => void = () => {};

  constructor(
    private readonly topic: string,
    private readonly hooks: JournalHooks,
  ) {}

  append(kind: EntryKind, source: number, message: RawMessage): void {
    if (kind === EntryKind.note) this.notes.set(String(message.topic), Buffer.from(message.payload));
    else this.chunks.add(kind, source, message);
    if (kind === EntryKind.tick) this.hooks.ticked(JSON.parse(String(message.payload)) as Tick);
    if (this.next) return;
    const lingered = new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, LINGER_MS);
      this.hurry = () => resolve(clearTimeout(timer));
    });
    this.next = Promise.all([this.last, lingered]).then(() => {
      this.next = undefined;
      const { notes } = this;
      this.notes = new Map();
      return this.hooks.commit(this.chunks.take(this.topic), notes);
    });
    this.last = this.next;
    this.last.catch(this.hooks.failed);
  }

  sync(urgent?: boolean): Promise<void> {
    if (urgent) this.hurry();
    return this.last;
  }
}
