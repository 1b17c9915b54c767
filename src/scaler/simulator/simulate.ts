/** Runs a scenario a second at a time. With the same seed and no clock, it gives the same result. */

import { ContraflowError, messageOf } from '../../base/errors.js';
import type { Allocation, Model, Scheduler, Site } from '../../workflow/scheduler-contract.js';
import type { ObjectiveSpec } from '../../workflow/spec.js';
import { costOf, differ, sumOf, withRates } from '../capacity.js';
import { CapacityPool, type Claim, slotsWanted } from '../capacity-pool.js';
import { faultOf, fitLimits, releaseOne } from '../constraints.js';
import { Framework, type PlugInPoint } from '../framework.js';
import { meets } from '../meters.js';
import { seeded } from '../random.js';
import { type Arrivals, Dataflow, type Flow, ResourcePools } from './dataflow.js';
import { Links } from './queues.js';

/** Every source's rate is multiplied by `times`. Straight lines join the points; two at one second make a step. */
export type Load = [second: number, times: number][];

export interface Change {
  second: number;
  description: string;
  /** The workflow from then on. */
  model: Model;
}

export interface SimulatedWorkflow {
  name: string;
  /** A site's name means the same site in every workflow, and its slots are for all of them together. */
  model: Model;
  priority: number;
  objective: ObjectiveSpec;
  load?: Load;
  changes?: Change[];
  /** What it starts with, in place of the scheduler's plan. */
  start?: Allocation;
}

export interface Scenario {
  seconds: number;
  arrivals: Arrivals;
  workflows: SimulatedWorkflow[];
}

/** The second that ends at `second`. */
export interface Sample extends Flow {
  second: number;
  /** Resources paid for, those that boot included. */
  replicas: number;
  centsPerSecond: number;
  met: boolean;
}

interface SimulatedDecision {
  second: number;
  /** `shared`: another workflow's claim forced a release. `refused`: the scheduler threw or was infeasible. */
  point: PlugInPoint | 'shared' | 'refused';
  reason: string;
  bought: number;
  released: number;
  /** The time to decide plus the longest boot. Left out if nothing was bought. */
  responseSeconds?: number;
}

export interface Totals {
  /** The cost of the first allocation, and of the last. */
  centsPerSecondBefore: number;
  centsPerSecondAfter: number;
  cents: number;
  replicaSeconds: number;
  peakReplicas: number;
  /** Bought or released after deployment. */
  resourcesChanged: number;
  /** The mean over the decisions that bought something. */
  responseSeconds?: number;
  secondsOutside: number;
  worstLagSeconds: number;
  refusals: number;
}

export interface WorkflowRun {
  workflow: string;
  objective: ObjectiveSpec;
  totals: Totals;
  changes: { second: number; description: string }[];
  decisions: SimulatedDecision[];
  samples: Sample[];
  /** At the end. */
  allocation: Allocation;
}

interface SimulationOptions {
  seed: number;
  /** Milliseconds, to add the time that decisions take to response times. The simulated world does not wait for them. */
  clock?: () => number;
}

/** `schedulers` has one for each workflow. */
export async function simulate(
  { seconds, arrivals, workflows }: Scenario,
  schedulers: Scheduler[],
  { seed, clock = () => 0 }: SimulationOptions,
): Promise<WorkflowRun[]> {
  const pool = new CapacityPool(workflows.length);
  const links = new Links(workflows.flatMap(({ model }) => model.sites));
  const random = seeded(seed);
  const running = workflows.map((workflow, index) => {
    const dataflow = new Dataflow(arrivals, links, random);
    return new WorkflowSimulation(workflow, new Framework(schedulers[index]), dataflow, pool.join(), clock);
  });
  for (let second = 0; second < seconds; second++) {
    for (const workflow of running) await workflow.decide(second);
    for (const workflow of running) workflow.makeRoom(second);
    for (const workflow of running) workflow.advance(second);
  }
  return running.map((workflow) => workflow.result());
}

