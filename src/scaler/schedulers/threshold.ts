/** CometCloud's rule (Tolosana-Calasanz et al.): each second, a pool's queue adds or releases one worker. */

import type { Allocation, Decision, Model, SchedulerFactory, ServiceModel } from '../../workflow/scheduler-contract.js';
import { amount, integer } from '../../workflow/schema/values.js';
import { capacityOf, least } from '../capacity.js';
import { type BuyingPolicy, cover, Draft, decisionOf, fewestOf, servicesNamed } from './draft.js';
import { readParams } from './params.js';

/** A second, less what a timer may come early by. */
const PERIOD_MS = 950;
const PARAMS = { workers: integer(1, 1000).default(1), upper: amount.default(2), lower: amount.default(1) };
const worker: BuyingPolicy = { offer: ({ offers }) => least(offers, ({ centsPerSecond }) => centsPerSecond) };

/** Units that no resource has started on. */
function pendingOf({ backlog, concurrency }: ServiceModel, resources: number): number {
  return Math.max(0, backlog - resources * concurrency);
}

export const threshold: SchedulerFactory = ({ params }) => {
  const { workers, upper, lower } = readParams('threshold', params, PARAMS, (values, refuse) => {
    if (values.lower > values.upper) refuse(`params.lower (${values.lower}) is above params.upper (${values.upper})`);
  });
  let lastLook = -Infinity;

  const startPools = (draft: Draft, services: ServiceModel[]): void => {
    draft.meetLimits();
    const addWorker = (service: ServiceModel): boolean => draft.poolOf(service).length < workers && draft.buy(service);
    for (let short = services; short.length > 0; ) short = short.filter(addWorker);
  };

  const step = (draft: Draft, services: ServiceModel[]): void => {
    const pending = (service: ServiceModel): number => pendingOf(service, draft.poolOf(service).length);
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

  const respond = (model: Model, current: Allocation, affected: string[]): Decision => {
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
  };
  return {
    plan: (model) => respond(model, {}, []),
    rateChanged: respond,
    costChanged: respond,
    servicesAdded: respond,
  };
};
