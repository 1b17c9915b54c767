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
  PoolStatus,
  Scaler,
  ScalerStatus,
  ScalingDecision,
  WorkflowShape,
} from '../../runtime/public/scaling.js';
import type { Allocation, Model, Resource, Site } from '../../workflow/scheduler-contract.js';
import type { SchedulingSpec } from '../../workflow/spec.js';
import { costOf, countBySite, differ, differenceOf, offerOf, poolsOf, replicaSite, resourcesOf } from '../capacity.js';
import { type Claim, type Grant, slotsWanted } from '../capacity-pool.js';
import { ObjectiveTracker, schedulingStatus } from '../meters.js';
import { GuardedScheduler, type SchedulerOpener } from './guarded-scheduler.js';
import { decisionInput, Estimator, modelOf, type WorkflowLoad } from './load.js';
import { OutsideLimits } from './outside-limits.js';
import { fit, type Streaks, WorkerPlacement, workersOf } from './placement.js';
import { DECODING, hostsOf, isCrowded, poolOf, type Stage, stagesOf, withLimits, workersWanted } from './stages.js';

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
  private readonly objective = new ObjectiveTracker();
  private readonly turns = new Mutex();
  /** As of the last decision. */
  private stages: Stage[] = [];
  private streaks: Streaks = new Map();

  constructor(
    private readonly claim: Claim,
    notify: (notice: Notice) => void,
    open?: SchedulerOpener,
  ) {
    this.scheduler = new GuardedScheduler(notify, open);
    this.outside = new OutsideLimits({ paceMs: 950, wary: false }, notify);
    this.estimator = new Estimator(notify);
  }

  record(shape: WorkflowShape, measurements: Measurements): void {
    const { stages } = this;
    this.outside.record(this.estimator.record(shape, measurements), measurements, (name) => {
      const stage = stages.find((it) => it.name === name);
      return { replicas: stage?.pool.length ?? 1, crowded: stage !== undefined && isCrowded(stage, stages) };
    });
    this.objective.measure(shape.scheduling.objective, measurements);
  }

  review(shape: WorkflowShape, current: Layout): Promise<ScalingDecision> {
    return this.turns.run(() => this.decide(shape, current));
  }

  prepare(shape: WorkflowShape, current: Layout | undefined, trials: TrialReport[]): Promise<ScalingDecision> {
    return this.turns.run(() => this.decide(shape, current, trials));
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
    const threads = Math.min(shape.maxWorkers, shape.cores, this.claim.ceiling().workers);
    const services = this.estimator.load(shape).services.map(({ name, hotKey }): [string, PoolStatus] => {
      const outsideLimit = this.outside.searches.get(name)?.limit;
      const booting = allocation[name].length - this.held.ready(name, model.at);
      const placed = model.federated && { sites: countBySite(allocation[name]), booting };
      const stage = this.stages.find((it) => it.name === name);
      const usable = stage && { usableReplicas: Math.min(stage.usable, stage.waits ? Infinity : threads) };
      return [name, { ...usable, ...(hotKey && { hotKey }), ...(outsideLimit && { outsideLimit }), ...placed }];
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

  /** With `trials`, the shape is that of a change that is about to go live. */
  private async decide(shape: WorkflowShape, current?: Layout, trials?: TrialReport[]): Promise<ScalingDecision> {
    await this.scheduler.follow(shape.scheduling);
    const ahead = trials !== undefined;
    if (ahead) this.estimator.expect(shape, trials);
    const load = this.outside.addTo(this.estimator.load(shape));
    const before = this.held.allocation;
    this.claimFor(shape.scheduling, load, before, current);
    const ceiling = this.claim.ceiling();
    const maxWorkers = Math.min(shape.maxWorkers, ceiling.workers);
    const stages = stagesOf(load, fit(shape.services, maxWorkers, current), maxWorkers);
    this.stages = stages;

    const bounds = { threads: Math.min(maxWorkers, shape.cores), ahead };
    const limited = withLimits(modelOf(load, shape.scheduling, sitesOf(shape, ceiling)), stages, before, bounds);
    if (ahead) limited.ahead = true;
    const { model, kept, after, revision } = await this.scheduler.allocate(
      limited,
      before,
      current ? 'revise' : 'plan',
    );
    this.held.adopt(model, after);

    const sizes = new Map(model.services.map(({ name, min }) => [name, Math.max(min, this.held.ready(name, load.at))]));
    const placement = new WorkerPlacement(stages, maxWorkers, load.at, this.streaks);
    const layout = placement.arrange(sizes);
    this.streaks = placement.streaks;
    this.claimFor(shape.scheduling, load, after, layout);

    // What a change itself forces on a pool is in that change's own entry.
    const asRun = ahead || !current ? stages : stagesOf(load, current, maxWorkers);
    const { summary, inputs } = describe(asRun, layout, model.federated ? [ahead ? kept : before, after] : []);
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

  private claimFor({ priority, sites }: SchedulingSpec, load: WorkflowLoad, held: Allocation, layout?: Layout): void {
    const declared = Object.entries(sites).map(([name, { slots }]) => ({ name, slots }));
    const workers = Math.max(workersWanted(load), workersOf(layout));
    this.claim.want({ priority, workers, sites: slotsWanted(declared, load.services, held) });
  }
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

/** A decision in words and figures. `held` is the allocation before it and after it, if the workflow names sites. */
function describe(stages: Stage[], layout: Layout, held: Allocation[]): { summary: string[]; inputs: DecisionInput[] } {
  const summary: string[] = [];
  const inputs: DecisionInput[] = [];
  for (const stage of stages) {
    const { name, pool, rate, backlog, cost, concurrency } = stage;
    const [label, placed] = name === DECODING ? ['decoding', layout.decoders] : [name, poolOf(layout, name)];
    const [before, after] = held.map((allocation) => sitesText(resourcesOf(allocation, name)));
    const changes = [
      ...(isDeepStrictEqual(pool, placed) ? [] : [moveText(pool, placed, name === DECODING)]),
      ...(before === after ? [] : [`holds ${after}`]),
    ];
    if (changes.length === 0) continue;
    const each = cost ? ` at ${figure(cost.cpuMs + cost.waitMs * concurrency)} ms each` : '';
    const evidence = `${figure(rate)} records/s${each} with ${Math.round(backlog)} waiting`;
    summary.push(`${label} ${changes.join(' and ')} for ${evidence}`);
    inputs.push(decisionInput({ ...stage, name: label }, pool.length, placed.length));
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
