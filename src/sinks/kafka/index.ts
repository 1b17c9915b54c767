import { ContraflowError, messageOf } from '../../errors.js';
import { connectionOf } from '../../kafka/connection.js';
import { missingTopic } from '../../kafka/session.js';
import type { ConnectorContext, Receipt, Sink } from '../../runtime/connectors.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { KafkaConnectionSpec, KafkaSinkSpec } from '../../workflow/spec.js';
import { Sender } from './sender.js';

/** By its words, because the library drops the code of a delivery's error. */
const REFUSED = /message size too large|larger than configured server segment|failed to validate record/i;
/** A handshake may take longer than one call may wait. */
const TRIES_TO_OPEN = 3;
const QUIET_MS = 3000;

export class KafkaSink implements Sink {
  private readonly connection: KafkaConnectionSpec;
  private sender: Sender | undefined;
  /** Whether the last write had a record refused, which makes another likely. */
  private wary = false;
  private closed = false;
  private interrupt: (error: Error) => void = () => {};

  constructor(
    private readonly spec: KafkaSinkSpec,
    context: ConnectorContext,
  ) {
    this.connection = connectionOf(spec, context.kafka);
  }

  open(): Promise<undefined> {
    return this.untilClosed(async () => {
      const { session } = await this.senderFor(false);
      for (let tries = 1; ; tries++) {
        const partitions = await session.partitions(this.spec.topic).catch((error) => {
          if (tries === TRIES_TO_OPEN || this.closed) throw error;
          // This is when the client tells of a failed login.
          session.client.poll();
        });
        if (partitions?.length === 0) throw new Error(missingTopic(this.spec.topic));
        if (partitions) return;
      }
    });
  }

  write(records: OutputRecord[], receipt: Receipt): Promise<undefined> {
    const watch = setInterval(() => {
      if (performance.now() - (this.sender?.answeredAt ?? 0) < QUIET_MS) return;
      receipt.waiting(`Kafka at ${this.connection.brokers.join(', ')} takes no records for "${this.spec.topic}"`);
    }, QUIET_MS / 3);
    return this.untilClosed(async () => {
      const left = this.wary ? records : await this.sendInBatches(records);
      if (left.length > 0) await this.sendSingly(left, receipt);
    }).finally(() => clearInterval(watch));
  }

  async close(): Promise<void> {
    this.closed = true;
    this.interrupt(new Error('The sink was closed'));
    await this.sender?.close();
  }

  /** Gives those that failed. */
  private async sendInBatches(records: OutputRecord[]): Promise<OutputRecord[]> {
    const errors = await (await this.senderFor(false)).send(records);
    return records.filter((_, at) => errors[at]);
  }

  private async sendSingly(records: OutputRecord[], receipt: Receipt): Promise<void> {
    const errors = await (await this.senderFor(true)).send(records);
    const failure = errors.find((error) => error && !REFUSED.test(error.message));
    if (failure) throw new Error(`Kafka takes no records for "${this.spec.topic}": ${failure.message}`);
    for (const [at, error] of errors.entries()) {
      if (error) receipt.reject(records[at], `Kafka refuses it for "${this.spec.topic}": ${error.message}`);
    }
    this.wary = errors.some(Boolean);
  }

  private async senderFor(singly: boolean): Promise<Sender> {
    if (this.sender?.singly !== singly) {
      if (this.sender) await this.sender.close();
      if (!this.closed) this.sender = new Sender(this.connection, this.spec.topic, singly);
    }
    await this.sender?.session.connect();
    if (this.closed || !this.sender) throw new Error('The sink was closed');
    return this.sender;
  }

  private async untilClosed(work: () => Promise<void>): Promise<undefined> {
    try {
      await new Promise<void>((resolve, reject) => {
        this.interrupt = reject;
        work().then(resolve, reject);
      });
    } catch (cause) {
      throw new ContraflowError('SINK_FAILED', messageOf(cause), { cause });
    }
  }
}
