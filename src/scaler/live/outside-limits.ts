/** Looks for a limit outside behind each service that awaits calls, and tells when one is found or has lifted. */
import { figure } from '../../base/quantities.js';
import type { Measurements, Notice, OutsideLimit } from '../../runtime/public/scaling.js';
import { replicaRange } from './layouts.js';
import { LimitSearch, type Running, type SearchSettings } from './limit-search.js';
import type { ServiceLoad, WorkflowLoad } from './load.js';
import { SHORTEST_WAIT_MS } from './stages.js';

const LIFTED = 'More replicas gain throughput again, or none have been wanted for ten minutes.';

export class OutsideLimits {
  /** They outlast a change of code, as what the code calls does. */
  private readonly searches = new Map<string, LimitSearch>();

  constructor(
    private readonly settings: SearchSettings,
    private readonly notify: (notice: Notice) => void,
  ) {}

  get all(): [string, LimitSearch][] {
    return [...this.searches];
  }

  of(service: string): LimitSearch | undefined {
    return this.searches.get(service);
  }

  record({ services }: WorkflowLoad, measurements: Measurements, running: (service: string) => Running): void {
    const searched = services.filter((it) => mayMeetLimit(it) && Object.hasOwn(measurements.services, it.name));
    for (const name of this.searches.keys()) if (!searched.some((it) => it.name === name)) this.searches.delete(name);
    for (const service of searched) {
      const { name } = service;
      const search = this.searches.get(name) ?? new LimitSearch(this.settings);
      this.searches.set(name, search);
      const before = search.limit;
      search.record(measurements.at, measurements.services[name], service, running(name));
      const { limit } = search;
      if (limit && limit.replicas !== before?.replicas) {
        this.notify({ action: 'outside-limit', summary: `${name} is limited from outside`, reason: describe(limit) });
      } else if (before && !limit) {
        this.notify({ action: 'outside-limit', summary: `${name} may grow again`, reason: LIFTED });
      }
    }
  }

  /** The load, with what each search allows. */
  addTo(load: WorkflowLoad): WorkflowLoad {
    const services = load.services.map((service) => {
      const { ceiling, growthStop } = this.searches.get(service.name) ?? {};
      return { ...service, ceiling, growthStop };
    });
    return { ...load, services };
  }
}

function mayMeetLimit(service: ServiceLoad): boolean {
  const { concurrency, cost } = service;
  const { min, max } = replicaRange(service);
  return concurrency > 0 && min < max && (!cost || cost.waitMs * concurrency >= SHORTEST_WAIT_MS);
}

function describe({ replicas, perSecond }: OutsideLimit): string {
  const serves = `What it calls serves about ${figure(perSecond)} records/s, and more replicas only made each call slower.`;
  return `${serves} The pool stays at ${replicas} until that limit is raised.`;
}
