/** The response that the papers' schedulers share: release what is spare, then buy what is missing. */
import { differenceOf, isExact, resourcesOf } from '../capacity.js';
import type { Allocation, Decision, Model, Scheduler, ServiceModel } from '../contract.js';
import { Draft, pinnedFirst, type Taste } from './draft.js';

export function servicesNamed(model: Model, names: string[]): ServiceModel[] {
  return model.services.filter(({ name }) => names.includes(name));
}

/** Buys until every pool meets its demand. Pools take turns, so that scarce slots are shared. */
export function cover(draft: Draft): void {
  const services = pinnedFirst(draft.model.services);
  const grow = (service: ServiceModel): boolean => draft.missing(service) > 0 && draft.buy(service);
  // An exact plan fails if any pool is short, so the pinned take all that they need before the movable take a slot.
  if (isExact(draft.model)) for (const service of services) while (service.site !== undefined && grow(service));
  draft.meetLimits();
  for (let short = services; short.length > 0; ) short = short.filter(grow);
  if (!isExact(draft.model)) return;
  // A pool that is short with no room left starts again, with stronger offers or at another site.
  for (const service of services.filter((it) => draft.missing(it) > 0)) {
    draft.poolOf(service).length = 0;
    while (grow(service));
  }
  draft.meetLimits();
}

/** `why` ends the sentence that says what was bought and released. */
export function decisionOf({ allocation, model }: Draft, current: Allocation, why: string): Decision {
  const before = Object.fromEntries(model.services.map(({ name }) => [name, resourcesOf(current, name)]));
  const { bought, released } = differenceOf(before, allocation);
  if (bought.length + released.length === 0) return { allocation, reason: 'No pool needs to change, or can.' };
  const changed = [...new Set([...bought, ...released].map(({ service }) => service))];
  const deeds = [bought.length > 0 && `adds ${bought.length}`, released.length > 0 && `releases ${released.length}`];
  const whom = changed.length > 3 ? `${changed.length} services` : changed.join(', ');
  return { allocation, reason: `It ${deeds.filter(Boolean).join(' and ')} for ${whom}, ${why}.` };
}

export function resize(model: Model, current: Allocation, affected: string[], taste: Taste, why: string): Decision {
  const draft = new Draft(model, current, taste);
  for (const service of servicesNamed(model, affected)) draft.releaseSpare(service);
  cover(draft);
  return decisionOf(draft, current, why);
}

/** A scheduler that answers at all four plug-in points alike. */
export function resizing(taste: Taste, why: string): Scheduler {
  const respond = (model: Model, current: Allocation, affected: string[]): Decision =>
    resize(model, current, affected, taste, why);
  return {
    plan: (model) => respond(model, {}, []),
    rateChanged: respond,
    costChanged: respond,
    servicesAdded: respond,
  };
}
