/** Sizes every pool in one step from rate, cost per record and backlog. */
import { isDeepStrictEqual } from 'node:util';
import type { Layout, ScalingDecision } from '../../runtime/scaling.js';
import { Damper, GROW_ABOVE, patienceFor } from './damper.js';
import { DECODING, type Stage, stagesOf } from './demand.js';
import { fit, hostsOf, spread } from './layouts.js';
import type { WorkflowLoad } from './load.js';
import type { Scheduler } from './old-scheduler.js';
import { Placement } from './placement.js';
import { describeChange } from './reasons.js';

export class AdaptiveScheduler implements Scheduler {
  private readonly damper = new Damper();

  /** Starts small: growing takes a second or two, and a guess could cost workers that are never needed. */
  plan(model: WorkflowLoad): Layout {
    return fit(model.services, model.maxWorkers, undefined);
  }

  servicesAdded(model: WorkflowLoad, current: Layout): Layout {
    return fit(model.services, model.maxWorkers, current);
  }

  costChanged(model: WorkflowLoad, current: Layout): ScalingDecision | undefined {
    return this.rateChanged(model, current);
  }

  rateChanged(model: WorkflowLoad, current: Layout): ScalingDecision | undefined {
    this.damper.advance(model.at);
    const stages = stagesOf(model, fit(model.services, model.maxWorkers, current));
    const placement = new Placement(stages, model.maxWorkers, this.damper);
    // The heaviest has first pick of the workers.
    for (const stage of [...stages].sort((a, b) => b.cpu - a.cpu)) {
      const threads = this.threads(stage, model.maxWorkers);
      const grown = threads > placement.of(stage).length;
      placement.resize(stage, threads);
      placement.settle(stage, grown);
    }

    const pools = new Map<string, number[]>();
    const changes: string[] = [];
    for (const stage of stages) {
      const hosts = placement.of(stage);
      const size = Math.max(hosts.length, this.replicas(stage, placement));
      const same = size === stage.pool.length && isDeepStrictEqual(hosts, hostsOf(stage.pool));
      const pool = same ? stage.pool : spread(stage.pool, hosts, size);
      pools.set(stage.service.name, pool);
      if (!same) changes.push(describeChange(stage, pool));
    }
    if (changes.length === 0) return undefined;
    const decoders = pools.get(DECODING) ?? [0];
    pools.delete(DECODING);
    return { layout: { decoders, pools: Object.fromEntries(pools) }, reason: `${changes.join('; ')}.` };
  }

  /** Computing goes faster only on more workers. */
  private threads(stage: Stage, maxWorkers: number): number {
    const { service, cpu, movable, minReplicas, maxReplicas } = stage;
    const current = hostsOf(stage.pool).length;
    if (stage.unmeasured) return current;
    const sizing = {
      current,
      demand: cpu,
      min: Math.min(minReplicas, maxWorkers),
      max: Math.min(maxReplicas, maxWorkers),
      useful: movable ? Math.ceil(service.backlog) : 0,
    };
    return this.damper.size(`threads ${service.name}`, sizing, patienceFor(service.keyed));
  }

  /** Waiting goes faster with more replicas, wherever they are. */
  private replicas(stage: Stage, placement: Placement): number {
    const { service, pool, waiting, minReplicas, maxReplicas } = stage;
    if (stage.unmeasured) return pool.length;
    // Calls look slow on a thread that has no time for them, and more replicas would make them look slower still.
    const saturated = placement.of(stage).every((worker) => placement.busy(worker) > GROW_ABOVE);
    const sizing = {
      current: pool.length,
      demand: waiting,
      min: minReplicas,
      max: maxReplicas,
      useful: saturated ? 0 : Math.ceil(service.backlog / Math.max(1, service.concurrency)),
    };
    return this.damper.size(`replicas ${service.name}`, sizing, patienceFor(service.keyed));
  }
}
