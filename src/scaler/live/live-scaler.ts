/** Joins a scheduler to a running workflow: measurements to a model, its answer to an allocation, and that to a layout. */

import { isDeepStrictEqual } from 'node:util';
import { figure } from '../../base/quantities.js';
import { Turns } from '../../base/waiting.js';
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
import { costOf, differenceOf, offerOf, REPLICA, resourcesOf } from '../capacity.js';
import type { Claim, Grant, Wish } from '../capacity-pool.js';
import { admitting, withinLimits } from '../constraints.js';
import { LagMeter, ObjectiveTracker } from '../objective.js';
import { describeHotKey, Estimator } from './estimator.js';
import { Adviser, type Opener } from './guarded-scheduler.js';
import { fit, hostsOf, poolOf, replicaRange, workersOf } from './layouts.js';
import { modelOf } from './load.js';
import { OutsideLimits } from './outside-limits.js';
import { arrange, Damper } from './placement.js';
import { DECODING, isCrowded, type Stage, stagesOf, withLimits, workersWanted } from './stages.js';

const LIMITS = 'The pools were brought within the replicas, workers, slots and budget that they may now use.';
const QUEUEING =
  'Calls got slower and no more were finished, as they do behind a limit outside, so replicas are given back.';
const BOOTED = 'Replicas that were asked for earlier have booted.';
const PLACED = 'The work was spread over the workers by the time that it takes on each.';

export class LiveScaler implements Scaler {
  private readonly estimator: Estimator;
  private readonly adviser: Adviser;
  private readonly outside: OutsideLimits;
  private readonly holdings = new Holdings();
  private readonly damper = new Damper();
  private readonly lag = new LagMeter();
  private readonly objective = new ObjectiveTracker();
  private readonly turns = new Turns();
  /** As of the last decision. */
  private stages: Stage[] = [];

  constructor(
    private readonly claim: Claim,
    notify: (notice: Notice) => void,
    open?: Opener,
  ) {
    this.adviser = new Adviser(notify, open);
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
    this.objective.aimAt(shape.scheduling.objective);
    this.objective.record(this.lag.read(measurements));
  }

  review(shape: WorkflowShape, current: Layout): Promise<ScalingDecision> {
    return this.turns.run(async () => {
      await this.adviser.follow(shape.scheduling);
      return this.decide(shape, current, false);
    });
  }

  prepare(shape: WorkflowShape, current: Layout | undefined, trials: TrialReport[]): Promise<ScalingDecision> {
    return this.turns.run(async () => {
      await this.adviser.follow(shape.scheduling);
      this.estimator.expect(shape, trials);
      return this.decide(shape, current, true);
    });
  }

  layout(shape: WorkflowShape, current: Layout | undefined): Layout {
    return fit(shape.services, Math.min(shape.maxWorkers, this.claim.ceiling().workers), current);
  }

  model(shape: WorkflowShape): MeasuredModel {
    const model = modelOf(this.estimator.load(shape), shape.scheduling, sitesOf(shape));
    const held = this.holdings.allocation;
    return { model, allocation: Object.fromEntries(model.services.map(({ name }) => [name, resourcesOf(held, name)])) };
  }

  status(shape: WorkflowShape): ScalerStatus {
    const { model, allocation } = this.model(shape);
    const { scheduler, priority, objective: target } = shape.scheduling;
    const { problem } = this.adviser;
    this.objective.aimAt(target);
    const objective = this.objective.status();
    const services = model.services.map(({ name }): [string, ScalerStatus['services'][string]] => {
      const hotKey = this.estimator.hotKeyOf(name);
      const outsideLimit = this.outside.of(name)?.limit;
      const booting = allocation[name].length - this.holdings.ready(name, model.at);
      return [
        name,
        {
          ...(hotKey && { hotKey }),
          ...(outsideLimit && { outsideLimit }),
          ...(model.federated && { sites: countBySite(allocation[name]), booting }),
        },
      ];
    });
    const cost = model.federated && { centsPerSecond: costOf(model, allocation).centsPerSecond };
    return {
      scheduling: { scheduler, priority, ...(problem && { problem }), ...(objective && { objective }), ...cost },
      services: Object.fromEntries(services),
    };
  }

  async close(): Promise<void> {
    await this.adviser.close();
    await this.turns.idle();
    this.claim.leave();
  }

