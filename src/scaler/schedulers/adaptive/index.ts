/** The default scheduler. */
import type { Allocation, Decision, Model, SchedulerFactory } from '../../contract.js';
import { Elastic } from './elastic.js';

export const adaptive: SchedulerFactory = () => {
  const elastic = new Elastic();
  const revise = (model: Model, current: Allocation): Decision | undefined => elastic.revise(model, current);
  const cover = (model: Model, current: Allocation): Decision =>
    revise(model, current) ?? { allocation: {}, reason: 'No resource is free.' };
  return { plan: (model) => cover(model, {}), rateChanged: revise, costChanged: revise, servicesAdded: cover };
};
