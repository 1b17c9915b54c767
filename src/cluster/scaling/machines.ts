/**
 * Translates between a cluster's nodes and a scheduler's replicas, with no I/O: the machines that can be had become a
 * model, and an allocation becomes the machines that the providers should run.
 */

import { costOf, REPLICA, replicaSite, resourcesOf, sumOf, TOLERANCE } from '../../scaler/capacity.js';
import { inOrderOfPreference, withMaxima } from '../../scaler/constraints.js';
import { modelOf, type WorkflowLoad } from '../../scaler/live/load.js';
import type { Allocation, Model, Resource, ServiceModel, Site } from '../../workflow/scheduler-contract.js';
import { declaredSites, schedulingOf } from '../../workflow/scheduling.js';
import type { ProviderSpec, SiteSpec, WorkflowSpec } from '../../workflow/spec.js';
import { ANYWHERE, zoneOf } from '../stages.js';

/** A node that runs, or one that could. */
export interface Machine {
  name: string;
  site: string;
  slots: number;
  maxWorkers: number;
  /** Cents a second. */
  price: number;
  pinnedOnly?: boolean;
}

/** What limits a service on one node: its threads, its slots, or the slots of each task. */
export type Work = 'computes' | 'waits' | 'waits by key';

export function serves({ site, pinnedOnly }: Pick<Machine, 'site' | 'pinnedOnly'>, zone: string): boolean {
  return zone === ANYWHERE ? !pinnedOnly : site === zone;
}

/**
 * How many replicas those machines are worth to a service of that zone. Kafka gives each node of a zone as many tasks
 * as any other, so the weakest node with the most tasks sets the pace.
 */
export function replicasWorth(machines: Machine[], zone: string, work: Work, partitions: number): number {
  const hosts = machines.filter((machine) => serves(machine, zone));
  if (hosts.length === 0) return 0;
  const tasks = Math.ceil(partitions / hosts.length);
  const perTask = ({ slots, maxWorkers }: Machine): number => {
    if (work === 'computes') return 1 / Math.ceil(tasks / Math.min(slots, maxWorkers));
    return work === 'waits' ? slots / tasks : Math.max(1, Math.floor(slots / tasks));
  };
  // Rounded, so that six thirds are two.
  return Number((partitions * Math.min(...hosts.map(perTask))).toFixed(6));
}

/** The nodes that a cluster has, and those that it could get. */
export interface Inventory {
  partitions: number;
  /** Started by hand. */
  fixed: Machine[];
  /** Asked of a provider, oldest first. */
  requested: Machine[];
  /** What the providers could add within their sites' slots. They have no names yet. */
  available: Machine[];
  failures: Record<string, number>;
}

export function machineOf(site: string, provider: ProviderSpec, { price }: SiteSpec): Machine {
  const { slots } = provider;
  return {
    name: '',
    site,
    slots,
    maxWorkers: provider.type === 'process' ? provider.workers : slots,
    price: slots * price,
  };
}

/** `kind` is each node that the site's provider makes. */
export function availableAt(
  kind: Machine,
  { slots = Infinity }: SiteSpec,
  present: Machine[],
  partitions: number,
): Machine[] {
  const there = present.filter(({ site }) => site === kind.site);
  const fitting = Math.floor((slots - sumOf(there, (machine) => machine.slots)) / kind.slots);
  return Array.from({ length: Math.max(0, Math.min(fitting, partitions - there.length)) }, () => ({ ...kind }));
}

export interface Need {
  zone: string;
  work: Work;
  replicas: number;
  /** Where the scheduler put them. */
  pool: Resource[];
}

/** `zones` are those that have a source or a sink. Pinned work comes first, as the nodes that it gets serve the rest too. */
export function needsOf(
  model: Model,
  allocation: Allocation,
  workOf: (service: string) => Work,
  zones: string[],
): Need[] {
  const pools = model.services.map((service) => {
    const pool = resourcesOf(allocation, service.name);
    const busy = Math.min(pool.length, (service.rate * (service.mi ?? 0)) / 1000);
    return { zone: zoneOf(service), work: workOf(service.name), replicas: pool.length, pool, busy };
  });
  // Services that compute share their zone's threads.
  const threads = [...new Set([ANYWHERE, ...zones, ...pools.map(({ zone }) => zone)])].map((zone): Need => {
    const computing = pools.filter((it) => it.zone === zone && it.work === 'computes');
    const busy = sumOf(computing, (it) => it.busy);
    return { zone, work: 'computes', replicas: Math.max(1, busy), pool: computing.flatMap(({ pool }) => pool) };
  });
  const movable = ({ zone }: Need): number => Number(zone === ANYWHERE);
  return [...pools, ...threads].sort((a, b) => movable(a) - movable(b) || b.replicas - a.replicas);
}

