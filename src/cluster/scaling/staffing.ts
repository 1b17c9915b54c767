/** Turns an allocation of replicas into the nodes that the providers should run. It is pure. */
import { resourcesOf } from '../../scaler/capacity.js';
import type { Allocation, Model, Resource } from '../../scaler/contract.js';
import { REPLICA } from '../../scaler/live/model.js';
import { inOrderOfPreference } from '../../scaler/site-policy.js';
import { ANYWHERE, zoneOf } from '../stages.js';
import { costOfRunning } from './federated-model.js';
import { type Machine, serves, total, type Work, worthOf } from './shares.js';
import type { Supply } from './supply.js';

const TOLERANCE = 1e-9;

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
    const busy = total(computing, (it) => it.busy);
    return { zone, work: 'computes', replicas: Math.max(1, busy), pool: computing.flatMap(({ pool }) => pool) };
  });
  const movable = ({ zone }: Need): number => Number(zone === ANYWHERE);
  return [...pools, ...threads].sort((a, b) => movable(a) - movable(b) || b.replicas - a.replicas);
}

/** Of the hired and spare machines, the fewest that meet each need, or come closest. `budget` is for all nodes and their egress. */
export function staff(model: Model, needs: Need[], supply: Supply, budget = Infinity): Machine[] {
  const { fixed, hired, spare, partitions } = supply;
  let chosen: Machine[] = [];
  for (const need of needs) {
    const trial = [...fixed, ...chosen];
    const worth = (): number => Math.min(need.replicas, worthOf(trial, need.zone, need.work, partitions));
    const hosts = (): number => trial.filter((machine) => serves(machine, need.zone)).length;
    const affordable = (machine: Machine): boolean =>
      costOfRunning(model, [...trial, machine]) <= Math.max(budget, costOfRunning(model, trial)) + TOLERANCE;
    // A zone's first node comes before the budget, as a service's minimum does on one machine.
    const usable = (machine: Machine): boolean =>
      !trial.includes(machine) && serves(machine, need.zone) && (hosts() === 0 || affordable(machine));
    // A node may gain nothing until another follows it, as the fourth and fifth do of six partitions.
    for (let best = worth(); best < need.replicas && hosts() < partitions; ) {
      const next = hired.find(usable) ?? preferred(model, need, trial, spare.filter(usable));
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
    const slots = total(present, (machine) => (machine.site === site ? machine.slots : 0));
    return pool.filter((resource) => resource.site === site).length > slots;
  });
  const among = short.length > 0 ? short : offered;
  const [first] = inOrderOfPreference(
    model,
    among.map(({ site }) => ({ site, offer: REPLICA })),
  );
  return among.find(({ site }) => site === first.site);
}
