import type { Outgoing } from '../../kafka/writers.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { JournalEnd } from '../../storage/contracts.js';
import { type EntryKind, type RawMessage, writeEntry } from '../../storage/entries.js';
import type { Traced } from '../../telemetry/visits.js';
import { PIECE_BYTES, stamped, TRACED_HEADER } from '../formats.js';

/** How long a batch waits to fill, unless its sender can send no more. */
const LINGER_MS = 20;

/** Entries in the form that a disk journal has, a run of them in each message. */
export class Chunks {
  private readonly full: Pick<Outgoing, 'value' | 'headers'>[] = [];
  private traced: Traced = [];
  private out = new ByteWriter();

  get isEmpty(): boolean {
    return this.out.length === 0 && this.full.length === 0;
  }

  add(kind: EntryKind, source: number, message: RawMessage): void {
    if (message.traceparent) this.traced.push([this.out.length, message.traceparent, source]);
    writeEntry(this.out, kind, source, message, Date.now());
    if (this.out.length >= PIECE_BYTES) this.close();
  }

  take(topic: string): Outgoing[] {
    if (this.out.length > 0) this.close();
    return this.full.splice(0).map((chunk) => ({ topic, partition: 0, ...chunk }));
  }

  private close(): void {
    const headers = this.traced.length > 0 ? [{ [TRACED_HEADER]: JSON.stringify(this.traced) }] : undefined;
    this.full.push({ value: stamped(this.out.bytes()), headers });
    this.traced = [];
    this.out = new ByteWriter();
  }
}

/** The journal as a reader sees it. Each batch is one transaction, and `sync` resolves once Kafka has it. */
export class KafkaJournal implements JournalEnd {
  readonly stalled = false;
  private readonly chunks = new Chunks();
  private next: Promise<void> | undefined;
  private last: Promise<void> = Promise.resolve();
  private hurry: () => void = () => {};

  constructor(
    private readonly topic: string,
    private readonly commit: (messages: Outgoing[]) => Promise<void>,
    private readonly failed: (error: unknown) => void,
  ) {}

  append(kind: EntryKind, source: number, message: RawMessage): void {
    this.chunks.add(kind, source, message);
    if (this.next) return;
    const lingered = new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, LINGER_MS);
      this.hurry = () => resolve(clearTimeout(timer));
    });
    this.next = Promise.all([this.last, lingered]).then(() => {
      this.next = undefined;
      return this.commit(this.chunks.take(this.topic));
    });
    this.last = this.next;
    this.last.catch(this.failed);
  }

  sync(urgent?: boolean): Promise<void> {
    if (urgent) this.hurry();
    return this.last;
  }
}
