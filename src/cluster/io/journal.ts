/** Appends entries to the journal topic, in the same form as on disk: a reader's batches, and any node's requests. */

import { ContraflowError, messageOf } from '../../base/errors.js';
import { inDigits, MAX_REMEMBERED_REQUESTS, SAMPLE_BYTES } from '../../base/limits.js';
import { NumberSet } from '../../base/number-set.js';
import { Mutex } from '../../base/waiting.js';
import type { ConnectorContext } from '../../connector/define.js';
import type { Outgoing } from '../../kafka/writers.js';
import { keyReused, RETRIES, type RequestKey, type RetryEntry } from '../../runtime/index.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { JournalEnd } from '../../storage/contracts.js';
import { EntryCursor, EntryKind, type RawMessage, type Tick, writeEntry } from '../../storage/entries.js';
import type { NoteChanges } from '../../storage/state-rows.js';
import { sampling, type Traced } from '../../telemetry/tracing.js';
import type { NodeContext } from '../context.js';
import {
  jsonValue,
  MAX_ITEM_BYTES,
  PIECE_BYTES,
  REQUEST_HEADER,
  type ReaderSummary,
  type RequestMark,
  readJson,
  stamped,
  TRACED_HEADER,
} from '../formats.js';
import { readerKey } from '../progress.js';

/** How long a batch waits to fill, unless its sender can send no more. */
const LINGER_MS = 20;
/** Requests wait in memory for Kafka, so more than this are turned away. */
const MAX_WAITING_BYTES = 64_000_000;
/** More than an entry takes besides its payload. */
const ENTRY_OVERHEAD = 32;
const READ_MS = 10_000;
const FORGET_EVERY = 1024;

/** A message that Kafka would refuse at every try becomes a dead letter, as one over the usual limit does. */
function fitted(message: RawMessage): RawMessage {
  const { payload, topic } = message;
  // A character takes three bytes at most, which spares most messages a count.
  if (payload.length * 3 <= MAX_ITEM_BYTES || Buffer.byteLength(payload) <= MAX_ITEM_BYTES) return message;
  const what = topic?.length ? `The message on "${Buffer.from(topic)}"` : 'The message';
  const fault = `${what} is larger than a cluster's limit of ${inDigits(MAX_ITEM_BYTES)} bytes`;
  return { ...message, payload: payload.slice(0, SAMPLE_BYTES), fault };
}

type Chunk = Outgoing & { entries: number };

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
  readonly latency = LINGER_MS;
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

  appendEntries(entries: Buffer): void {
    for (const entry = new EntryCursor(entries); entry.next(); ) this.append(entry.kind, entry.source, entry.message());
  }

  sync(withinMs = 0): Promise<void> {
    if (withinMs < LINGER_MS / 2) this.hurry();
    return this.last;
  }
}

/**
 * What any node may add to the journal: HTTP requests and retries. Each is one Kafka message if it fits, since a
 * transaction that the node's death left open would hold the workflow up.
 */
export class Ingress {
  private readonly unsaved = new Map<number, number>();
  private arrived: ReaderSummary['arrived'] | undefined;
  private readonly key: string;
  private waitingBytes = 0;
  private readonly claims: Claims;
  private readonly transactions = new Mutex();

  constructor(private readonly context: NodeContext) {
    this.key = readerKey(`node/${context.identity.name}`);
    this.claims = new Claims(context);
  }

  async ingest(source: number, name: string, messages: RawMessage[], key?: RequestKey): Promise<void> {
    if (this.waitingBytes > MAX_WAITING_BYTES) {
      throw new ContraflowError('UNAVAILABLE', 'Nothing was taken: Kafka is behind. Try again later.');
    }
    const size = messages.reduce(
      (sum, { payload, topic = '', fault = topic }) => sum + Buffer.byteLength(payload) + fault.length + ENTRY_OVERHEAD,
      0,
    );
    const chunks = new Chunks(size <= MAX_ITEM_BYTES ? Infinity : PIECE_BYTES);
    const where = (): ConnectorContext => this.context.connectorContext(name);
    const arrival = Math.round(this.context.clock.now());
    for (const message of messages) {
      const traceparent = sampling.open ? sampling.admit(where, message.traceparent) : undefined;
      chunks.add(EntryKind.message, source, { arrival, ...message, traceparent });
    }
    this.waitingBytes += size;
    await this.stored(this.send(source, chunks.take(this.context.topics.journal), key)).finally(() => {
      this.waitingBytes -= size;
    });
  }

  /** One Kafka message, so that the entries and the mark on their letters are stored together or not at all. */
  async retry(entries: RetryEntry[], letters: NumberSet): Promise<void> {
    const out = new ByteWriter();
    const now = Math.round(this.context.clock.now());
    writeEntry(out, EntryKind.retry, RETRIES, { payload: JSON.stringify(letters.runs) }, now);
    for (const { kind, node, message } of entries) writeEntry(out, kind, node, message, now);
    await this.stored(
      this.context.writer.send({ topic: this.context.topics.journal, partition: 0, value: stamped(out.bytes()) }),
    );
    for (const { kind, node } of entries) this.count(kind === EntryKind.message ? node : RETRIES, 1);
  }

