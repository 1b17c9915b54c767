/** Sizes each pool for its rate and its backlog, and keeps `spare` replicas ready for a burst. */
import {
  capacityOf,
  type Decision,
  defineScheduler,
  inOrderOfPreference,
  type Model,
  needOf,
  nextResource,
  type Resource,
  resourcesOf,
  type ServiceModel,
} from 'contraflow/scheduler';

export default defineScheduler(({ params }) => {
  const { spare = 1 } = params;
  if (typeof spare !== 'number' || !Number.isInteger(spare) || spare < 0) {
    throw new Error('params.spare must be a whole number from 0');
  }

  const enough = (model: Model, service: ServiceModel, pool: Resource[]): boolean => {
    const working = pool.slice(0, Math.max(0, pool.length - spare));
    const need = needOf(model, service) + service.backlog / model.drainSeconds;
    return pool.length >= service.min && working.length > 0 && capacityOf(model, service, working) >= need;
  };

  const resize = (model: Model, current: Decision['allocation'] = {}): Decision => {
    const allocation = { ...current };
    const grow = (service: ServiceModel, until: (pool: Resource[]) => boolean): void => {
      const pool = allocation[service.name];
      while (pool.length < service.max && !until(pool)) {
        // Unless the model is federated, a pool stays at the site of its first resource.
        const site = service.site ?? (model.federated ? undefined : pool[0]?.site);
        const resource = nextResource(model, allocation, { ...service, site });
        if (!resource) return;
        pool.push(resource);
      }
    };
    for (const service of model.services) {
      const pool = inOrderOfPreference(model, resourcesOf(current, service.name)).slice(0, service.max);
      while (enough(model, service, pool.slice(0, -1))) pool.pop();
      allocation[service.name] = pool;
    }
    // Every service gets its fewest before any gets more, those with no choice of site first.
    const pinnedFirst = model.services.toSorted((a, b) => Number(!a.site) - Number(!b.site));
    for (const service of pinnedFirst) grow(service, (pool) => pool.length >= service.min);
    for (const service of pinnedFirst) grow(service, (pool) => enough(model, service, pool));
    return { allocation, reason: `Each pool covers its load, with ${spare} to spare where there is room.` };
  };

  return { plan: resize, rateChanged: resize, costChanged: resize, servicesAdded: resize };
});
