/** Scheduling where rates and costs are known: the optimum at deployment, and the best-scoring response to a change. */
import { ContraflowError, messageOf } from '../../../base/errors.js';
import { counted, figure } from '../../../base/quantities.js';
import type { Allocation, Decision, Model } from '../../../workflow/scheduler-contract.js';
import { costOf, differenceOf, needOf, resourcesOf } from '../../capacity.js';
import { isOverBudget } from '../../constraints.js';
import { overflowOf, type Placement, placementOf, scoreOf, search, solve } from './placement.js';
import { type Response, responsesOf } from './responses.js';

interface Settings {
  /** How long a saving is expected to last. */
  horizonSeconds: number;
  /** For the solver; 0 does without it. */
  timeLimitSeconds: number;
}

export async function planExactly(model: Model, settings: Settings): Promise<Decision> {
  const { choice, how } = await optimise(placementFor(model, {}, Infinity), settings);
  const allocation = withinBudget(model, allocationOf(model, choice));
  const { resources, egress, centsPerSecond } = costOf(model, allocation);
  const inputs = `${counted(model.services.length, 'service')} on ${counted(model.sites.length, 'site')}`;
  const parts = `${figure(resources)} for ${counted(Object.values(allocation).flat().length, 'resource')} and ${figure(egress)} for egress`;
  return { allocation, reason: `${inputs} cost ${figure(centsPerSecond)} cents/s, ${parts}, ${how}.` };
}

export async function reviseExactly(
  model: Model,
  current: Allocation,
  affected: string[],
  settings: Settings,
): Promise<Decision> {
  const placement = placementFor(model, current, settings.horizonSeconds);
  let choice = search(placement);
  if (overflowOf(placement, choice) > 0) ({ choice } = await optimise(placement, settings));
  // Sparing changes is a luxury that a tight budget does not allow.
  if (isOverBudget(model, allocationOf(model, choice))) {
    ({ choice } = await optimise(placementFor(model, current, Infinity), settings));
  }
  const allocation = withinBudget(model, allocationOf(model, choice));
  const { bought, released } = differenceOf(current, allocation);
  const [before, after] = [current, allocation].map((it) => figure(costOf(model, it).centsPerSecond));
  const ready = figure(Math.max(0, ...choice.map(({ readySeconds }) => readySeconds)));
  const weighed = `of ${counted(placement.responses.flat().length, 'response')} weighed`;
  const outcome =
    bought.length + released.length === 0
      ? `keeping every pool is best, at ${after} cents/s`
      : `the best is to ${describeResponses(choice)}, which buys ${bought.length} and releases ${released.length}, ` +
        `is ready in ${ready} s and takes the cost from ${before} to ${after} cents/s`;
  return { allocation, reason: `${describeChange(model, affected)}; ${weighed}, ${outcome}.` };
}

function describeChange(model: Model, affected: string[]): string {
  const first = model.services.find(({ name }) => name === affected[0]);
  if (!first) return 'No service has changed';
  const cost = first.mi === undefined ? 'an unknown cost' : `${figure(first.mi)} each`;
  const others = affected.length > 1 ? `, with ${counted(affected.length - 1, 'more service')} affected` : '';
  return `${first.name} now takes ${figure(first.rate)} units/s at ${cost}${others}`;
}

function placementFor(model: Model, current: Allocation, horizonSeconds: number): Placement {
  const responses = model.services.map((service) => {
    const found = responsesOf(model, service, resourcesOf(current, service.name), horizonSeconds);
    if (found.length > 0) return found;
    throw new ContraflowError('CHANGE_REFUSED', {
      message: `No offers ${service.site ? `at ${service.site}` : 'at any site'} give ${service.name} the ${figure(needOf(model, service))} units/s that it needs at a cost of ${Math.round(service.mi ?? 0)} each.`,
      hint: 'Add a stronger offer, or allow it more resources, more slots or another site.',
    });
  });
  return placementOf(model, responses);
}

/** The solver's answer if it proves one in time; otherwise the better of what it found and the search's. */
async function optimise(placement: Placement, settings: Settings): Promise<{ choice: Response[]; how: string }> {
  const candidates: Response[][] = [];
  let proven = placement.responses.every(({ length }) => length === 1);
  let excuse = `the solver's ${settings.timeLimitSeconds} s did not prove an optimum`;
  if (!proven && settings.timeLimitSeconds > 0) {
    try {
      const solution = await solve(placement, settings.timeLimitSeconds);
      if (solution.choice) candidates.push(solution.choice);
      proven = solution.proven;
    } catch (error) {
      excuse = `the solver failed (${messageOf(error)})`;
    }
  }
  if (!proven || candidates.length === 0) candidates.push(search(placement));
  const [choice] = candidates
    .filter((it) => overflowOf(placement, it) === 0)
    .sort((a, b) => scoreOf(placement, a) - scoreOf(placement, b));
  if (choice) return { choice, how: proven ? 'which is the optimum' : `the best found, as ${excuse}` };
  throw new ContraflowError('CHANGE_REFUSED', {
    message: proven ? "No plan fits the sites' slots." : `No plan that fits the sites' slots was found, and ${excuse}.`,
    hint: proven ? 'Give a site more slots.' : 'Give a site more slots, or raise timeLimitSeconds.',
  });
}

function allocationOf(model: Model, choice: Response[]): Allocation {
  return Object.fromEntries(
    choice.map(({ site, offers }, i) => [
      model.services[i].name,
      offers.map(({ name }) => ({ site: model.sites[site].name, offer: name })),
    ]),
  );
}

function withinBudget(model: Model, allocation: Allocation): Allocation {
  const { centsPerSecond } = costOf(model, allocation);
  if (centsPerSecond <= (model.budget ?? Infinity) + 1e-12) return allocation;
  throw new ContraflowError('CHANGE_REFUSED', {
    message: `The cheapest plan found costs ${Number(centsPerSecond.toPrecision(6))} cents/s, over the budget of ${model.budget}.`,
    hint: 'Raise the budget, or lower the load.',
  });
}

/** Such as "top up 2 pools and move 1 pool". */
function describeResponses(choice: Response[]): string {
  const changes = choice.map(({ kind }) => kind).filter((kind) => kind !== 'keep');
  const parts = [...new Set(changes)].map(
    (kind) => `${kind} ${counted(changes.filter((other) => other === kind).length, 'pool')}`,
  );
  return parts.length > 1 ? `${parts.slice(0, -1).join(', ')} and ${parts.at(-1)}` : parts.join('');
}
