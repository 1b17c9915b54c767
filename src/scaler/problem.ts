/** Reads a problem file into a model, and writes any model as one. */
import { ContraflowError } from '../base/errors.js';
import { WorkflowDocument } from '../workflow/document.js';
import { problemOfIssue } from '../workflow/schema/values.js';
import { withRates } from './capacity.js';
import type { Model, ServiceModel, Site } from './contract.js';
import { brokenRules, inTopologicalOrder } from './problem-rules.js';
import { MODEL_DEFAULTS, problemSchema, SERVICE_DEFAULTS, type WrittenProblem } from './problem-schema.js';

const MOST_PROBLEMS = 20;

/** JSON or YAML. Throws WORKFLOW_INVALID with all that is wrong. */
export function parseProblem(text: string, file: string): Model {
  return modelOf(read(text, file, {}));
}

/** The sites of a problem file, or of a file that has only `clouds`. */
export function parseCatalogue(text: string, file: string): Site[] {
  return read(text, file, { sources: [], services: [], edges: [] }).clouds;
}

function read(text: string, file: string, fallback: object): WrittenProblem {
  const document = new WorkflowDocument(text, file, {});
  const data = document.data ?? {};
  const result = problemSchema.safeParse(data.constructor === Object ? { ...fallback, ...data } : data);
  const ofValues = (result.error?.issues ?? []).map((issue) => problemOfIssue(issue, 'a problem'));
  const problems = [...document.problems, ...document.unreadable, ...ofValues];
  if (result.success) problems.push(...brokenRules(result.data));
  if (result.success && problems.length === 0) return result.data;
  const placed = problems.map(document.placed);
  placed.sort((a, b) => (a.place?.line ?? 0) - (b.place?.line ?? 0));
  throw new ContraflowError('WORKFLOW_INVALID', placed.slice(0, MOST_PROBLEMS));
}

function modelOf({ name: _name, clouds, sources, services, edges, ...settings }: WrittenProblem): Model {
  const { ordered } = inTopologicalOrder(services, edges);
  const model = withRates({
    at: 0,
    ...settings,
    sites: clouds,
    sources: sources.map(({ id, cloud, ...source }) => ({ name: id, site: cloud, ...source })),
    services: ordered.map(({ id, cloud, ...service }) => ({
      name: id,
      from: edges.filter(([, to]) => to === id).map(([node, , share]) => ({ node, share })),
      ...service,
      ...(cloud !== undefined && { site: cloud }),
      rate: 0,
      throughput: 0,
    })),
  });
  const measured = (service: ServiceModel, at: number): ServiceModel => {
    const { rate = service.rate, throughput = rate } = ordered[at];
    return { ...service, rate, throughput };
  };
  return { ...model, services: model.services.map(measured) };
}

/** Fit for `JSON.stringify`. It leaves out the clock, and whatever reading it back would supply. */
export function problemOf(model: Model): object {
  const { policy, budget, drainSeconds, wholeUnits, noisy, federated } = model;
  const derived = withRates(model).services;
  return {
    ...without(MODEL_DEFAULTS, { policy, budget, drainSeconds, wholeUnits, noisy, federated }),
    clouds: model.sites,
    sources: model.sources.map(({ name, rate, site, unitMB }) =>
      without(SERVICE_DEFAULTS, { id: name, rate, cloud: site, unitMB }),
    ),
    services: model.services.map((service, at) => {
      const { name: id, site: cloud, mi, gamma, unitMB, rate, throughput, backlog, concurrency, min, max } = service;
      return without(
        { ...SERVICE_DEFAULTS, rate: derived[at].rate, throughput: rate },
        { id, mi, gamma, cloud, unitMB, rate, throughput, backlog, concurrency, min, max, stateMB: service.stateMB },
      );
    }),
    edges: model.services.flatMap(({ name, from }) =>
      from.map(({ node, share }) => (share === 1 ? [node, name] : [node, name, share])),
    ),
  };
}

function without(defaults: Record<string, unknown>, values: object): object {
  return Object.fromEntries(Object.entries(values).filter(([key, it]) => it !== undefined && it !== defaults[key]));
}
