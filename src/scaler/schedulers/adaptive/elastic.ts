/** Scaling on measurements: every pool is sized in one step from rate, cost and backlog, inside its dead zone. */
import { capacityOf, differenceOf, needOf, resourcesOf } from '../../capacity.js';
import type { Allocation, Decision, Model } from '../../contract.js';
import { DeadZone } from './dead-zone.js';
import { type Demand, demandsOf } from './demand.js';
import { Pools, type Target } from './pools.js';
import { describeResize, sentence } from './reasons.js';

/** A queue counts once it would take this share of the drain time, and is more than this long of jitter leaves. */
const LONG_QUEUE = 0.04;
const JITTER_SECONDS = 1;

export class Elastic {
  private zones = new Map<string, DeadZone>();

  revise(model: Model, current: Allocation): Decision | undefined {
    this.zones = new Map(model.services.map(({ name }) => [name, this.zones.get(name) ?? new DeadZone()]));
    const demands = demandsOf(model, current);
    const targets = demands.map((demand) => this.targetOf(model, current, demand));
    const { allocation } = new Pools(model, current, targets);
    const changed: Allocation = {};
    const clauses: string[] = [];
    for (const { service, bootSeconds } of demands) {
      const [before, after] = [resourcesOf(current, service.name), allocation[service.name]];
      const { bought, released } = differenceOf({ pool: before }, { pool: after });
      if (bought.length + released.length === 0) continue;
      const zone = this.zones.get(service.name) as DeadZone;
      if (after.length < before.length) zone.shrank();
      else zone.grew(zone.shrinkAfterMs(service, bootSeconds));
      changed[service.name] = after;
      clauses.push(describeResize(model, service, before, after));
    }
    return clauses.length > 0 ? { allocation: changed, reason: sentence(clauses) } : undefined;
  }

  private targetOf(model: Model, current: Allocation, demand: Demand): Target {
    const { service, rate, flow, waiting, queued, holdSeconds, bootSeconds } = demand;
    const zone = this.zones.get(service.name) as DeadZone;
    zone.observe(model.at, service, flow);
    // Records are coming but their cost is not known, so the pool is best left alone.
    if (service.mi === undefined && flow > 0) return { service, growTo: 0, useful: 0, shrinkTo: undefined, need: 0 };
    if (!model.noisy) {
      const need = Math.max(needOf(model, service), flow);
      return { service, growTo: need, useful: Infinity, shrinkTo: need, need };
    }
    const pool = resourcesOf(current, service.name);
    const room = zone.room(bootSeconds, model.drainSeconds);
    const chance = rate * (1 - zone.credibleShare());
    const wanted = Math.max((rate - chance) * (1 + room), flow - chance);
    if (pool.length === 0) return { service, growTo: wanted, useful: Infinity, shrinkTo: wanted, need: flow };

    const capacity = capacityOf(model, service, pool);
    const tolerance = zone.tolerance();
    const queueing = queued > capacity * Math.max(model.drainSeconds * LONG_QUEUE, (tolerance - 1) * JITTER_SECONDS);
    const short = flow - chance > capacity * (queueing ? 1 : tolerance);
    // A rate that has held for as long as a record takes proves that many records in flight; a burst proves nothing.
    const inFlight = zone.sustainedRate(1000 * holdSeconds) * holdSeconds;
    return {
      service,
      growTo: zone.mayGrow(short, service) ? wanted : 0,
      useful: Math.ceil(Math.max(waiting, inFlight) / Math.max(1, service.concurrency)),
      shrinkTo: Math.max(flow, zone.safeFlow(service, zone.shrinkAfterMs(service, bootSeconds))) * (1 + room),
      need: flow,
    };
  }
}
