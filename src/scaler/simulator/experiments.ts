/** The experiments that have a name: traces of load, and the papers' own, with the changes that they make. */

import { ContraflowError } from '../../base/errors.js';
import type { Input, Model, ServiceModel, Site } from '../../workflow/scheduler-contract.js';
import type { ObjectiveSpec } from '../../workflow/spec.js';
import { replicaSite } from '../capacity.js';
import { affectedBy } from '../framework.js';
import { drainSecondsFor } from '../live/load.js';
import { anyOf, type Random, seeded } from '../random.js';
import type { Experiment } from './compare.js';
import type { Arrivals } from './dataflow.js';
import { type Change, type Load, type SimulatedWorkflow, scaled, settled } from './simulate.js';

export interface Subject {
  name: string;
  model: Model;
  /** A running workflow's own. */
  objective?: ObjectiveSpec;
}

export const DEFAULT_OBJECTIVE: ObjectiveSpec = { lag: 2000 };
/** Above this many records a second, single tasks cost much time and tell little. */
const MOST_TASKS = 500;
const SECONDS = 180;

export function arrivalsFor(models: Model[]): Arrivals {
  const rate = models.flatMap(({ services }) => services).reduce((sum, service) => sum + service.rate, 0);
  return models.every(({ noisy }) => noisy) && rate <= MOST_TASKS ? 'random' : 'fluid';
}

function site(name: string, bootSeconds: number, more: Partial<Site> = {}): Site {
  return { ...replicaSite(name, { boot: 1000 * bootSeconds }), ...more };
}

/** One source and one stateless service, as the live runtime would measure them. */
export function taskModel(taskMs: number, rate: number, sites: Site[], objective = DEFAULT_OBJECTIVE): Model {
  const limits = { concurrency: 1, min: 1, max: Infinity, backlog: 0, throughput: rate };
  const from = [{ node: 'tasks', share: 1 }];
  return {
    at: 0,
    sites,
    sources: [{ name: 'tasks', rate, site: sites[0].name, unitMB: 0.001 }],
    services: [{ name: 'work', from, mi: taskMs, gamma: 1, unitMB: 0.001, rate, ...limits }],
    policy: 'burst',
    drainSeconds: drainSecondsFor(objective),
    wholeUnits: false,
    noisy: true,
    federated: sites.length > 1,
  };
}

function alone(
  { name, model, objective = DEFAULT_OBJECTIVE }: Subject,
  more: Partial<SimulatedWorkflow> = {},
): SimulatedWorkflow[] {
  return [{ name, model, priority: 1, objective, ...more }];
}

export function steady(subject: Subject): Experiment {
  const scenario = { seconds: SECONDS, arrivals: arrivalsFor([subject.model]), workflows: alone(subject) };
  return { name: 'steady', subject: subject.name, description: 'Nothing changes.', scenario: () => scenario };
}

export function changeExperiment(kind: ChangeKind, subject: Subject): Experiment {
  const scenario: Experiment['scenario'] = (seed) => {
    const random = seeded(seed);
    const changes: Change[] = [];
    for (const second of [5, 15]) {
      changes.push({ second, ...CHANGES[kind].make(changes.at(-1)?.model ?? subject.model, random) });
    }
    return { seconds: SECONDS, arrivals: arrivalsFor([subject.model]), workflows: alone(subject, { changes }) };
  };
  return { name: kind, subject: subject.name, description: `At 5 s and at 15 s, ${CHANGES[kind].what}.`, scenario };
}

const pairs = (...numbers: number[]): Load => numbers.flatMap((at, i) => (i % 2 ? [] : [[at, numbers[i + 1]]])) as Load;
/** Each hour's traffic from midnight, with a morning and an evening peak. */
const DAY = [
  0, 0, 0, 0, 0, 0.1, 0.4, 0.85, 1, 0.65, 0.5, 0.5, 0.55, 0.55, 0.55, 0.65, 0.85, 1, 0.75, 0.5, 0.3, 0.2, 0.1,
];

