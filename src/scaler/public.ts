/** `contraflow/scheduler`: what a user's scheduler imports. */

import type { Scheduler, SchedulerFactory, SchedulerOptions } from '../workflow/scheduler-contract.js';
import { builtInScheduler, SCHEDULER_NAMES } from './schedulers/built-in.js';

export type * from '../workflow/scheduler-contract.js';
export type { Costs, Difference } from './capacity.js';
export {
  capacityOf,
  costOf,
  differenceOf,
  needOf,
  offerOf,
  resourcesOf,
  siteOf,
  unitsOf,
  withRates,
} from './capacity.js';
export { faultOf, freeSlots, inOrderOfPreference, nextResource } from './constraints.js';
export { SCHEDULER_NAMES };

/** Gives a scheduler its types. Pass a function if it takes params or remembers anything. */
export function defineScheduler(scheduler: SchedulerFactory | Scheduler): SchedulerFactory {
  return typeof scheduler === 'function' ? scheduler : () => scheduler;
}

/** A built-in scheduler to wrap. Its four decisions are plain properties, so spreading it keeps them. */
export function builtIn(name: string, { params = {}, seed = 1 }: Partial<SchedulerOptions> = {}): Scheduler {
  return builtInScheduler(name, { params, seed });
}