type Cause = Pick<SimulatedDecision, 'point' | 'reason'>;

/** One workflow in a simulation: each second it asks its scheduler, and then its data flows. */
class WorkflowSimulation {
  private readonly resources = new ResourcePools();
  private readonly limitedSites: Site[];
  private readonly samples: Sample[] = [];
  private readonly decisions: SimulatedDecision[] = [];
  /** The workflow before its load is applied, and as it really is now. */
  private shape: Model;
  private truth: Model;
  private times = Number.NaN;
  /** The last second at which the model or the working resources change, as far as is known. */
  private changingUntil = 0;
  private costs = { resources: 0, egress: 0, centsPerSecond: 0 };

  constructor(
    private readonly workflow: SimulatedWorkflow,
    private readonly framework: Framework,
    private readonly dataflow: Dataflow,
    /** Its part of the sites' slots, from the same pool that divides them live. */
    private readonly claim: Claim,
    private readonly clock: () => number,
  ) {
    this.shape = workflow.model;
    this.truth = workflow.model;
    this.limitedSites = workflow.model.sites.filter(({ slots }) => slots !== undefined);
    this.hold({});
  }

  async decide(second: number): Promise<void> {
    const changed = this.follow(second);
    if (!changed && !this.truth.noisy) return;
    const seen = this.truth.noisy && second > 0 ? this.dataflow.measured(this.truth) : this.truth;
    const model = this.withOwnSlots({ ...seen, at: second * 1000 });
    const current = this.withoutClaimedSlots() ?? this.resources.allocation;
    const began = this.clock();
    try {
      const { point, reason, allocation } = await this.framework.revise(model, second > 0 ? current : undefined);
      const start = second === 0 ? this.workflow.start : undefined;
      const fault = faultOf(model, start ?? allocation);
      if (fault) throw new Error(fault);
      const cause = { point, reason: start ? 'The scenario states what it starts with.' : reason };
      this.adopt(start ?? allocation, second, cause, changed, (this.clock() - began) / 1000);
    } catch (error) {
      const reason = messageOf(error);
      if (second === 0) throw new ContraflowError('CHANGE_REFUSED', `no plan for "${this.workflow.name}": ${reason}`);
      const running = model.services.filter(({ name }) => Object.hasOwn(current, name));
      const kept = Object.fromEntries(running.map(({ name }) => [name, current[name]]));
      this.adopt(kept, second, { point: 'refused', reason }, true);
    }
  }

  /** Gives up the slots that others have claimed this second. */
  makeRoom(second: number): void {
    const kept = this.withoutClaimedSlots();
    if (kept) this.adopt(kept, second, { point: 'shared', reason: 'Another workflow claimed its share.' }, true);
  }

  advance(second: number): void {
    const last = this.samples.at(-1);
    if (last && second > this.changingUntil + 2 && this.dataflow.repeats(this.truth, this.samples)) {
      this.samples.push({ ...last, second: second + 1 });
      return;
    }
    this.resources.dropReleased(second);
    const flow = this.dataflow.advance(second, this.truth, this.resources);
    const { replicas, centsPerSecond } = this.resources.bill();
    this.samples.push({
      second: second + 1,
      ...flow,
      replicas,
      centsPerSecond: centsPerSecond + this.costs.egress,
      met: meets(this.workflow.objective, { lagMs: flow.lagSeconds * 1000, throughput: flow.throughput }),
    });
  }