/** From 0, the base rate, to 1, the peak. */
const TRACES = {
  step: { what: 'at 30 s, and back at 120 s', seconds: 240, shape: pairs(30, 0, 30, 1, 120, 1, 120, 0) },
  ramp: { what: 'over 90 s, and back as slowly', seconds: 240, shape: pairs(20, 0, 110, 1, 130, 1, 220, 0) },
  spike: { what: 'for 5 s, at 30 s', seconds: 120, shape: pairs(30, 0, 30, 1, 35, 1, 35, 0) },
  daily: {
    what: 'in two rush hours of a day whose hours last 30 s',
    seconds: 720,
    shape: [...DAY, 0].map((height, hour) => [hour * 30, height]) as Load,
  },
};
export type TraceName = keyof typeof TRACES;
export const TRACE_NAMES = Object.keys(TRACES) as TraceName[];

/** With no subject: a 50 ms task, from 10 to 130 a second, times `scale`. */
export function trace(name: TraceName, subject?: Subject, scale = 1): Experiment {
  const { what, seconds, shape } = TRACES[name];
  const peak = subject ? 3 : 13;
  const task = subject ?? { name: '50 ms task', model: taskModel(50, 10 * scale, [site('local', 1)]) };
  const load: Load = shape.map(([second, height]) => [second, 1 + height * (peak - 1)]);
  const scenario = { seconds, arrivals: arrivalsFor([scaled(task.model, peak)]), workflows: alone(task, { load }) };
  const description = `The rate goes to ${peak} times its base ${what}.`;
  return { name, subject: task.name, description, scenario: () => scenario };
}

/** The experiment of Tolosana-Calasanz et al. Boot times, links and the objective are not theirs. */
export function federation(remote: boolean, scale = 1): Experiment {
  const far = { latencyMs: 50, megabytesPerSecond: 10 };
  const others = [site('remote-a', 2, { slots: 3, ...far }), site('remote-b', 2, { slots: 7, ...far })];
  const objective = { lag: 8000 };
  const model = taskModel(4000, scale / 1.5, [site('local', 0, { slots: 6 }), ...(remote ? others : [])], objective);
  const worker = { site: 'local', offer: 'replica' };
  const stream = { model, priority: 1, objective, start: { work: [worker, worker] } };
  const load = pairs(30, 1, 30, 1.5 / 0.7, 60, 1.5 / 0.7, 60, 1.5 / 3);
  const workflows = [
    { name: 'stream-0', ...stream, load },
    { name: 'stream-1', ...stream },
  ];
  return {
    name: remote ? 'federation-remote' : 'federation-local',
    description: `Two streams of 4 s tasks share 6 local workers${remote ? ' and remote sites of 3 and 7' : ''}.`,
    scenario: () => ({ seconds: 120, arrivals: 'even', workflows }),
  };
}

// The changes of Barika et al. that a running workflow takes, each made at a place drawn at random.

type Made = Omit<Change, 'second'>;

/** The paper's cap on the cost of a megabyte. */
const MOST_MI = 4000;

function pick<T>(items: T[], random: Random, what: string): T {
  if (items.length === 0) throw new ContraflowError('BAD_REQUEST', `this change needs ${what}, and there is none`);
  return anyOf(items, random);
}

export function multiplied(model: Model, name: string, field: 'mi' | 'gamma', times: number): Made {
  const services = model.services.map((it) =>
    it.name === name ? { ...it, [field]: it[field] && it[field] * times } : it,
  );
  const what = field === 'mi' ? 'cost' : 'output';
  const description = `The ${what} of ${name} ${times < 1 ? 'falls' : 'rises'} by ${Math.round(Math.abs(times - 1) * 100)}%.`;
  return { description, model: settled({ ...model, services }) };
}

const vary = (field: 'mi' | 'gamma', low: number, high: number) => (model: Model, random: Random) => {
  const known = model.services.filter((service) => service[field]);
  const { name, mi = 0 } = pick(known, random, 'a service that has been measured');
  const most = field === 'mi' && model.wholeUnits && mi <= MOST_MI ? MOST_MI / mi : Infinity;
  return multiplied(model, name, field, Math.min(most, low + random() * (high - low)));
};

/** Its cost, output and pin are each those of some service of the workflow, so it suits any kind of model. */
function newService(model: Model, random: Random, from: Input[]): ServiceModel {
  const any = (): ServiceModel => pick(model.services, random, 'a service');
  const taken = [...model.sources, ...model.services].map(({ name }) => name);
  let number = 1;
  while (taken.includes(`new-${number}`)) number++;
  return { ...any(), name: `new-${number}`, from, gamma: any().gamma, site: any().site };
}

