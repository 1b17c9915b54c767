/** The `mqtt` table on the embedded broker. It reads the broker's store, with no client in between. */

import { isDeepStrictEqual } from 'node:util';
import type { ConnectorContext, HeldRows, TableContent, TableReader } from '../../connector/define.js';
import { type BrokerLease, leaseEmbeddedBroker } from '../../mqtt/broker/broker.js';
import type { BrokerSpec } from '../../workflow/spec.js';
import { RetainedRows } from './retained-rows.js';

interface Attachment {
  spec: BrokerSpec;
  lease: BrokerLease;
  rows: RetainedRows;
  unwatch?: () => void;
}

export class EmbeddedTable implements TableReader {
  private attached: Attachment | undefined;

  constructor(
    private readonly topic: string,
    private readonly context: ConnectorContext,
  ) {}

  async read(held: HeldRows): Promise<TableContent | undefined> {
    const spec = this.context.currentSpec?.().broker ?? this.context.broker;
    const isNew = !isDeepStrictEqual(this.attached?.spec, spec);
    const { rows } = isNew ? await this.attach(spec) : (this.attached as Attachment);
    if (!rows.seemsLost(held)) return rows.take();
    // A throw would close the table, and with it perhaps the broker to which the rows are to be published.
    if (isNew)
      this.context.log.warn({}, 'The embedded broker has no retained message for the table; its last rows stay');
    return undefined;
  }

  async close(): Promise<void> {
    const { attached } = this;
    this.attached = undefined;
    attached?.unwatch?.();
    await attached?.lease.release();
  }

  /** The new lease comes first, so that a broker which keeps its address keeps its clients. */
  private async attach(spec: BrokerSpec): Promise<Attachment> {
    const lease = leaseEmbeddedBroker({ ...this.context, broker: spec }, () => this.leaveOldAddress());
    void this.close();
    const attached: Attachment = { spec, lease, rows: new RetainedRows(this.topic, this.context.log) };
    this.attached = attached;
    await lease.ready;
    attached.unwatch = lease.broker.router.watchRetained(({ topic, payload }) => attached.rows.set(topic, payload));
    return attached;
  }

  private leaveOldAddress(): void {
    const [old, now] = [this.attached?.spec, this.context.currentSpec?.().broker];
    if (old && now && (old.host !== now.host || old.port !== now.port)) void this.close();
  }
}