  /** The counts only serve the status, so they are saved now and then. */
  async saveCounts(): Promise<void> {
    if (this.unsaved.size === 0) return;
    const { table } = this.context.progress;
    if (!this.arrived) await table.catchUp();
    this.arrived ??= { ...table.get<ReaderSummary>(this.key)?.arrived };
    for (const [id, count] of this.unsaved) this.arrived[id] = (this.arrived[id] ?? 0) + count;
    this.unsaved.clear();
    await table.put(this.key, { arrived: this.arrived } satisfies ReaderSummary);
  }

  private async send(source: number, all: Chunk[], key: RequestKey | undefined): Promise<void> {
    const chunks = key ? await this.marked(source, all, key) : all;
    if (chunks.length === 1) await this.context.writer.send(chunks[0]);
    else if (chunks.length > 1) await this.transactions.run(() => this.commit(chunks));
    for (const { entries } of chunks) this.count(source, entries);
  }

  /** Each chunk has a number of its own, as those of two nodes can interleave. Those known to have passed are left out. */
  private async marked(source: number, chunks: Chunk[], { key, body }: RequestKey): Promise<Chunk[]> {
    const claims = [await this.claims.claim({ key, body })];
    const rest = chunks.slice(1).map((_, at) => this.claims.claim({ key: `${key}/${at + 1}`, body }));
    claims.push(...(await Promise.all(rest)));
    const passed = new NumberSet(this.context.progress.sequencer?.requests);
    return chunks.flatMap((chunk, at) => {
      if (passed.has(claims[at].number)) return [];
      const mark: RequestMark = { ...claims[at], source, messages: chunk.entries };
      return { ...chunk, headers: [...(chunk.headers ?? []), { [REQUEST_HEADER]: JSON.stringify(mark) }] };
    });
  }

  private async commit(chunks: Chunk[]): Promise<void> {
    const { topics, identity } = this.context;
    const transactor = this.context.openTransactor(topics.name(`ingest.${identity.name}`), () => true);
    try {
      await transactor.fence();
      await transactor.commit(chunks);
    } finally {
      await transactor.close();
    }
  }

  private count(id: number, messages: number): void {
    this.unsaved.set(id, (this.unsaved.get(id) ?? 0) + messages);
  }

  private async stored(sent: Promise<unknown>): Promise<void> {
    await sent.catch((cause) => {
      if (cause instanceof ContraflowError && cause.code === 'KEY_REUSED') throw cause;
      throw new ContraflowError('UNAVAILABLE', `Kafka did not confirm it: ${messageOf(cause)}. Try again later.`, {
        cause,
      });
    });
  }
}

interface Claim {
  number: number;
  /** The offset of this node's own claim, if another came first. */
  lost?: number;
}

/**
 * Of the requests with one `Idempotency-Key`, the first to write a claim to the requests topic decides the body, and
 * that claim's offset is the request's number. The sequencer passes each number once.
 */
class Claims {
  /** By key, oldest first. */
  private readonly first = new Map<string, { number: number; body: string }>();
  /** By key, the offsets of this node's claims that are not yet read back. */
  private readonly making = new Map<string, Promise<number>>();
  /** The last offset read, once this node follows the topic. */
  private read: number | undefined;

  constructor(private readonly context: NodeContext) {}

  /** Throws if the key came with another body. */
  async claim({ key, body }: RequestKey): Promise<Claim> {
    let own: number | undefined;
    if (!this.first.has(key)) {
      const making = this.making.get(key) ?? this.make({ key, body }).finally(() => this.making.delete(key));
      this.making.set(key, making);
      own = await making;
    }
    const first = this.first.get(key);
    if (!first) throw new Error(`the topic ${this.context.topics.requests} could not be read to its end`);
    if (first.body !== body) throw keyReused();
    return { number: first.number, lost: own === first.number ? undefined : own };
  }

  private async make({ key, body }: RequestKey): Promise<number> {
    const { writer, topics, changed } = this.context;
    const offset = await writer.send({ topic: topics.requests, partition: 0, key, value: jsonValue(body) });
    if (this.read === undefined) this.follow(Math.max(0, offset - MAX_REMEMBERED_REQUESTS));
    await changed.until(() => (this.read ?? -1) >= offset, READ_MS);
    return offset;
  }

  private follow(offset: number): void {
    const { follower, topics, changed } = this.context;
    this.read = -1;
    follower.follow(
      { topic: topics.requests, partition: 0, offset },
      (message) => {
        const key = String(message.key);
        if (!this.first.has(key)) this.first.set(key, { number: message.offset, body: readJson(message) });
        if (message.offset % FORGET_EVERY === 0) this.forgetBefore(message.offset - MAX_REMEMBERED_REQUESTS);
        this.read = message.offset;
        changed.notify();
      },
      () => {
        this.read = undefined;
      },
    );
  }

  private forgetBefore(offset: number): void {
    for (const [key, { number }] of this.first) {
      if (number >= offset) return;
      this.first.delete(key);
    }
  }
}
