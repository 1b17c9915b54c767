/** What the leading node does each second: it asks the scheduler, and starts and releases nodes to fit the answer. */
import { isDeepStrictEqual } from 'node:util';
import { figure } from '../../base/quantities.js';
import type { DecisionInput, HistoryEntry } from '../../runtime/public/changes.js';
import type { Measurements, Notice, WorkflowShape } from '../../runtime/public/scaling.js';
import { clamp, differenceOf, resourcesOf } from '../../scaler/capacity.js';
import { admitting, withinLimits } from '../../scaler/constraints.js';
import type { Revision } from '../../scaler/framework.js';
import { Adviser } from '../../scaler/live/guarded-scheduler.js';
import type { WorkflowLoad } from '../../scaler/live/load.js';
import { OutsideLimits } from '../../scaler/live/outside-limits.js';
import { GROW_ABOVE } from '../../scaler/live/placement.js';
import type { Plan } from '../../workflow/plan.js';
import type { Allocation, Model, ServiceModel } from '../../workflow/scheduler-contract.js';
import { declaredSites } from '../../workflow/scheduling.js';
import type { NodeReport } from '../peers.js';
import { cutIntoStages, tasksOf, zoneOf } from '../stages.js';
import {
  federatedModel,
  type Machine,
  needsOf,
  type Supply,
  staff,
  total,
  type Work,
  withUsefulSizes,
} from './machines.js';
import { Crew, type CrewParts } from './provisioner.js';
import type { Verdict } from './scaling-store.js';

/** A node is released once it has been spare for this long, or its site's boot time if that is longer. */
const LINGER_MS = 3000;
const FITTED = 'The nodes were fitted to the pools, pins, slots and budget.';

export interface SteeringParts extends Omit<CrewParts, 'note'> {
  record(entry: Omit<HistoryEntry, 'at'>): void;
}

export interface View {
  plan: Plan;
  shape: WorkflowShape;
  load: WorkflowLoad;
  measurements: Measurements;
  nodes: NodeReport[];
}

export class Steering {
  private readonly adviser: Adviser;
  private readonly crew: Crew;
  private readonly restraint: Restraint;
  private spareSince = new Map<string, number>();
  /** The scheduler's latest change, until the nodes fit it. */
  private cause: (Revision & { before: Allocation }) | undefined;

  constructor(private readonly parts: SteeringParts) {
    const note = (action: string, summary: string, reason: string): void => {
      parts.log.warn({ reason }, `Scaler: ${summary}`);
      parts.record({ action, outcome: action === 'scheduler' ? 'refused' : 'applied', summary: [summary], reason });
    };
    const notify = ({ action, summary, reason }: Notice): void => note(action, summary, reason);
    this.adviser = new Adviser(notify);
    this.restraint = new Restraint(notify);
    this.crew = new Crew({ ...parts, note: (summary, reason) => note('rescale', summary, reason) });
  }

  async review(view: View): Promise<void> {
    const { plan, shape, nodes } = view;
    const { scheduling } = shape;
    this.restraint.record(view);
    await this.crew.review(nodes, declaredSites(scheduling));
    const supply = this.parts.agency.supply(scheduling, nodes);
    const { model, allocation } = await this.allocate(view, supply);
    const workOf = (service: string): Work => {
      const { concurrency, keyed } = plan.deployments[service];
      return concurrency === 0 ? 'computes' : keyed ? 'waits by key' : 'waits';
    };
    const zones = [...Object.values(plan.spec.sources), ...Object.values(plan.spec.sinks)].map(zoneOf);
    const wanted = staff(model, needsOf(model, allocation, workOf, zones), supply, scheduling.budget);
    if (this.crew.calls.closed) return;

    const summary: string[] = [];
    for (const { name, site } of this.dueForRelease(shape, supply, wanted)) {
      await this.crew.release(name);
      summary.push(`releases ${name} at ${site}`);
    }
    for (const machine of wanted.filter((it) => supply.spare.includes(it))) {
      summary.push(`starts ${await this.crew.hire(machine)} at ${machine.site}`);
    }
    this.crew.tally();
    if (summary.length > 0) this.record(summary, scheduling.scheduler, model, allocation);
    if (this.spareSince.size === 0) this.cause = undefined;
  }

  close(): Promise<void> {
    this.crew.calls.closed = true;
    return this.adviser.close();
  }