/** Of the requested and available machines, the fewest that meet each need, or come closest. `budget` is for all nodes and their egress. */
export function selectMachines(model: Model, needs: Need[], inventory: Inventory, budget = Infinity): Machine[] {
  const { fixed, requested, available, partitions } = inventory;
  let chosen: Machine[] = [];
  for (const need of needs) {
    const trial = [...fixed, ...chosen];
    const worth = (): number => Math.min(need.replicas, replicasWorth(trial, need.zone, need.work, partitions));
    const hosts = (): number => trial.filter((machine) => serves(machine, need.zone)).length;
    const affordable = (machine: Machine): boolean =>
      costOfRunning(model, [...trial, machine]) <= Math.max(budget, costOfRunning(model, trial)) + TOLERANCE;
    // A zone's first node comes before the budget, as a service's minimum does on one machine.
    const usable = (machine: Machine): boolean =>
      !trial.includes(machine) && serves(machine, need.zone) && (hosts() === 0 || affordable(machine));
    // A node may gain nothing until another follows it, as the fourth and fifth do of six partitions.
    for (let best = worth(); best < need.replicas && hosts() < partitions; ) {
      const next = requested.find(usable) ?? preferred(model, need, trial, available.filter(usable));
      if (!next) break;
      trial.push(next);
      if (worth() > best) [best, chosen] = [worth(), trial.slice(fixed.length)];
    }
  }
  return chosen;
}

/** At a site where the scheduler put more replicas than there are slots yet, or failing that, where the policy would. */
function preferred(model: Model, { pool }: Need, present: Machine[], offered: Machine[]): Machine | undefined {
  const short = offered.filter(({ site }) => {
    const slots = sumOf(present, (machine) => (machine.site === site ? machine.slots : 0));
    return pool.filter((resource) => resource.site === site).length > slots;
  });
  const among = short.length > 0 ? short : offered;
  const [first] = inOrderOfPreference(
    model,
    among.map(({ site }) => ({ site, offer: REPLICA })),
  );
  return among.find(({ site }) => site === first.site);
}

/** No pool grows to more than this many times the replicas that it would keep busy. */
const MOST_ROOM = 2;

/**
 * A node's slot holds one replica of each service, and a model's holds one in all. So the replicas that share slots
 * with a site's largest pool are added to its slots, and their price to the budget.
 */
export function federatedModel(load: WorkflowLoad, spec: WorkflowSpec, inventory: Inventory, held: Allocation): Model {
  const scheduling = schedulingOf(spec);
  let colocatedCost = 0;
  const sites = Object.entries(declaredSites(scheduling)).map(([name, { price, boot, egress }]): Site => {
    const there = machinesOf(inventory).filter(({ site }) => site === name);
    const slots = sumOf(there, (machine) => machine.slots);
    const centsPerSecond = slots > 0 ? sumOf(there, (machine) => machine.price) / slots : price;
    const pools = load.services.map(
      (service) => resourcesOf(held, service.name).filter((it) => it.site === name).length,
    );
    const colocated = slots > 0 ? sumOf(pools, (size) => size) - Math.max(0, ...pools) : 0;
    colocatedCost += colocated * centsPerSecond;
    const site = replicaSite(name, { price: centsPerSecond, boot, egress });
    return { ...site, slots: slots + colocated, failures: inventory.failures[name] ?? 0 };
  });
  const model = modelOf(load, scheduling, sites);
  for (const source of model.sources) source.site = spec.sources[source.name].site ?? source.site;
  return model.budget === undefined ? model : { ...model, budget: model.budget + colocatedCost };
}

/** All services see the same backlog, so none may grow beyond what the slowest could pass on all the nodes to be had. */
export function withUsefulSizes(model: Model, inventory: Inventory, held: Allocation): Model {
  const busy = ({ rate, backlog, mi = 0 }: ServiceModel): number => ((rate + backlog / model.drainSeconds) * mi) / 1000;
  const reachable = withMaxima(model, (service) =>
    sumOf(machinesOf(inventory), (machine) => (serves(machine, zoneOf(service)) ? machine.slots : 0)),
  );
  const excess = Math.max(1, ...reachable.services.map((service) => busy(service) / service.max));
  return withMaxima(reachable, (service) =>
    Math.max(resourcesOf(held, service.name).length, Math.ceil((MOST_ROOM * busy(service)) / excess)),
  );
}

/** Cents a second: the machines' prices, and the egress when each has an equal share of its zones' work. */
export function costOfRunning(model: Model, machines: Machine[]): number {
  const spread = model.services.map((service) => [
    service.name,
    machines.filter((machine) => serves(machine, zoneOf(service))).map(({ site }) => ({ site, offer: REPLICA })),
  ]);
  return sumOf(machines, ({ price }) => price) + costOf(model, Object.fromEntries(spread)).egress;
}

function machinesOf({ fixed, requested, available }: Inventory): Machine[] {
  return [...fixed, ...requested, ...available];
}
