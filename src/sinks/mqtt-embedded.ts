import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError } from '../errors.js';
import { type BrokerLease, leaseEmbeddedBroker } from '../mqtt/broker-lease.js';
import type { EmbeddedBroker } from '../mqtt/embedded-broker.js';
import { Lane } from '../mqtt/lane.js';
import type { ConnectorContext, Receipt, Sink } from '../runtime/connectors.js';
import type { OutputRecord } from '../storage/output-records.js';
import type { MqttSinkSpec } from '../workflow/spec.js';

const WINDOW = 1024;
const RETRY_MS = 250;

/**
 * Publishes into the embedded broker: to the journals of its sources, then to its clients. It retries by itself,
 * because a rejected write closes the sink, and closing the broker's last user would drop every subscriber.
 */
export class EmbeddedSink implements Sink {
  private lease: BrokerLease | undefined;
  private closed = false;
  private interrupt: (() => void) | undefined;

  constructor(
    private readonly spec: MqttSinkSpec,
    private readonly context: ConnectorContext,
  ) {}

  async open(): Promise<undefined> {
    this.lease = leaseEmbeddedBroker(this.context);
    await this.lease.ready;
    return undefined;
  }

  write(records: OutputRecord[], receipt: Receipt): Promise<undefined> {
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
      // Later holds do not apply: a workflow that is stopping must still drain its output.
      const lane = new Lane(broker.intake, false);
      const window = records.slice(next, next + WINDOW);
      const refusals = await Promise.all(window.map((record) => this.publish(broker, lane, record)));
      const refusal = refusals.find(Boolean);
      next += refusal ? refusals.indexOf(refusal) : window.length;
      if (!refusal) continue;
      receipt.waiting(refusal.message);
      await sleep(RETRY_MS);
    }
  }

  private publish(broker: EmbeddedBroker, lane: Lane, record: OutputRecord): Promise<Error | undefined> {
    const { qos, retain } = this.spec;
    // A copy, since the broker may keep it long after the outbox's buffer is done with.
    const message = { topic: record.route, payload: Buffer.from(record.payload), qos, retain };
    return new Promise((resolve) => {
      lane.enter(message, (refusal) => {
        if (refusal) resolve(refusal);
        // A turn for each, or aedes would drop a message that another sink's overtakes.
        else setImmediate(() => broker.forward(message, resolve));
      });
    });
  }
}