const addLeaf = (several: boolean) => (model: Model, random: Random) => {
  const first = pick(model.services, random, 'a service').name;
  const others = [...model.sources, ...model.services].filter(({ name }) => name !== first);
  const parents = several ? [first, pick(others, random, 'a second input').name] : [first];
  const from = parents.map((node) => ({ node, share: 1 }));
  const leaf = newService(model, random, from);
  const description = `${leaf.name} is added after ${parents.join(' and ')}.`;
  return { description, model: settled({ ...model, services: [...model.services, leaf] }) };
};

const insert = (after: 'sources' | 'services', further: boolean) => (model: Model, random: Random) => {
  const edges = model.services.flatMap((child, at) =>
    child.from
      .filter(({ node }) => model[after].some(({ name }) => name === node))
      .map((edge) => ({ child, at, edge })),
  );
  const { child, at, edge } = pick(edges, random, `an edge from one of the ${after} to a service`);
  // Only what comes before the child can feed it without making a cycle.
  const earlier = [...model.sources, ...model.services.slice(0, at)].filter(({ name }) => name !== edge.node);
  const extra = further ? [{ node: pick(earlier, random, 'a second input').name, share: 1 }] : [];
  const added = newService(model, random, [edge, ...extra]);
  const from = child.from.map((input) => (input === edge ? { node: added.name, share: 1 } : input));
  const also = extra.map(({ node }) => `, and also fed by ${node}`).join('');
  return {
    description: `${added.name} is put between ${edge.node} and ${child.name}${also}.`,
    model: settled({ ...model, services: model.services.toSpliced(at, 1, added, { ...child, from }) }),
  };
};

const remove = (leaf: boolean) => (model: Model, random: Random) => {
  const branches = model.services
    .map(({ name }) => affectedBy(model, [name]))
    .filter((branch) => (branch.length === 1) === leaf && branch.length < model.services.length);
  // Half the workflow stays if it can, so that a second change finds something to remove.
  const modest = branches.filter((branch) => branch.length <= model.services.length / 2);
  const what = `a service ${leaf ? 'with nothing after it' : 'with others after it'} that is not the whole workflow`;
  const gone = pick(modest.length > 0 ? modest : branches, random, what);
  return {
    description: `${gone[0]} is removed${leaf ? '' : `, with the ${gone.length - 1} after it`}.`,
    model: settled({ ...model, services: model.services.filter(({ name }) => !gone.includes(name)) }),
  };
};

export const CHANGES = {
  'cost-up': { what: 'a service costs 60 to 90% more', make: vary('mi', 1.6, 1.9) },
  'cost-down': { what: 'a service costs 35 to 55% less', make: vary('mi', 0.45, 0.65) },
  'output-up': { what: 'a service emits 50 to 70% more', make: vary('gamma', 1.5, 1.7) },
  'output-down': { what: 'a service emits 25 to 35% less', make: vary('gamma', 0.65, 0.75) },
  'add-leaf': { what: 'a leaf is added after one service', make: addLeaf(false) },
  'add-join': { what: 'a leaf is added after two nodes', make: addLeaf(true) },
  'insert-first': { what: 'a service is put between a source and a service', make: insert('sources', false) },
  'insert-between': { what: 'a service is put between two services', make: insert('services', false) },
  'insert-join': { what: 'a service with a second input is put between two', make: insert('services', true) },
  'remove-leaf': { what: 'a leaf is removed', make: remove(true) },
  'remove-branch': { what: 'a service and all after it are removed', make: remove(false) },
} satisfies Record<string, { what: string; make(model: Model, random: Random): Made }>;

export type ChangeKind = keyof typeof CHANGES;
export const CHANGE_KINDS = Object.keys(CHANGES) as ChangeKind[];

/** A name that stands for several. */
export const GROUPS: Record<string, string[]> = {
  changes: CHANGE_KINDS,
  traces: TRACE_NAMES,
  federation: ['federation-local', 'federation-remote'],
};
export const SCENARIO_NAMES: string[] = ['steady', ...Object.entries(GROUPS).flat(2)];
