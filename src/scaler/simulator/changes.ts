/** The changes of Barika et al. that a running workflow takes, each made at a place drawn at random. */
import { ContraflowError } from '../../base/errors.js';
import type { Input, Model, ServiceModel } from '../../workflow/scheduler-contract.js';
import { withRates } from '../capacity.js';
import { affectedBy } from '../framework.js';
import { anyOf, type Random } from '../random.js';

export interface Change {
  second: number;
  description: string;
  /** The workflow from then on. */
  model: Model;
}

type Made = Omit<Change, 'second'>;

/** The paper's cap on the cost of a megabyte. */
const MOST_MI = 4000;

/** With each service's rate worked out afresh, and every queue empty. */
function settled(model: Model): Model {
  const { services } = withRates(model);
  return { ...model, services: services.map((it) => ({ ...it, throughput: it.rate, backlog: 0 })) };
}

export function scaled(model: Model, times: number): Model {
  return settled({ ...model, sources: model.sources.map((source) => ({ ...source, rate: source.rate * times })) });
}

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