  result(): WorkflowRun {
    const { samples, decisions, workflow } = this;
    const later = decisions.filter(({ second }) => second > 0);
    const most = (values: number[]): number => values.reduce((high, value) => Math.max(high, value), 0);
    const totals = {
      centsPerSecondBefore: samples[0].centsPerSecond,
      centsPerSecondAfter: this.costs.centsPerSecond,
      cents: sumOf(samples, ({ centsPerSecond }) => centsPerSecond),
      replicaSeconds: sumOf(samples, ({ replicas }) => replicas),
      peakReplicas: most(samples.map(({ replicas }) => replicas)),
      resourcesChanged: sumOf(later, ({ bought, released }) => bought + released),
      responseSeconds: meanOf(later.map(({ responseSeconds }) => responseSeconds)),
      secondsOutside: samples.filter(({ met }) => !met).length,
      worstLagSeconds: most(samples.map(({ lagSeconds }) => lagSeconds)),
      refusals: later.filter(({ point }) => point === 'refused').length,
    };
    const changes = (workflow.changes ?? []).map(({ second, description }) => ({ second, description }));
    const { name, objective } = workflow;
    return { workflow: name, objective, totals, changes, decisions, samples, allocation: this.resources.allocation };
  }

  /** Brings the truth up to date, and answers whether it changed. */
  private follow(second: number): boolean {
    const change = this.workflow.changes?.findLast((it) => it.second === second);
    const times = loadAt(this.workflow.load, second);
    if (!change && times === this.times) return false;
    this.shape = change?.model ?? this.shape;
    this.times = times;
    this.truth = scaled(this.shape, times);
    return true;
  }

  private hold(allocation: Allocation): void {
    if (this.limitedSites.length === 0) return;
    const sites = slotsWanted(this.limitedSites, this.truth.services, allocation);
    this.claim.want({ priority: this.workflow.priority, workers: 1, sites });
  }

  /** The model with the slots that this workflow could get. */
  private withOwnSlots(model: Model): Model {
    if (this.limitedSites.length === 0) return model;
    const { slots } = this.claim.ceiling();
    const narrow = (site: Site): Site => (site.slots === undefined ? site : { ...site, slots: slots[site.name] });
    return { ...model, sites: model.sites.map(narrow) };
  }

  /** The allocation less what others have claimed, or undefined if it fits. */
  private withoutClaimedSlots(): Allocation | undefined {
    if (this.limitedSites.length === 0) return undefined;
    const kept = { ...this.resources.allocation };
    const model = { ...this.withOwnSlots(this.truth), budget: undefined };
    fitLimits(model, kept, (sites) => releaseOne(model, kept, sites));
    return differ(this.resources.allocation, kept) ? kept : undefined;
  }

  private adopt(allocation: Allocation, second: number, cause: Cause, changed: boolean, tookSeconds = 0): void {
    const { bought, released, boot } = this.resources.set(this.truth, allocation, second);
    this.changingUntil = Math.max(this.changingUntil, second + boot);
    if (changed || bought + released > 0) this.costs = costOf(this.truth, allocation);
    if (bought + released > 0) this.hold(allocation);
    else if (cause.point !== 'refused' && !this.workflow.changes?.some((change) => change.second === second)) return;
    const response = bought > 0 && { responseSeconds: tookSeconds + boot };
    this.decisions.push({ second, ...cause, bought, released, ...response });
  }
}

export function loadAt(load: Load | undefined, second: number): number {
  if (!load?.length) return 1;
  const next = load.findIndex(([at]) => at > second);
  if (next <= 0) return load[next === 0 ? 0 : load.length - 1][1];
  const [[from, low], [to, high]] = [load[next - 1], load[next]];
  return low + ((high - low) * (second - from)) / (to - from);
}

/** Of the values that are there. */
export function meanOf(values: (number | undefined)[]): number | undefined {
  const known = values.filter((value) => value !== undefined);
  return known.length > 0 ? known.reduce((sum, value) => sum + value, 0) / known.length : undefined;
}

/** With each service's rate worked out afresh, and every queue empty. */
export function settled(model: Model): Model {
  const { services } = withRates(model);
  return { ...model, services: services.map((it) => ({ ...it, throughput: it.rate, backlog: 0 })) };
}

export function scaled(model: Model, times: number): Model {
  return settled({ ...model, sources: model.sources.map((source) => ({ ...source, rate: source.rate * times })) });
}
