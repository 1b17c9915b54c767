/** Reads a problem file into a model, and writes any model as one. */
import * as z from 'zod';
import { ContraflowError } from '../base/errors.js';
import { WorkflowDocument } from '../workflow/document.js';
import type { Path, PathProblem } from '../workflow/graph.js';
import type { Model, ServiceModel, Site } from '../workflow/scheduler-contract.js';
import { SITE_POLICIES } from '../workflow/scheduling.js';
import {
  amount,
  flag,
  integer,
  list,
  mapping,
  oneOf,
  picked,
  positive,
  problemOfIssue,
  type Schema,
  text,
} from '../workflow/schema/values.js';
import { didYouMean, suggestOrList } from '../workflow/suggest.js';
import { withRates } from './capacity.js';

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

const count = (least: number): Schema<number> =>
  integer(least, Number.MAX_SAFE_INTEGER, `a whole number from ${least}`);
const name = text('a name');

function listOf<T>(item: Schema<T>): Schema<T[]> {
  const [empty, filled] = [z.array(item), list(item)];
  return picked<T[]>((input, refuse) => {
    if (input === undefined) return z.transform(() => refuse('is missing', 'Give it a list.'));
    return Array.isArray(input) && input.length === 0 ? empty : filled;
  });
}

const offer = mapping({ name, mips: positive(), centsPerSecond: amount, bootSeconds: amount.default(0) });

const cloud = mapping({
  name,
  offers: list(offer),
  egressCentsPerMB: amount.default(0),
  slots: count(0).optional(),
  failures: count(0).optional(),
  megabytesPerSecond: positive().optional(),
  latencyMs: amount.optional(),
});

const SERVICE_DEFAULTS = { unitMB: 1, backlog: 0, concurrency: 1, min: 1, max: Infinity };
const MODEL_DEFAULTS = {
  policy: 'cost' as const,
  drainSeconds: 10,
  wholeUnits: true,
  noisy: false,
  federated: false,
};

const source = mapping({ id: name, rate: amount, cloud: name, unitMB: amount.default(SERVICE_DEFAULTS.unitMB) });

const service = mapping({
  id: name,
  mi: amount.optional(),
  gamma: amount.default(1),
  cloud: name.optional(),
  unitMB: amount.default(SERVICE_DEFAULTS.unitMB),
  rate: amount.optional(),
  throughput: amount.optional(),
  backlog: amount.default(SERVICE_DEFAULTS.backlog),
  concurrency: positive().default(SERVICE_DEFAULTS.concurrency),
  min: count(0).default(SERVICE_DEFAULTS.min),
  max: count(1).default(SERVICE_DEFAULTS.max),
  stateMB: amount.optional(),
});

const edgeItems = z.tuple([name, name, amount.default(1)]);
const edge = picked<[string, string, number]>((input, refuse) => {
  if (Array.isArray(input) && (input.length === 2 || input.length === 3)) return edgeItems;
  return z.transform(() => refuse('is not an edge', 'Write ["from", "to"], or ["from", "to", share].'));
});

/** The keys of a problem file. Scalars arrive as text, as they do from a workflow file. */
const problemSchema = mapping({
  name: name.optional(),
  clouds: list(cloud),
  sources: listOf(source),
  services: listOf(service),
  edges: listOf(edge),
  policy: oneOf(SITE_POLICIES).default(MODEL_DEFAULTS.policy),
  budget: amount.optional(),
  drainSeconds: positive().default(MODEL_DEFAULTS.drainSeconds),
  wholeUnits: flag.default(MODEL_DEFAULTS.wholeUnits),
  noisy: flag.default(MODEL_DEFAULTS.noisy),
  federated: flag.default(MODEL_DEFAULTS.federated),
});

type WrittenProblem = z.output<typeof problemSchema>;

type Services = WrittenProblem['services'];

/** What the parts of a problem file must agree on. */
function brokenRules({ clouds, sources, services, edges, noisy }: WrittenProblem): PathProblem[] {
  const problems: PathProblem[] = [];
  const refuse = (path: Path, message: string, hint?: string): void => void problems.push({ path, message, hint });
  const declare = (taken: Set<string>, name: string, path: Path): void => {
    if (taken.has(name)) refuse(path, `the name "${name}" is used twice`, 'Rename or remove one.');
    taken.add(name);
  };

  const sites = new Set<string>();
  clouds.forEach(({ name, offers }, at) => {
    declare(sites, name, ['clouds', at, 'name']);
    const offered = new Set<string>();
    for (const [index, offer] of offers.entries()) declare(offered, offer.name, ['clouds', at, 'offers', index]);
  });
  const nodes = new Set<string>();
  for (const [key, written] of Object.entries({ sources, services })) {
    written.forEach(({ id, cloud }, at) => {
      declare(nodes, id, [key, at, 'id']);
      if (id === '__proto__') refuse([key, at, 'id'], `"${id}" cannot be a name`);
      if (cloud === undefined || sites.has(cloud)) return;
      refuse([key, at, 'cloud'], `there is no cloud "${cloud}"`, suggestOrList(cloud, [...sites]));
    });
  }
  edges.forEach(([from, to], at) => {
    [from, to].forEach((end, side) => {
      if (!nodes.has(end))
        refuse(['edges', at, side], `there is no source or service "${end}"`, didYouMean(end, nodes));
    });
    if (sources.some(({ id }) => id === to)) {
      refuse(['edges', at], `an edge cannot lead into the source "${to}"`, 'An edge is ["from", "to"].');
    }
  });
  const edgesHold = problems.length === 0;
  services.forEach(({ id, mi, min, max }, at) => {
    const path = ['services', at];
    if (!mi && !noisy) refuse(path, `"${id}" needs an mi above 0`, 'Give its million instructions for each MB.');
    if (min > max) refuse([...path, 'min'], `"${id}" has a min of ${min}, above its max of ${max}`);
    if (edgesHold && !noisy && !edges.some(([, to]) => to === id)) {
      refuse(path, `nothing feeds "${id}"`, `Add an edge ["from", "${id}"].`);
    }
  });
  const cycle = edgesHold ? inTopologicalOrder(services, edges).cycle : undefined;
  if (cycle) {
    const at = edges.findIndex(([from, to]) => from === cycle[0] && to === cycle[1]);
    refuse(['edges', at], `the edges form a cycle: ${cycle.join(' -> ')}`, 'Remove one of them.');
  }
  return problems;
}

/** Services that are already in order stay so. */
function inTopologicalOrder(
  services: Services,
  edges: WrittenProblem['edges'],
): { ordered: Services; cycle?: string[] } {
  const waiting = new Map(services.map((service) => [service.id, service]));
  const ordered: Services = [];
  let cycle: string[] | undefined;
  const visit = (id: string, below: string[]): void => {
    const service = waiting.get(id);
    if (below.includes(id)) cycle ??= [id, ...below.slice(0, below.indexOf(id) + 1)];
    if (!service) return;
    waiting.delete(id);
    for (const [from, to] of edges) if (to === id) visit(from, [id, ...below]);
    ordered.push(service);
  };
  for (const { id } of services) visit(id, []);
  return { ordered, cycle };
}
