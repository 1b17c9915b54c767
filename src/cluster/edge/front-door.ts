import { ContraflowError, messageOf } from '../../errors.js';
import type { Outgoing } from '../../kafka/writers.js';
import type { ConnectorContext } from '../../runtime/connectors.js';
import { RETRIES } from '../../runtime/engine/retry.js';
import type { RetryEntry } from '../../runtime/inspection/retry-entry.js';
import type { NumberSet } from '../../runtime/number-set.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { EntryKind, type RawMessage, writeEntry } from '../../storage/entries.js';
import { sampling } from '../../telemetry/sampling.js';
import type { NodeContext } from '../context.js';
import { type ReaderSummary, stamped } from '../formats.js';
import { readerKey } from '../progress.js';
import { Chunks } from './kafka-journal.js';

/** Requests wait in memory for Kafka, so more than this are turned away. */
const MAX_WAITING_BYTES = 64_000_000;

/** What any node may add to the journal: HTTP requests and retries. It opens no transaction that its death could leave. */
export class FrontDoor {
  private readonly unsaved = new Map<number, number>();
  private arrived: ReaderSummary['arrived'] | undefined;
  private readonly key: string;
  private waitingBytes = 0;

  constructor(private readonly context: NodeContext) {
    this.key = readerKey(`node/${context.identity.name}`);
  }

  async ingest(source: number, name: string, messages: RawMessage[]): Promise<void> {
    if (this.waitingBytes > MAX_WAITING_BYTES) {
      throw new ContraflowError('UNAVAILABLE', 'Nothing was taken: Kafka is behind. Try again later.');
    }
    const chunks = new Chunks();
    const where = (): ConnectorContext => this.context.connectorContext(name);
    for (const message of messages) {
      const traceparent = sampling.open ? sampling.admit(where, message.traceparent) : undefined;
      chunks.add(
        EntryKind.message,
        source,
        traceparent === message.traceparent ? message : { ...message, traceparent },
      );
    }
    await this.stored(Promise.all(chunks.take(this.context.topics.journal).map((chunk) => this.send(chunk))));
    this.count(source, messages.length);
  }

  /** One Kafka message, so that the entries and the mark on their letters are stored together or not at all. */
  async retry(entries: RetryEntry[], letters: NumberSet): Promise<void> {
    const out = new ByteWriter();
    writeEntry(out, EntryKind.retry, RETRIES, { payload: JSON.stringify(letters.runs) }, Date.now());
    for (const { kind, node, message } of entries) writeEntry(out, kind, node, message, Date.now());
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

  private async send(chunk: Outgoing): Promise<void> {
    const bytes = chunk.value?.length ?? 0;
    this.waitingBytes += bytes;
    await this.context.writer.send(chunk).finally(() => {
      this.waitingBytes -= bytes;
    });
  }

  private count(id: number, messages: number): void {
    this.unsaved.set(id, (this.unsaved.get(id) ?? 0) + messages);
  }

  private async stored(sent: Promise<unknown>): Promise<void> {
    await sent.catch((cause) => {
      throw new ContraflowError('UNAVAILABLE', `Kafka did not confirm it: ${messageOf(cause)}. Try again later.`, {
        cause,
      });
    });
  }
}
