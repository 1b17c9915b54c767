/** What each pool must handle once the pools above it have been resized too. */
import { offerOf, resourcesOf, unitsOf } from '../../capacity.js';
import type { Allocation, Model, ServiceModel } from '../../contract.js';

export interface Demand {
  service: ServiceModel;
  /** Units a second that can reach it, and that with what clears the backlogs in time. */
  rate: number;
  flow: number;
  /** Units that wait for it, here or upstream. */
  waiting: number;
  /** Those of its own that no resource would have started on. */
  queued: number;
  /** How long a resource keeps a unit. */
  holdSeconds: number;
  bootSeconds: number;
}

export function demandsOf(model: Model, current: Allocation): Demand[] {
  const demands = new Map<string, Demand & { most: number }>();
  for (const service of model.services) {
    const offers = model.sites.filter(({ name }) => name === (service.site ?? name)).flatMap((site) => site.offers);
    const strongest = Math.max(0, ...offers.map((offer) => unitsOf(model, service, offer)));
    const held = resourcesOf(current, service.name).flatMap((resource) => offerOf(model, resource) ?? []);
    const bootSeconds = Math.max(0, ...held.map((offer) => offer.bootSeconds));
    const holdSeconds = strongest > 0 ? Math.max(1, service.concurrency) / strongest : 0;
    const queued = Math.max(0, service.backlog - service.rate * holdSeconds);
    let { rate, backlog: waiting } = service;
    // Buying for a backlog is no use if it would be gone before the purchase has booted.
    let flow = rate + queued / Math.max(0.1, model.drainSeconds + bootSeconds);
    for (const { node, share } of service.from) {
      const parent = demands.get(node);
      if (!parent) continue;
      const passed = share * parent.service.gamma;
      rate += passed * (Math.min(parent.rate, parent.most) - parent.service.rate);
      flow += passed * (Math.min(parent.flow, parent.most) - parent.service.rate);
      waiting += passed * parent.waiting;
    }
    const most = strongest > 0 ? strongest * service.max : 0;
    [rate, flow] = [Math.max(0, rate), Math.max(0, flow)];
    demands.set(service.name, { service, rate, flow, waiting, queued, holdSeconds, bootSeconds, most });
  }
  return [...demands.values()];
}
