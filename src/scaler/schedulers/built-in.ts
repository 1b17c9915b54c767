/** The built-in schedulers by name, with their params. `genetic` has a file of its own, and `adaptive` a folder. */

import type { z } from 'zod';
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
  ServiceModel,
} from '../../workflow/scheduler-contract.js';
import { amount, fraction, hintOf, integer, mapping } from '../../workflow/schema/values.js';
import { suggestOrList } from '../../workflow/suggest.js';
import { capacityOf, isExact, least } from '../capacity.js';
import { elastic } from './adaptive/elastic.js';
import { planExactly, reviseExactly } from './adaptive/exact.js';
import {
  answering,
  cover,
  Draft,
  decisionOf,
  fewestOf,
  type Purchase,
  resizing,
  type SizingPolicy,
  servicesNamed,
  strongest,
} from './draft.js';
import { type Evolve, evolve, GENETIC_PARAMS, genetic } from './genetic.js';

/** The work that can take seconds. Each is a pure function of plain data, so it can be done on another thread. */
export const SEARCHES = { evolve, planExactly, reviseExactly };
export type Searches = Omit<typeof SEARCHES, 'evolve'> & { evolve: Evolve };

const ADAPTIVE_PARAMS = { horizonSeconds: amount.default(3600), timeLimitSeconds: amount.default(1.5) };

/** The default scheduler: exact where rates and costs are known, elastic where they are measured or pools span sites. */
export const adaptive = ({ params }: SchedulerOptions, searches: Searches = SEARCHES): Scheduler => {
  const settings = readParams('adaptive', params, ADAPTIVE_PARAMS);
  const { horizonSeconds } = settings;
  if (horizonSeconds < 1) throw badParams('adaptive', `params.horizonSeconds (${horizonSeconds}) must be at least 1`);
  const resize = elastic();
  const start = (model: Model, current: Allocation): Decision =>
    resize(model, current) ?? { allocation: {}, reason: 'No pool needs a resource that can be had.' };
  const revise = (model: Model, current: Allocation, affected: string[]): Answer<Decision | undefined> =>
    isExact(model) ? searches.reviseExactly(model, current, affected, settings) : resize(model, current);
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
  return answering(resizing({ offer: ({ offers }) => strongest(offers) }, 'to match demand with the strongest offer'));
};

/** DFST of Barika et al.: every service gets the same upper-middle type of its site. */
const fairShare: SchedulerFactory = ({ params }) => {
  const { rank } = readParams('fair-share', params, { rank: fraction.default(0.75) });
  const offer = ({ site, offers }: Purchase): Offer => {
    const strengths = site.offers.map(({ mips }) => mips).sort((a, b) => a - b);
    const wanted = strengths[Math.round(rank * (strengths.length - 1))];
    return offers.find(({ mips }) => mips >= wanted) ?? strongest(offers);
  };
  return answering(resizing({ offer }, 'to match demand with one type of offer'));
};

/** A second, less what a timer may come early by. */
const PERIOD_MS = 950;
const THRESHOLD_PARAMS = { workers: integer(1, 1000).default(1), upper: amount.default(2), lower: amount.default(1) };
const worker: SizingPolicy = { offer: ({ offers }) => least(offers, ({ centsPerSecond }) => centsPerSecond) };

/** CometCloud's rule (Tolosana-Calasanz et al.): each second, a pool's queue adds or releases one worker. */
export const threshold: SchedulerFactory = ({ params }) => {
  const { workers, upper, lower } = readParams('threshold', params, THRESHOLD_PARAMS);
  if (lower > upper) throw badParams('threshold', `params.lower (${lower}) is above params.upper (${upper})`);
  let lastLook = -Infinity;

  const startPools = (draft: Draft, services: ServiceModel[]): void => {
    draft.meetLimits();
    const addWorker = (service: ServiceModel): boolean => draft.poolOf(service).length < workers && draft.buy(service);
    for (let short = services; short.length > 0; ) short = short.filter(addWorker);
  };

  const step = (draft: Draft, services: ServiceModel[]): void => {
    // Units that no resource has started on.
    const pending = (it: ServiceModel): number => Math.max(0, it.backlog - draft.poolOf(it).length * it.concurrency);
    const behind = services.filter((service) => pending(service) > upper);
    for (const service of services.filter((it) => pending(it) < lower)) {
      const pool = draft.poolOf(service);
      // What a pool does take never exceeds its input for long, so it is judged by what the rest could take.
      const throughput =
        service.mi === undefined ? service.throughput : capacityOf(draft.model, service, pool.slice(0, -1));
      if (pool.length > fewestOf(service) && (service.rate === 0 || service.rate < throughput)) pool.pop();
    }
    for (const service of behind.sort((a, b) => pending(b) - pending(a))) draft.buy(service);
  };

  return answering((model, current, affected) => {
    const draft = new Draft(model, current, worker);
    const added = model.services.filter((service) => draft.poolOf(service).length === 0);
    const running = servicesNamed(model, affected).filter((service) => !added.includes(service));
    if (!model.noisy) {
      // There is no queue to watch, so this is where the rule would come to rest.
      for (const service of running) draft.releaseSpare(service);
      cover(draft);
      startPools(draft, added);
      return decisionOf(draft, current, 'so that no queue grows');
    }
    startPools(draft, added);
    if (running.length > 0 && model.at - lastLook >= PERIOD_MS) {
      lastLook = model.at;
      step(draft, running);
    }
    const why = added.length > 0 ? `to start with ${workers} each` : `to keep from ${lower} to ${upper} pending`;
    return decisionOf(draft, current, why);
  });
};

const BUILT_IN: Record<string, (options: SchedulerOptions, searches: Searches) => Scheduler> = {
  baseline,
  'fair-share': fairShare,
  genetic({ params, seed }, searches) {
    const settings = readParams('genetic', params, GENETIC_PARAMS);
    const { population, elitism, immigrants } = settings;
    if (elitism + immigrants < population) return genetic(settings, seed, searches.evolve);
    const others = `elitism (${elitism}) plus immigrants (${immigrants})`;
    throw badParams('genetic', `params.population (${population}) must exceed ${others}`);
  },
  threshold,
  adaptive,
};

export const SCHEDULER_NAMES: string[] = Object.keys(BUILT_IN);

export function builtInScheduler(name: string, options: SchedulerOptions, searches: Searches = SEARCHES): Scheduler {
  if (Object.hasOwn(BUILT_IN, name)) return BUILT_IN[name](options, searches);
  const hint = suggestOrList(name, SCHEDULER_NAMES);
  throw new ContraflowError('BAD_REQUEST', { message: `no built-in scheduler is called "${name}"`, hint });
}

/** Params may be numbers or, from a workflow file, text. */
function readParams<Shape extends z.ZodRawShape>(
  name: string,
  params: object,
  shape: Shape,
): z.output<z.ZodObject<Shape>> {
  const asText = Object.entries(params).map(([key, it]) => [key, typeof it === 'number' ? String(it) : it]);
  const result = mapping(shape).safeParse(Object.fromEntries(asText));
  if (result.success) return result.data;
  const problems = result.error.issues.map((issue) => ({
    message: `${name}: params.${issue.path.join('.')} ${issue.message}`,
    hint: Object.keys(shape).length > 0 ? hintOf(issue) : 'This scheduler takes no params.',
  }));
  throw new ContraflowError('WORKFLOW_INVALID', problems);
}

const badParams = (name: string, why: string): Error => new ContraflowError('WORKFLOW_INVALID', `${name}: ${why}`);
