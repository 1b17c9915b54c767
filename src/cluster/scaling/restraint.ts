/** The rule: no node is started for a service that waits until the replicas it has are seen to scale. */
import type { Notice } from '../../runtime/public/scaling.js';
import { resourcesOf } from '../../scaler/capacity.js';
import type { Allocation, Model, ServiceModel } from '../../scaler/contract.js';
import { GROW_ABOVE } from '../../scaler/live/damper.js';
import { clamp } from '../../scaler/live/layouts.js';
import { OutsideLimits } from '../../scaler/live/outside-limits.js';
import type { Verdict } from './ledger.js';
import { total } from './shares.js';
import type { View } from './steering.js';

/** Totals come by the transaction, so a shorter stretch is mostly chance. */
const PACE_MS = 1900;
/** The proof takes a dozen calls in a row, and for longer ones that is longer than a node takes to start. */
const LONGEST_CALL_MS = 5000;

export class Restraint {
  private readonly outside: OutsideLimits;

  constructor(notify: (notice: Notice) => void) {
    this.outside = new OutsideLimits({ paceMs: PACE_MS, wary: true }, notify);
  }

  /** A node runs a replica in every slot whatever the allocation says, so ceilings go to the nodes themselves. */
  get verdict(): Pick<Verdict, 'ceilings' | 'outsideLimits'> {
    const ceilings = this.outside.all.flatMap(([name, { ceiling }]) => (ceiling ? [[name, ceiling]] : []));
    const limits = this.outside.all.flatMap(([name, { limit }]) => (limit ? [[name, limit]] : []));
    return {
      ...(ceilings.length > 0 && { ceilings: Object.fromEntries(ceilings) }),
      ...(limits.length > 0 && { outsideLimits: Object.fromEntries(limits) }),
    };
  }

  record({ plan, load, measurements, nodes }: View): void {
    const computing = total([load.decoding, ...load.services], (it) => (it.throughput * (it.cost?.cpuMs ?? 0)) / 1000);
    const crowded = computing > GROW_ABOVE * total(nodes, ({ workers }) => workers);
    const replicasOf = (service: string): number => total(nodes, ({ replicas }) => replicas[plan.ids[service]] ?? 0);
    this.outside.record(load, measurements, (service) => ({ replicas: replicasOf(service), crowded }));
  }

  limit(model: Model, held: Allocation): Model {
    const mostOf = ({ name, mi, concurrency }: ServiceModel): number => {
      const search = this.outside.of(name);
      if (!search || mi === undefined) return Infinity;
      const mayGrow = search.scales || mi * concurrency > LONGEST_CALL_MS;
      return search.served ?? (mayGrow ? Infinity : resourcesOf(held, name).length);
    };
    return { ...model, services: model.services.map((it) => ({ ...it, max: clamp(mostOf(it), it.min, it.max) })) };
  }
}
