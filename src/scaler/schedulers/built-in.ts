/** The built-in schedulers by name. `genetic` and `threshold` have files of their own, and `adaptive` a folder. */

import { ContraflowError } from '../../base/errors.js';
import type {
  Allocation,
  Answer,
  Decision,
  Model,
  Offer,
  Scheduler,
  SchedulerFactory,
  SchedulerOptions,
} from '../../workflow/scheduler-contract.js';
import { amount, fraction } from '../../workflow/schema/values.js';
import { suggestOrList } from '../../workflow/suggest.js';
import { isExact } from '../capacity.js';
import { Elastic } from './adaptive/elastic.js';
import { planExactly, reviseExactly } from './adaptive/exact.js';
import { type Purchase, resizing, strongest } from './draft.js';
import { type Evolve, evolve, genetic } from './genetic.js';
import { readParams } from './params.js';
import { threshold } from './threshold.js';

/** The work that can take seconds. Each is a pure function of plain data, so it can be done on another thread. */
export const SEARCHES = { evolve, planExactly, reviseExactly };
export type Searches = Omit<typeof SEARCHES, 'evolve'> & { evolve: Evolve };

const ADAPTIVE_PARAMS = { horizonSeconds: amount.default(3600), timeLimitSeconds: amount.default(1.5) };

/** The default scheduler: exact where rates and costs are known, elastic where they are measured or pools span sites. */
export const adaptive = ({ params }: SchedulerOptions, searches: Searches = SEARCHES): Scheduler => {
  const settings = readParams('adaptive', params, ADAPTIVE_PARAMS, ({ horizonSeconds }, refuse) => {
    if (horizonSeconds < 1) refuse(`params.horizonSeconds (${horizonSeconds}) must be at least 1`);
  });
  const elastic = new Elastic();
  const start = (model: Model, current: Allocation): Decision =>
    elastic.revise(model, current) ?? { allocation: {}, reason: 'No pool needs a resource that can be had.' };
  const revise = (model: Model, current: Allocation, affected: string[]): Answer<Decision | undefined> =>
    isExact(model) ? searches.reviseExactly(model, current, affected, settings) : elastic.revise(model, current);
  return {
    plan: (model) => (isExact(model) ? searches.planExactly(model, settings) : start(model, {})),
    rateChanged: revise,
    costChanged: revise,
    servicesAdded: (model, current, affected) =>
      isExact(model) ? searches.reviseExactly(model, current, affected, settings) : start(model, current),
  };
};

/** BT of Barika et al.: always the strongest offer, and no thought for placement. */
const baseline: SchedulerFactory = ({ params }) => {
  readParams('baseline', params, {});
  return resizing({ offer: ({ offers }) => strongest(offers) }, 'to match demand with the strongest offer');
};

/** DFST of Barika et al.: every service gets the same upper-middle type of its site. */
const fairShare: SchedulerFactory = ({ params }) => {
  const { rank } = readParams('fair-share', params, { rank: fraction.default(0.75) });
  const offer = ({ site, offers }: Purchase): Offer => {
    const strengths = site.offers.map(({ mips }) => mips).sort((a, b) => a - b);
    const wanted = strengths[Math.round(rank * (strengths.length - 1))];
    return offers.find(({ mips }) => mips >= wanted) ?? strongest(offers);
  };
  return resizing({ offer }, 'to match demand with one type of offer');
};

const BUILT_IN: Record<string, (options: SchedulerOptions, searches: Searches) => Scheduler> = {
  baseline,
  'fair-share': fairShare,
  genetic,
  threshold,
  adaptive,
};

export const SCHEDULER_NAMES: string[] = Object.keys(BUILT_IN);

export function builtInScheduler(name: string, options: SchedulerOptions, searches: Searches = SEARCHES): Scheduler {
  if (Object.hasOwn(BUILT_IN, name)) return BUILT_IN[name](options, searches);
  const hint = suggestOrList(name, SCHEDULER_NAMES);
  throw new ContraflowError('BAD_REQUEST', { message: `no built-in scheduler is called "${name}"`, hint });
}
