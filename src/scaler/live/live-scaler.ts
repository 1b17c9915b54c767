/**
 * Connects a scheduler to a running workflow. It turns measurements into a model, asks the scheduler for an allocation,
 * places that on the workers, and says why.
 */

import { isDeepStrictEqual } from 'node:util';
import { figure } from '../../base/quantities.js';
import { Mutex } from '../../base/waiting.js';
import type { DecisionInput, TrialReport } from '../../runtime/public/changes.js';
import type {
  Layout,
  MeasuredModel,
  Measurements,
  Notice,
  Scaler,
  ScalerStatus,
  ScalingDecision,
  WorkflowShape,
} from '../../runtime/public/scaling.js';
import type { Allocation, Model, Resource, Site } from '../../workflow/scheduler-contract.js';
import { costOf, countBySite, differ, differenceOf, offerOf, poolsOf, replicaSite, resourcesOf } from '../capacity.js';
import { type CapacityRequest, type Claim, type Grant, slotsWanted } from '../capacity-pool.js';
import { ObjectiveTracker, schedulingStatus } from '../objective.js';
import { describeHotKey, Estimator } from './estimator.js';
import { GuardedScheduler, type SchedulerOpener } from './guarded-scheduler.js';
import { fit, hostsOf, poolOf, replicaRange, workersOf } from './layouts.js';
import { modelOf } from './load.js';
import { OutsideLimits } from './outside-limits.js';
import { arrange, Hysteresis } from './placement.js';
import { DECODING, isCrowded, type Stage, stagesOf, withLimits, workersWanted } from './stages.js';

const LIMITS = 'The pools were brought within the replicas, workers, slots and budget that they may now use.';
const QUEUEING =
  'Calls got slower and no more were finished, as they do behind a limit outside, so replicas are given back.';
const BOOTED = 'Replicas that were asked for earlier have booted.';
const PLACED = 'The work was spread over the workers by the time that it takes on each.';

export class LiveScaler implements Scaler {
  private readonly estimator: Estimator;
  private readonly scheduler: GuardedScheduler;
  private readonly outside: OutsideLimits;
  private readonly held = new HeldReplicas();
  private readonly hysteresis = new Hysteresis();
  private readonly objective = new ObjectiveTracker();
  private readonly turns = new Mutex();
  /** As of the last decision. */
  private stages: Stage[] = [];

  constructor(
    private readonly claim: Claim,
    notify: (notice: Notice) => void,
    open?: SchedulerOpener,
  ) {
    this.scheduler = new GuardedScheduler(notify, open);
    this.outside = new OutsideLimits({ paceMs: 950, wary: false }, notify);
    this.estimator = new Estimator((service, hot) =>
      notify({ action: 'hot-key', summary: `${service} has a hot key`, reason: describeHotKey(hot) }),
    );
  }

  record(shape: WorkflowShape, measurements: Measurements): void {
    const { stages } = this;
    this.estimator.record(shape, measurements);
    this.outside.record(this.estimator.load(shape), measurements, (name) => {
      const stage = stages.find(({ service }) => service.name === name);
      return { replicas: stage?.pool.length ?? 1, crowded: stage !== undefined && isCrowded(stage, stages) };
    });
    this.objective.measure(shape.scheduling.objective, measurements);
  }

  review(shape: WorkflowShape, current: Layout): Promise<ScalingDecision> {
    return this.turns.run(async () => {
      await this.scheduler.follow(shape.scheduling);
      return this.decide(shape, current, false);
    });
  }

  prepare(shape: WorkflowShape, current: Layout | undefined, trials: TrialReport[]): Promise<ScalingDecision> {
    return this.turns.run(async () => {
      await this.scheduler.follow(shape.scheduling);
      this.estimator.expect(shape, trials);
      return this.decide(shape, current, true);
    });
  }

  layout(shape: WorkflowShape, current: Layout | undefined): Layout {
    return fit(shape.services, Math.min(shape.maxWorkers, this.claim.ceiling().workers), current);
  }

  model(shape: WorkflowShape): MeasuredModel {
    const model = modelOf(this.estimator.load(shape), shape.scheduling, sitesOf(shape));
    return { model, allocation: poolsOf(model, this.held.allocation) };
  }