  private async allocate(
    { plan, shape, load, nodes }: View,
    supply: Supply,
  ): Promise<{ model: Model; allocation: Allocation }> {
    const { ledger } = this.parts;
    await this.adviser.follow(shape.scheduling);
    const stored = ledger.verdict;
    const before = stored?.allocation ?? {};
    const offered = this.restraint.limit(federatedModel(load, plan.spec, supply, before), before);
    const limited = withUsefulSizes(offered, supply, before);
    const kept = withinLimits(limited, before);
    const model = admitting(limited, kept);
    const held = nodes.flatMap(({ tasks }) => tasks);
    // While a task has no node everything waits, and more replicas would not help.
    const whole = tasksOf(cutIntoStages(plan, supply.partitions).values()).every((task) => held.includes(task));
    const deployed = Object.fromEntries(Object.entries(kept).filter(([name]) => Object.hasOwn(before, name)));
    const revision = whole ? await this.adviser.ask(model, stored && deployed) : undefined;
    const allocation = revision?.allocation ?? kept;
    const { bought, released } = differenceOf(kept, allocation);
    if (revision && bought.length + released.length > 0) this.cause = { ...revision, before: kept };
    const { problem } = this.adviser;
    const verdict = { allocation, ...(problem && { problem }), ...this.restraint.verdict };
    // With nothing stored, the scheduler is still to be asked for its plan.
    const due = (stored || whole) && !this.crew.calls.closed && !isDeepStrictEqual(verdict, stored);
    if (due) await ledger.decide(verdict);
    return { model, allocation };
  }

  private dueForRelease({ scheduling }: WorkflowShape, { hired, spare }: Supply, wanted: Machine[]): Machine[] {
    const now = performance.now();
    const surplus = hired.filter((machine) => !wanted.includes(machine));
    this.spareSince = new Map(surplus.map(({ name }) => [name, this.spareSince.get(name) ?? now]));
    // One that lingered beside a new one could break the budget.
    if (wanted.some((machine) => spare.includes(machine))) return surplus;
    const lingerMs = (site: string): number => Math.max(LINGER_MS, declaredSites(scheduling)[site]?.boot ?? 0);
    return surplus.filter(({ name, site }) => now - (this.spareSince.get(name) ?? now) >= lingerMs(site));
  }

  private record(summary: string[], scheduler: string, model: Model, allocation: Allocation): void {
    const { cause } = this;
    const inputs = model.services.map(
      ({ name, rate, mi, gamma, backlog }): DecisionInput => ({
        service: name,
        rate: figure(rate),
        ...(mi !== undefined && { msPerRecord: figure(mi) }),
        selectivity: figure(gamma),
        backlog: Math.round(backlog),
        replicasBefore: resourcesOf(cause?.before ?? allocation, name).length,
        replicasAfter: resourcesOf(allocation, name).length,
      }),
    );
    const reason = cause?.reason ?? FITTED;
    const decision = { ...(cause && { scheduler, point: cause.point }), inputs };
    this.parts.log.info({ reason }, `The cluster ${summary.join(', ')}.`);
    this.parts.record({ action: 'rescale', outcome: 'applied', summary, reason, decision });
  }
}

/** The rule: no node is started for a service that waits until the replicas it has are seen to scale. */

/** Totals come by the transaction, so a shorter stretch is mostly chance. */
const PACE_MS = 1900;
/** The proof takes a dozen calls in a row, and for longer ones that is longer than a node takes to start. */
const LONGEST_CALL_MS = 5000;

export class Restraint {
  private readonly outside: OutsideLimits;

  constructor(notify: (notice: Notice) => void) {
    this.outside = new OutsideLimits({ paceMs: PACE_MS, wary: true }, notify);
  }

  /** A node runs a replica in every slot whatever the allocation says, so ceilings go to the nodes themselves. */
  get verdict(): Pick<Verdict, 'ceilings' | 'outsideLimits'> {
    const ceilings = this.outside.all.flatMap(([name, { ceiling }]) => (ceiling ? [[name, ceiling]] : []));
    const limits = this.outside.all.flatMap(([name, { limit }]) => (limit ? [[name, limit]] : []));
    return {
      ...(ceilings.length > 0 && { ceilings: Object.fromEntries(ceilings) }),
      ...(limits.length > 0 && { outsideLimits: Object.fromEntries(limits) }),
    };
  }

  record({ plan, load, measurements, nodes }: View): void {
    const computing = total([load.decoding, ...load.services], (it) => (it.throughput * (it.cost?.cpuMs ?? 0)) / 1000);
    const crowded = computing > GROW_ABOVE * total(nodes, ({ workers }) => workers);
    const replicasOf = (service: string): number => total(nodes, ({ replicas }) => replicas[plan.ids[service]] ?? 0);
    this.outside.record(load, measurements, (service) => ({ replicas: replicasOf(service), crowded }));
  }

  limit(model: Model, held: Allocation): Model {
    const mostOf = ({ name, mi, concurrency }: ServiceModel): number => {
      const search = this.outside.of(name);
      if (!search || mi === undefined) return Infinity;
      const mayGrow = search.scales || mi * concurrency > LONGEST_CALL_MS;
      return search.served ?? (mayGrow ? Infinity : resourcesOf(held, name).length);
    };
    return { ...model, services: model.services.map((it) => ({ ...it, max: clamp(mostOf(it), it.min, it.max) })) };
  }
}
