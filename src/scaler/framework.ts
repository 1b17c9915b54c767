/** Works out what changed between two models and whom it affects, and asks the scheduler's plug-in point for that. */

import type { Allocation, Decision, Model, Scheduler, ServiceModel } from '../workflow/scheduler-contract.js';
import { poolsOf } from './capacity.js';

/** In a noisy model, a cost has changed once it is this many times, or this fraction of, what was last reported. */
const NOISY_FACTOR = 1.25;

export type PlugInPoint = keyof Scheduler;

export interface Revision extends Decision {
  point: PlugInPoint;
  affected: string[];
}

/** The named services and all downstream of them, in topological order. */
export function affectedBy(model: Model, changed: string[]): string[] {
  const affected = new Set<string>();
  for (const { name, from } of model.services) {
    if (changed.includes(name) || from.some(({ node }) => affected.has(node))) affected.add(name);
  }
  return [...affected];
}

/** One for each workflow or simulated run. It does not judge an answer: `constraints.ts` does. */
export class Framework {
  private reported = new Map<string, ServiceModel>();

  constructor(private readonly scheduler: Scheduler) {}

  /** With no `current`, it plans the deployment. The revision's allocation holds every service of the model, and any other that the scheduler named. */
  async revise(model: Model, current: Allocation | undefined): Promise<Revision> {
    const [point, changed] = current ? this.changeIn(model, current) : (['plan', namesOf(model.services)] as const);
    const affected = affectedBy(model, changed);
    const kept = poolsOf(model, current ?? {});
    for (const service of model.services) {
      if (!model.noisy || point !== 'rateChanged') this.reported.set(service.name, service);
    }
    let decision: Decision | undefined;
    if (point === 'plan') decision = await this.scheduler.plan(model);
    else if (affected.length > 0) decision = await this.scheduler[point](model, kept, affected);
    const allocation = { ...kept, ...decision?.allocation };
    return { point, affected, allocation, reason: decision?.reason ?? 'No remaining pool needs to change.' };
  }

  private changeIn(model: Model, current: Allocation): [PlugInPoint, string[]] {
    const factor = model.noisy ? NOISY_FACTOR : 1;
    const moved = (field: 'mi' | 'gamma' | 'rate'): string[] =>
      namesOf(model.services.filter((now) => !near(this.reported.get(now.name)?.[field], now[field], factor)));
    const added = namesOf(model.services).filter((name) => !Object.hasOwn(current, name));
    const costs = [...moved('mi'), ...moved('gamma')];
    if (added.length > 0) return ['servicesAdded', [...added, ...costs, ...(model.noisy ? [] : moved('rate'))]];
    // Every pool of a noisy model is due for review, whatever else has changed.
    const rates = model.noisy ? namesOf(model.services) : moved('rate');
    return costs.length > 0 ? ['costChanged', [...costs, ...rates]] : ['rateChanged', rates];
  }
}

function namesOf(services: ServiceModel[]): string[] {
  return services.map(({ name }) => name);
}

function near(a: number | undefined, b: number | undefined, factor: number): boolean {
  return a === undefined || b === undefined ? a === b : Math.max(a, b) <= Math.min(a, b) * factor;
}