  status(shape: WorkflowShape): ScalerStatus {
    const { model, allocation } = this.model(shape);
    const services = model.services.map(({ name }): [string, ScalerStatus['services'][string]] => {
      const hotKey = this.estimator.hotKeyOf(name);
      const outsideLimit = this.outside.of(name)?.limit;
      const booting = allocation[name].length - this.held.ready(name, model.at);
      return [
        name,
        {
          ...(hotKey && { hotKey }),
          ...(outsideLimit && { outsideLimit }),
          ...(model.federated && { sites: countBySite(allocation[name]), booting }),
        },
      ];
    });
    const cost = model.federated ? costOf(model, allocation).centsPerSecond : undefined;
    const scheduling = schedulingStatus(shape.scheduling, this.objective, this.scheduler.problem, cost);
    return { scheduling, services: Object.fromEntries(services) };
  }

  async close(): Promise<void> {
    await this.scheduler.close();
    await this.turns.idle();
    this.claim.leave();
  }

  private async decide(shape: WorkflowShape, current: Layout | undefined, ahead: boolean): Promise<ScalingDecision> {
    const before = this.held.allocation;
    const measured = this.outside.addTo(this.estimator.load(shape));
    const needed = workersWanted(measured);
    this.claim.want(requestOf(shape, before, Math.max(needed, workersOf(current))));
    const ceiling = this.claim.ceiling();
    const load = { ...measured, maxWorkers: Math.min(shape.maxWorkers, ceiling.workers) };
    const stages = stagesOf(load, fit(shape.services, load.maxWorkers, current));
    this.stages = stages;
    const bounds = { threads: Math.min(load.maxWorkers, shape.cores), ahead };
    const limited = withLimits(modelOf(load, shape.scheduling, sitesOf(shape, ceiling)), stages, before, bounds);
    const asked = { ...limited, ...(ahead && { ahead }) };
    const {
      model,
      kept,
      allocation: after,
      revision,
    } = await this.scheduler.allocate(asked, before, current ? 'revise' : 'plan');
    this.held.adopt(model, after);
    const sizes = model.services.map(
      ({ name, min }) => [name, Math.max(min, this.held.ready(name, model.at))] as const,
    );
    this.hysteresis.advance(model.at);
    const layout = arrange(stages, new Map(sizes), load.maxWorkers, this.hysteresis);
    this.claim.want(requestOf(shape, after, Math.max(needed, workersOf(layout))));

    // What a change itself forces on a pool is in that change's own entry.
    const step = { before: ahead ? kept : before, after, layout, federated: model.federated };
    const asRun = ahead || !current ? stages : stagesOf(load, current);
    const { summary, inputs } = describe(asRun, step);
    const { scheduler } = shape.scheduling;
    if (revision) {
      const { point, reason } = revision;
      const reasonRepeats = reasonOnlyRepeats(scheduler, kept, after, inputs);
      return { layout, summary, reason, record: { scheduler, point, inputs, ...(reasonRepeats && { reasonRepeats }) } };
    }
    const forced = !ahead && (differ(before, kept) || !isDeepStrictEqual(current, this.layout(shape, current)));
    const booted = model.federated && inputs.some((input) => input.replicasAfter > input.replicasBefore);
    const queueing = load.services.some(({ name, ceiling = Infinity }) => resourcesOf(before, name).length > ceiling);
    const reason = queueing ? QUEUEING : forced ? LIMITS : booted ? BOOTED : PLACED;
    return { layout, summary, reason, record: { inputs } };
  }
}

function requestOf({ scheduling, services }: WorkflowShape, held: Allocation, workers: number): CapacityRequest {
  const sites = Object.entries(scheduling.sites).map(([name, { slots }]) => ({ name, slots }));
  const pools = services.map((service) => ({ name: service.name, min: replicaRange(service).min }));
  return { priority: scheduling.priority, workers, sites: slotsWanted(sites, pools, held) };
}

/** With no `limit`, each has all the slots that it is declared with. */
function sitesOf({ scheduling }: WorkflowShape, limit?: Grant): Site[] {
  return Object.entries(scheduling.sites).map(([name, spec]) => {
    const slots = Math.min(spec.slots ?? Infinity, limit?.slots[name] ?? Infinity);
    return { ...replicaSite(name, spec), ...(slots < Infinity && { slots }) };
  });
}

