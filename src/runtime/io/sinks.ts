/** The sinks of a workflow on one machine, and what a cluster's sinks have in common with them. */

import { isDeepStrictEqual } from 'node:util';
import type { Connectors, Sink } from '../../connector/connect.js';
import type { ConnectorContext } from '../../connector/define.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import type { Outbox } from '../../storage/outbox.js';
import type { Plan } from '../../workflow/plan.js';
import { refuseMissing, sealedIn } from '../../workflow/sealed-plan.js';
import type { BrokerSpec, SinkSpec } from '../../workflow/spec.js';
import { type Finding, type HasFindings, noteCause, storable } from '../engine/outcome.js';
import { DEAD_LETTERS } from '../executor/progress.js';
import { Delivery, type DeliveryOptions } from './delivery.js';
import { keepRejections, REJECTED, type Rejection } from './rejections.js';

export type PlannedSink = Plan['retiredSinks'][number];

export function sinksOf({ spec, ids, retiredSinks }: Plan): PlannedSink[] {
  return [...Object.entries(spec.sinks).map(([name, sink]) => ({ id: ids[name], name, spec: sink })), ...retiredSinks];
}

/** Delivers an outbox to the sink that a plan describes, and opens the sink anew when its settings change. */
export class SinkDelivery {
  readonly delivery: Delivery;
  private settings: { spec: SinkSpec; broker: BrokerSpec };

  constructor(
    spec: SinkSpec,
    private readonly connectors: Connectors,
    private readonly context: () => ConnectorContext,
    options: Pick<DeliveryOptions, 'outbox' | 'keep' | 'warn'>,
  ) {
    const { log, workflow, name } = context();
    this.settings = this.settingsOf(spec);
    this.delivery = new Delivery({ ...options, log, open: () => this.open(), name: { workflow, sink: name } });
  }

  follow(spec: SinkSpec): void {
    const settings = this.settingsOf(spec);
    if (isDeepStrictEqual(settings, this.settings)) return;
    this.settings = settings;
    this.delivery.replace(() => this.open());
  }

  /** What a sink reads is no concern of its connection. */
  private settingsOf(spec: SinkSpec): SinkDelivery['settings'] {
    return { spec: { ...spec, from: [] }, broker: this.context().broker };
  }

  private open(): Sink {
    const { spec, broker } = this.settings;
    const context = { ...this.context(), broker };
    // A removed sink whose secret is missing keeps its records, and says so.
    refuseMissing('SINK_FAILED', sealedIn(spec, ['sinks', context.name]));
    return this.connectors.sink(spec, context);
  }
}

export const outboxName = ({ id, name }: Pick<PlannedSink, 'id' | 'name'>): string => `${name}-${id}`;

/** Delivers each sink's outbox. A removed sink goes on until it has delivered what it was given. */
export class Sinks {
  private readonly deliveries = new Map<number, SinkDelivery>();
  private readonly refused = new Map<number, HasFindings>();
  private readonly warnings = new Map<number, string[]>();

  constructor(
    private readonly storage: WorkflowStorage,
    private readonly outboxes: Map<number, Outbox>,
    private readonly connectors: Connectors,
    private readonly context: (name: string, id: number) => ConnectorContext,
  ) {}

  /** Starts each sink of the plan, or moves it to its new settings. */
  deliver(plan: Plan): void {
    for (const { id, name, spec } of sinksOf(plan)) {
      const [outbox, running] = [this.outboxes.get(id), this.deliveries.get(id)];
      running?.follow(spec);
      if (running || !outbox) continue;
      const causes: HasFindings = {};
      const keep = (rejections: Rejection[]): Promise<void> => {
        for (const { record, error } of rejections) noteCause(causes, { id: record.id, reason: REJECTED, error });
        return keepRejections(this.outboxes.get(DEAD_LETTERS) as Outbox, name, rejections);
      };
      const warn = (warnings: string[]): void => void this.warnings.set(id, warnings);
      this.refused.set(id, causes);
      this.deliveries.set(
        id,
        new SinkDelivery(spec, this.connectors, () => this.context(name, id), { outbox, keep, warn }),
      );
    }
  }

  /** Deletes the empty outboxes of the sinks that this plan, the oldest that replay can need, had already removed. */
  async dropRetired(oldest: Plan): Promise<void> {
    for (const sink of oldest.retiredSinks) {
      const outbox = this.outboxes.get(sink.id);
      if (!outbox || outbox.cursor.delivered < outbox.appended) continue;
      await this.deliveries.get(sink.id)?.delivery.stop(0);
      this.deliveries.delete(sink.id);
      this.outboxes.delete(sink.id);
      await this.storage.deleteOutbox(outboxName(sink));
    }
  }

  problem(id: number): string | undefined {
    return this.deliveries.get(id)?.delivery.problem;
  }

  /** Its warnings, and why its destination has refused records in this run. No tally has what follows the outbox. */
  findings(id: number): Finding[] {
    const warnings = (this.warnings.get(id) ?? []).map((message) => ({ kind: 0, message, seq: 0, count: 1 }));
    return [...(this.refused.get(id)?.findings ?? []), ...warnings].map((finding) => storable(finding, 0));
  }

  async drained(): Promise<void> {
    await Promise.all([...this.deliveries.values()].map(({ delivery }) => delivery.drained()));
  }

  async stop(graceMs: number): Promise<void> {
    await Promise.all([...this.deliveries.values()].map(({ delivery }) => delivery.stop(graceMs)));
  }
}
