/** Scaling on measurements: every pool is sized in one step from rate, cost and backlog, inside its dead zone. */
import { capacityOf, differenceOf, needOf, resourcesOf } from '../../capacity.js';
import type { Allocation, Decision, Model } from '../../contract.js';
import { DeadZone } from './dead-zone.js';
import { type Demand, demandsOf } from './demand.js';
import { Pools, type Target } from './pools.js';
import { describeResize, sentence } from './reasons.js';

export class Elastic {
  private zones = new Map<string, DeadZone>();

  revise(model: Model, current: Allocation): Decision | undefined {
    this.zones = new Map(model.services.map(({ name }) => [name, this.zones.get(name) ?? new DeadZone()]));
    const demands = demandsOf(model, current);
    const targets = demands.map((demand) => this.targetOf(model, current, demand));
    const { allocation } = new Pools(model, current, targets);
    const changed: Allocation = {};
    const clauses: string[] = [];
    for (const demand of demands) {
      const { service } = demand;
      const [before, after] = [resourcesOf(current, service.name), allocation[service.name]];
      const { bought, released } = differenceOf({ pool: before }, { pool: after });
      if (bought.length + released.length === 0) continue;
      const zone = this.zones.get(service.name) as DeadZone;
      if (after.length < before.length) zone.shrank();
      else zone.grew(zone.shrinkAfterMs(demand, model.drainSeconds));
      changed[service.name] = after;
      clauses.push(describeResize(model, service, before, after));
    }
    return clauses.length > 0 ? { allocation: changed, reason: sentence(clauses) } : undefined;
  }

  private targetOf(model: Model, current: Allocation, demand: Demand): Target {
    const { service, rate, flow, waiting, holdSeconds, bootSeconds } = demand;
    const zone = this.zones.get(service.name) as DeadZone;
    zone.observe(model, demand);
    // Records are coming but their cost is not known, so the pool is best left alone.
    if (service.mi === undefined && flow > 0) return { service, growTo: 0, useful: 0, shrinkTo: undefined, need: 0 };
    if (!model.noisy) {
      const need = Math.max(needOf(model, service), flow);
      return { service, growTo: need, useful: Infinity, shrinkTo: need, need };
    }
    const pool = resourcesOf(current, service.name);
    const room = zone.room(bootSeconds, model.drainSeconds);
    const wanted = zone.rate + Math.max(zone.rate * room, flow - rate);
    if (pool.length === 0) return { service, growTo: wanted, useful: Infinity, shrinkTo: wanted, need: flow };
    if (zone.forewarned) return { service, growTo: wanted, useful: Infinity, shrinkTo: undefined, need: flow };

    const short = zone.exceeds(capacityOf(model, service, pool), demand, model.drainSeconds);
    // A rate that has held for as long as a record takes proves that many records in flight; a burst proves nothing.
    const inFlight = zone.sustainedRate(1000 * holdSeconds) * holdSeconds;
    return {
      service,
      growTo: zone.mayGrow(short, service) ? wanted : 0,
      useful: Math.ceil(Math.max(waiting, inFlight) / Math.max(1, service.concurrency)),
      shrinkTo: zone.safeFlow(zone.shrinkAfterMs(demand, model.drainSeconds)) * (1 + room),
      need: flow,
    };
  }
}
