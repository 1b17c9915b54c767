/** The MQTT sink on the embedded broker. */
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError } from '../../base/errors.js';
import type { BytesWriter, ConnectorContext, Receipt } from '../../connector/define.js';
import { type BrokerLease, type EmbeddedBroker, leaseEmbeddedBroker } from '../../mqtt/broker/broker.js';
import { type Append, InboundQueue } from '../../mqtt/broker/inbound.js';
import type { Publication } from '../../mqtt/broker/session.js';
import type { MqttSinkSpec } from '../../mqtt/settings.js';
import type { OutputRecord } from '../../storage/output-records.js';

const WINDOW = 1024;
const RETRY_MS = 250;

/**
 * Publishes into the embedded broker: to the journals of its sources, then to its clients. It retries by itself,
 * because a rejected write closes the sink, and closing the broker's last user would drop every subscriber.
 */
export class EmbeddedSink implements BytesWriter {
  private lease: BrokerLease | undefined;
  private closed = false;
  private interrupt: (() => void) | undefined;

  constructor(
    private readonly spec: MqttSinkSpec,
    private readonly context: ConnectorContext,
  ) {}

  async start(): Promise<undefined> {
    this.lease = leaseEmbeddedBroker(this.context);
    await this.lease.ready;
    return undefined;
  }

  writeBytes(records: OutputRecord[], receipt: Receipt): Promise<undefined> {
    return new Promise((resolve, reject) => {
      this.interrupt = () => reject(new ContraflowError('SINK_FAILED', 'The sink was closed.'));
      if (!this.lease || this.closed) this.interrupt();
      else this.deliver(this.lease.broker, records, receipt).then(() => resolve(undefined), reject);
    });
  }

  async close(): Promise<void> {
    this.closed = true;
    this.interrupt?.();
    await this.lease?.release();
  }

  private async deliver(broker: EmbeddedBroker, records: OutputRecord[], receipt: Receipt): Promise<void> {
    await broker.started;
    for (let next = 0; next < records.length && !this.closed; ) {
      const inbound = new InboundQueue(broker.intake);
      const window = records.slice(next, next + WINDOW);
      const messages = window.map((record) => this.publicationOf(record));
      const outcomes = await Promise.all(
        window.map((record, at) => new Promise((done) => inbound.enter(messages[at], done, this.appendOnce(record)))),
      );
      const refusal = outcomes.find((outcome) => outcome instanceof Error);
      const taken = refusal ? messages.slice(0, outcomes.indexOf(refusal)) : messages;
      await broker.router.deliver(taken);
      next += taken.length;
      if (!refusal) continue;
      receipt.waiting(refusal.message);
      await sleep(RETRY_MS);
    }
  }

  /** After a crash the outbox repeats records, which a source on the same broker must not count again. */
  private appendOnce({ id }: OutputRecord): Append {
    const { workflow, name } = this.context;
    return ({ inlet }, message) => inlet.appendOnce(`${workflow}/${name}/${id}`, message);
  }

  private publicationOf({ id, route: topic, payload, traceparent }: OutputRecord): Publication {
    const { qos, retain } = this.spec;
    return { topic, payload, qos, retain, properties: { userProperties: traceparent ? { id, traceparent } : { id } } };
  }
}
