/** The arithmetic of a model: what a resource gives, what a service needs, and what an allocation costs. */
import type { Allocation, Model, Offer, Resource, ServiceModel, Site } from '../workflow/scheduler-contract.js';
import type { SiteSpec } from '../workflow/spec.js';

/** Figures that differ by less than this differ by rounding alone. */
export const TOLERANCE = 1e-9;

export function siteOf(model: Model, name: string): Site | undefined {
  return model.sites.find((site) => site.name === name);
}

export function offerOf(model: Model, { site, offer }: Resource): Offer | undefined {
  return siteOf(model, site)?.offers.find(({ name }) => name === offer);
}

export function resourcesOf(allocation: Allocation, service: string): Resource[] {
  return Object.hasOwn(allocation, service) ? allocation[service] : [];
}

/** The allocation with a pool for each service of the model, and for no other. */
export function poolsOf({ services }: Model, allocation: Allocation): Allocation {
  return Object.fromEntries(services.map(({ name }) => [name, resourcesOf(allocation, name)]));
}

export function countBySite(pool: Pick<Resource, 'site'>[]): Record<string, number> {
  const counts = new Map<string, number>();
  for (const { site } of pool) counts.set(site, (counts.get(site) ?? 0) + 1);
  return Object.fromEntries([...counts].sort());
}

/** Units a second. A service whose cost is not known yet is taken to keep up. */
export function unitsOf(model: Model, { mi }: ServiceModel, { mips }: Offer): number {
  if (!mi) return Infinity;
  return model.wholeUnits ? Math.floor(mips / mi) : mips / mi;
}

export function capacityOf(model: Model, service: ServiceModel, resources: Resource[]): number {
  return resources.reduce((sum, resource) => {
    const offer = offerOf(model, resource);
    return offer ? sum + unitsOf(model, service, offer) : sum;
  }, 0);
}

/** Units a second that keep up with its input, with nothing to spare and no backlog cleared. */
export function needOf(model: Model, { rate }: ServiceModel): number {
  return model.wholeUnits ? Math.max(1, Math.ceil(rate - TOLERANCE)) : rate;
}

/** The same model, with each service's rate worked out from the sources down. */
export function withRates(model: Model): Model {
  const outputs = new Map(model.sources.map(({ name, rate }) => [name, rate]));
  const services = model.services.map((service) => {
    const rate = service.from.reduce((sum, { node, share }) => sum + share * (outputs.get(node) ?? 0), 0);
    outputs.set(service.name, rate * service.gamma);
    return { ...service, rate };
  });
  return { ...model, services };
}

export interface Costs {
  resources: number;
  egress: number;
  /** The two together. */
  centsPerSecond: number;
}

/** A pool that spans sites takes and gives its records at each in proportion to its resources there. */
export function costOf(model: Model, allocation: Allocation): Costs {
  const outputs = new Map(
    model.sources.map(({ name, rate, unitMB, site }) => [name, { megabytes: rate * unitMB, at: new Map([[site, 1]]) }]),
  );
  let resources = 0;
  let egress = 0;
  for (const service of model.services) {
    const pool = resourcesOf(allocation, service.name);
    const at = new Map<string, number>();
    for (const resource of pool) {
      resources += offerOf(model, resource)?.centsPerSecond ?? 0;
      at.set(resource.site, (at.get(resource.site) ?? 0) + 1 / pool.length);
    }
    for (const { node, share } of service.from) {
      const parent = outputs.get(node);
      if (!parent || pool.length === 0) continue;
      for (const [site, part] of parent.at) {
        const leaving = parent.megabytes * share * part * Math.max(0, 1 - (at.get(site) ?? 0));
        egress += leaving * (siteOf(model, site)?.egressCentsPerMB ?? 0);
      }
    }
    outputs.set(service.name, { megabytes: service.rate * service.gamma * service.unitMB, at });
  }
  return { resources, egress, centsPerSecond: resources + egress };
}

/** An edge into service `to`, from service `from` or from a source at `origin`. */
export interface Flow {
  to: number;
  from: number;
  origin?: Site;
  megabytes: number;
}

export function flowsOf({ sites, sources, services }: Model): Flow[] {
  return services.flatMap((service, to) =>
    service.from.flatMap(({ node, share }): Flow[] => {
      const from = services.findIndex(({ name }) => name === node);
      const parent = services[from];
      if (parent) return [{ to, from, megabytes: parent.rate * parent.gamma * parent.unitMB * share }];
      const source = sources.find(({ name }) => name === node);
      const origin = sites.find(({ name }) => name === source?.site);
      return source && origin ? [{ to, from, origin, megabytes: source.rate * source.unitMB * share }] : [];
    }),
  );
}

export interface Difference {
  bought: (Resource & { service: string })[];
  released: (Resource & { service: string })[];
}

/** A resource serves one service, so one that passes to another counts as released and bought. */
export function differenceOf(before: Allocation, after: Allocation): Difference {
  const difference: Difference = { bought: [], released: [] };
  for (const service of new Set([...Object.keys(before), ...Object.keys(after)])) {
    const left = [...resourcesOf(before, service)];
    for (const resource of resourcesOf(after, service)) {
      const kept = left.findIndex(({ site, offer }) => site === resource.site && offer === resource.offer);
      if (kept >= 0) left.splice(kept, 1);
      else difference.bought.push({ ...resource, service });
    }
    difference.released.push(...left.map((resource) => ({ ...resource, service })));
  }
  return difference;
}

export function differ(before: Allocation, after: Allocation): boolean {
  const { bought, released } = differenceOf(before, after);
  return bought.length + released.length > 0;
}

/** Rates and costs are known and each service lives at one site, so there is an optimum to find. */
export const isExact = (model: Model): boolean => !model.noisy && !model.federated;

/** The one offer of each site of a live workflow. */
export const REPLICA = 'replica';

export function replicaSite(name: string, { price = 0, boot = 0, egress = 0 }: Partial<SiteSpec> = {}): Site {
  const offers = [{ name: REPLICA, mips: 1000, centsPerSecond: price, bootSeconds: boot / 1000 }];
  return { name, offers, egressCentsPerMB: egress };
}

export function sumOf<T>(items: T[], amount: (item: T) => number): number {
  return items.reduce((sum, item) => sum + amount(item), 0);
}

/** The first of those that score lowest. */
export function least<T>(items: T[], score: (item: T) => number): T {
  return items.reduce((best, item) => (score(item) < score(best) ? item : best));
}

export function clamp(value: number, min: number, max: number): number {
  return Math.max(min, Math.min(max, value));
}
