/** What a workflow asks of the runtime's capacity, and the sites that it is left with. */
import type { WorkflowShape } from '../../runtime/public/scaling.js';
import { resourcesOf } from '../capacity.js';
import type { Allocation, Site } from '../contract.js';
import type { Grant, Wish } from './capacity-pool.js';
import { replicaRange } from './layouts.js';
import { REPLICA } from './model.js';

export function wishOf({ scheduling, services }: WorkflowShape, held: Allocation, workers: number): Wish {
  const all = services.flatMap(({ name }) => resourcesOf(held, name));
  const least = services.flatMap((service) => resourcesOf(held, service.name).slice(0, replicaRange(service).min));
  const sites = Object.entries(scheduling.sites).map(([name, { slots }]) => {
    const [wanted, needed] = [all, least].map((some) => some.filter(({ site }) => site === name).length);
    return [name, { slots, wanted, least: needed }];
  });
  return { priority: scheduling.priority, workers, sites: Object.fromEntries(sites) };
}

/** With no `limit`, each has all the slots that it is declared with. */
export function sitesOf({ scheduling }: WorkflowShape, limit?: Grant): Site[] {
  return Object.entries(scheduling.sites).map(([name, { slots = Infinity, price, boot, egress }]) => {
    const mine = Math.min(slots, limit?.slots[name] ?? Infinity);
    return {
      name,
      offers: [{ name: REPLICA, mips: 1000, centsPerSecond: price, bootSeconds: boot / 1000 }],
      egressCentsPerMB: egress,
      ...(mine < Infinity && { slots: mine }),
    };
  });
}
