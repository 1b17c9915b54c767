/** The default scheduler: exact where rates and costs are known, elastic where they are measured or pools span sites. */

import { amount } from '../../../workflow/schema/values.js';
import { isExact } from '../../capacity.js';
import type { Allocation, Answer, Decision, Model, SchedulerFactory } from '../../contract.js';
import { readParams } from '../params.js';
import { Elastic } from './elastic.js';
import { planExactly, reviseExactly } from './exact.js';

const PARAMS = { horizonSeconds: amount.default(3600), timeLimitSeconds: amount.default(1.5) };

export const adaptive: SchedulerFactory = ({ params }) => {
  const settings = readParams('adaptive', params, PARAMS, ({ horizonSeconds }, refuse) => {
    if (horizonSeconds < 1) refuse(`params.horizonSeconds (${horizonSeconds}) must be at least 1`);
  });
  const elastic = new Elastic();
  const start = (model: Model, current: Allocation): Decision =>
    elastic.revise(model, current) ?? { allocation: {}, reason: 'No pool needs a resource that can be had.' };
  const revise = (model: Model, current: Allocation, affected: string[]): Answer<Decision | undefined> =>
    isExact(model) ? reviseExactly(model, current, affected, settings) : elastic.revise(model, current);
  return {
    plan: (model) => (isExact(model) ? planExactly(model, settings) : start(model, {})),
    rateChanged: revise,
    costChanged: revise,
    servicesAdded: (model, current, affected) =>
      isExact(model) ? reviseExactly(model, current, affected, settings) : start(model, current),
  };
};