/** The adaptive scheduler's reason lists the pools that it resized, so it adds nothing if the summary shows them all. */
export function reasonOnlyRepeats(
  scheduler: string,
  before: Allocation,
  after: Allocation,
  inputs: DecisionInput[],
): boolean {
  if (scheduler !== 'adaptive') return false;
  const { bought, released } = differenceOf(before, after);
  return [...bought, ...released].every(({ service }) => {
    const [from, to] = [before, after].map((allocation) => resourcesOf(allocation, service).length);
    const input = inputs.find((it) => it.service === service);
    return (
      from !== to && input?.msPerRecord !== undefined && input.replicasBefore === from && input.replicasAfter === to
    );
  });
}

interface Step {
  before: Allocation;
  after: Allocation;
  layout: Layout;
  /** The workflow names its sites. */
  federated: boolean;
}

/** A decision in words and figures, for the log and the history. */
function describe(stages: Stage[], step: Step): { summary: string[]; inputs: DecisionInput[] } {
  const summary: string[] = [];
  const inputs: DecisionInput[] = [];
  for (const { service, pool } of stages) {
    const { name, rate, backlog, cost, concurrency, selectivity } = service;
    const label = name === DECODING ? 'decoding' : name;
    const placed = name === DECODING ? step.layout.decoders : poolOf(step.layout, name);
    const [before, after] = [step.before, step.after].map((allocation) => sitesText(resourcesOf(allocation, name)));
    const changes = [
      ...(isDeepStrictEqual(pool, placed) ? [] : [moveText(pool, placed, name === DECODING)]),
      ...(step.federated && before !== after ? [`holds ${after}`] : []),
    ];
    if (changes.length === 0) continue;
    const each = cost ? ` at ${figure(cost.cpuMs + cost.waitMs * concurrency)} ms each` : '';
    const evidence = `${figure(rate)} records/s${each} with ${Math.round(backlog)} waiting`;
    summary.push(`${label} ${changes.join(' and ')} for ${evidence}`);
    inputs.push({
      service: label,
      rate: figure(rate),
      ...(cost && { msPerRecord: figure(cost.cpuMs + cost.waitMs) }),
      selectivity: figure(selectivity),
      backlog: Math.round(backlog),
      replicasBefore: pool.length,
      replicasAfter: placed.length,
    });
  }
  return { summary, inputs };
}

function sitesText(pool: Resource[]): string {
  return Object.entries(countBySite(pool))
    .map(([site, count]) => `${count} at ${site}`)
    .join(', ');
}

function moveText(before: number[], after: number[], decoding: boolean): string {
  const hosts = hostsOf(after).sort((a, b) => a - b);
  const place = `worker${hosts.length > 1 ? 's' : ''} ${hosts.join(', ')}`;
  if (decoding || after.length === before.length) return `moves to ${place}`;
  return `${after.length > before.length ? 'grows' : 'shrinks'} from ${before.length} to ${after.length} on ${place}`;
}

interface HeldReplica extends Resource {
  readyAt: number;
}

/** The replicas that a workflow holds, where they are, and from when each of them has booted. */
class HeldReplicas {
  private pools = new Map<string, HeldReplica[]>();

  get allocation(): Allocation {
    const plain = (pool: HeldReplica[]): Resource[] => pool.map(({ site, offer }) => ({ site, offer }));
    return Object.fromEntries([...this.pools].map(([name, pool]) => [name, plain(pool)]));
  }

  ready(service: string, at: number): number {
    return this.pools.get(service)?.filter(({ readyAt }) => readyAt <= at).length ?? 0;
  }

  /** Of equal replicas, those still booting are given up first. A pool's first ones are waited for by its deployment. */
  adopt(model: Model, allocation: Allocation): void {
    const pools = model.services.map(({ name }): [string, HeldReplica[]] => {
      const old = [...(this.pools.get(name) ?? [])].sort((a, b) => a.readyAt - b.readyAt);
      const deployed = old.length > 0;
      const pool = resourcesOf(allocation, name).map((resource) => {
        const kept = old.findIndex(({ site }) => site === resource.site);
        const bootMs = deployed ? 1000 * (offerOf(model, resource)?.bootSeconds ?? 0) : 0;
        return kept >= 0 ? old.splice(kept, 1)[0] : { ...resource, readyAt: model.at + bootMs };
      });
      return [name, pool];
    });
    this.pools = new Map(pools);
  }
}