  private async decide(shape: WorkflowShape, current: Layout | undefined, ahead: boolean): Promise<ScalingDecision> {
    const before = this.holdings.allocation;
    const measured = this.outside.addTo(this.estimator.load(shape));
    const needed = workersWanted(measured);
    this.claim.want(wishOf(shape, before, Math.max(needed, workersOf(current))));
    const ceiling = this.claim.ceiling();
    const load = { ...measured, maxWorkers: Math.min(shape.maxWorkers, ceiling.workers) };
    const stages = stagesOf(load, fit(shape.services, load.maxWorkers, current));
    this.stages = stages;
    const bounds = { threads: Math.min(load.maxWorkers, shape.cores), ahead };
    const limited = withLimits(modelOf(load, shape.scheduling, sitesOf(shape, ceiling)), stages, before, bounds);
    const kept = withinLimits(limited, before);
    const model = { ...admitting(limited, kept), ...(ahead && { ahead }) };

    const deployed = Object.fromEntries(Object.entries(kept).filter(([name]) => Object.hasOwn(before, name)));
    const revision = await this.adviser.ask(model, current && deployed);
    const after = revision?.allocation ?? kept;
    this.holdings.adopt(model, after);
    const sizes = model.services.map(
      ({ name, min }) => [name, Math.max(min, this.holdings.ready(name, model.at))] as const,
    );
    this.damper.advance(model.at);
    const layout = arrange(stages, new Map(sizes), load.maxWorkers, this.damper);
    this.claim.want(wishOf(shape, after, Math.max(needed, workersOf(layout))));

    // What a change itself forces on a pool is in that change's own entry.
    const step = { before: ahead ? kept : before, after, layout, federated: model.federated };
    const asRun = ahead || !current ? stages : stagesOf(load, current);
    const { summary, inputs } = describe(asRun, step);
    const { scheduler } = shape.scheduling;
    if (revision && differ(kept, after)) {
      return { layout, summary, reason: revision.reason, record: { scheduler, point: revision.point, inputs } };
    }
    const forced = !ahead && (differ(before, kept) || !isDeepStrictEqual(current, this.layout(shape, current)));
    const booted = model.federated && inputs.some((input) => input.replicasAfter > input.replicasBefore);
    const queueing = load.services.some(({ name, ceiling = Infinity }) => resourcesOf(before, name).length > ceiling);
    const reason = queueing ? QUEUEING : forced ? LIMITS : booted ? BOOTED : PLACED;
    return { layout, summary, reason, record: { inputs } };
  }
}

function differ(before: Allocation, after: Allocation): boolean {
  const { bought, released } = differenceOf(before, after);
  return bought.length + released.length > 0;
}

/** What a workflow asks of the runtime's capacity, and the sites that it is left with. */

export function wishOf({ scheduling, services }: WorkflowShape, held: Allocation, workers: number): Wish {
  const all = services.flatMap(({ name }) => resourcesOf(held, name));
  const least = services.flatMap((service) => resourcesOf(held, service.name).slice(0, replicaRange(service).min));
  const sites = Object.entries(scheduling.sites).map(([name, { slots }]) => {
    const [wanted, needed] = [all, least].map((some) => some.filter(({ site }) => site === name).length);
    return [name, { slots, wanted, least: needed }];
  });
  return { priority: scheduling.priority, workers, sites: Object.fromEntries(sites) };
}

/** With no `limit`, each has all the slots that it is declared with. */
export function sitesOf({ scheduling }: WorkflowShape, limit?: Grant): Site[] {
  return Object.entries(scheduling.sites).map(([name, { slots = Infinity, price, boot, egress }]) => {
    const mine = Math.min(slots, limit?.slots[name] ?? Infinity);
    return {
      name,
      offers: [{ name: REPLICA, mips: 1000, centsPerSecond: price, bootSeconds: boot / 1000 }],
      egressCentsPerMB: egress,
      ...(mine < Infinity && { slots: mine }),
    };
  });
}

/** A decision in words and figures, for the log and the history. */

export interface Step {
  before: Allocation;
  after: Allocation;
  layout: Layout;
  /** The workflow names its sites. */
  federated: boolean;
}

export function describe(stages: Stage[], step: Step): { summary: string[]; inputs: DecisionInput[] } {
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

export function countBySite(pool: Resource[]): Record<string, number> {
  const counts = new Map<string, number>();
  for (const { site } of pool) counts.set(site, (counts.get(site) ?? 0) + 1);
  return Object.fromEntries([...counts].sort());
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

interface Holding extends Resource {
  readyAt: number;
}

export class Holdings {
  private pools = new Map<string, Holding[]>();

  get allocation(): Allocation {
    const plain = (pool: Holding[]): Resource[] => pool.map(({ site, offer }) => ({ site, offer }));
    return Object.fromEntries([...this.pools].map(([name, pool]) => [name, plain(pool)]));
  }

  ready(service: string, at: number): number {
    return this.pools.get(service)?.filter(({ readyAt }) => readyAt <= at).length ?? 0;
  }

  /** Of equal replicas, those still booting are given up first. A pool's first ones are waited for by its deployment. */
  adopt(model: Model, allocation: Allocation): void {
    const pools = model.services.map(({ name }): [string, Holding[]] => {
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
