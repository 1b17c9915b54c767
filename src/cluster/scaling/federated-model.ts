/** A cluster's measurements and nodes, in the terms of the scheduler contract. */
import { costOf, resourcesOf } from '../../scaler/capacity.js';
import type { Allocation, Model, ServiceModel, Site } from '../../scaler/contract.js';
import { clamp } from '../../scaler/live/layouts.js';
import type { WorkflowLoad } from '../../scaler/live/load.js';
import { modelOf, REPLICA } from '../../scaler/live/model.js';
import { declaredSites, schedulingOf } from '../../workflow/scheduling.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { zoneOf } from '../stages.js';
import { type Machine, serves, total } from './shares.js';
import type { Supply } from './supply.js';

/** No pool grows to more than this many times the replicas that it would keep busy. */
const MOST_ROOM = 2;

/**
 * A node's slot holds one replica of each service, and a model's holds one in all. So the replicas that ride along
 * with a site's largest pool are added to its slots, and their price to the budget.
 */
export function federatedModel(load: WorkflowLoad, spec: WorkflowSpec, supply: Supply, held: Allocation): Model {
  const scheduling = schedulingOf(spec);
  let ridersCost = 0;
  const sites = Object.entries(declaredSites(scheduling)).map(([name, { price, boot, egress }]): Site => {
    const there = machinesOf(supply).filter(({ site }) => site === name);
    const slots = total(there, (machine) => machine.slots);
    const centsPerSecond = slots > 0 ? total(there, (machine) => machine.price) / slots : price;
    const pools = load.services.map(
      (service) => resourcesOf(held, service.name).filter((it) => it.site === name).length,
    );
    const riders = slots > 0 ? total(pools, (size) => size) - Math.max(0, ...pools) : 0;
    ridersCost += riders * centsPerSecond;
    return {
      name,
      offers: [{ name: REPLICA, mips: 1000, centsPerSecond, bootSeconds: boot / 1000 }],
      egressCentsPerMB: egress,
      slots: slots + riders,
      failures: supply.failures[name] ?? 0,
    };
  });
  const model = modelOf(load, scheduling, sites);
  for (const source of model.sources) source.site = spec.sources[source.name].site ?? source.site;
  return model.budget === undefined ? model : { ...model, budget: model.budget + ridersCost };
}

/** All services see the same backlog, so none may grow beyond what the slowest could pass on all the nodes to be had. */
export function withUsefulSizes(model: Model, supply: Supply, held: Allocation): Model {
  const busy = ({ rate, backlog, mi = 0 }: ServiceModel): number => ((rate + backlog / model.drainSeconds) * mi) / 1000;
  const reach = (service: ServiceModel): number => {
    const hosts = machinesOf(supply).filter((machine) => serves(machine, zoneOf(service)));
    return clamp(
      total(hosts, ({ slots }) => slots),
      service.min,
      service.max,
    );
  };
  const excess = Math.max(1, ...model.services.map((service) => busy(service) / reach(service)));
  const services = model.services.map((service) => {
    const useful = Math.max(resourcesOf(held, service.name).length, Math.ceil((MOST_ROOM * busy(service)) / excess));
    return { ...service, max: clamp(useful, service.min, reach(service)) };
  });
  return { ...model, services };
}

/** Cents a second: the machines' prices, and the egress when each has an equal share of its zones' work. */
export function costOfRunning(model: Model, machines: Machine[]): number {
  const spread = model.services.map((service) => [
    service.name,
    machines.filter((machine) => serves(machine, zoneOf(service))).map(({ site }) => ({ site, offer: REPLICA })),
  ]);
  return total(machines, ({ price }) => price) + costOf(model, Object.fromEntries(spread)).egress;
}

function machinesOf({ fixed, hired, spare }: Supply): Machine[] {
  return [...fixed, ...hired, ...spare];
}
