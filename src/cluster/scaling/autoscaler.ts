/** What the leading node does each second: it asks the scheduler, and starts and releases nodes to fit the answer. */
import { isDeepStrictEqual } from 'node:util';
import type { History, Measurements, Notice } from '../../runtime/index.js';
import { resourcesOf, sumOf } from '../../scaler/capacity.js';
import { withMaxima } from '../../scaler/constraints.js';
import type { Revision } from '../../scaler/framework.js';
import { GuardedScheduler } from '../../scaler/live/guarded-scheduler.js';
import { decisionInput, type WorkflowLoad } from '../../scaler/live/load.js';
import { OutsideLimits } from '../../scaler/live/outside-limits.js';
import { GROW_ABOVE, threadsBusy } from '../../scaler/live/stages.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import type { Allocation, Model } from '../../workflow/scheduler-contract.js';
import { declaredSites, schedulingOf } from '../../workflow/scheduling.js';
import type { SiteSpec } from '../../workflow/spec.js';
import type { NodeReport } from '../peers.js';
import { allStages, tasksOf, zoneOf } from '../stages.js';
import {
  federatedModel,
  type Inventory,
  type Machine,
  needsOf,
  selectMachines,
  type Work,
  withUsefulSizes,
} from './machines.js';
import { type Providers, Provisioner } from './provisioner.js';
import type { DesiredState, ScalingStore } from './scaling-store.js';

/** A node is released once it has been surplus for this long, or its site's boot time if that is longer. */
const LINGER_MS = 3000;
const FITTED = 'The nodes were fitted to the pools, pins, slots and budget.';

interface ClusterView {
  plan: Plan;
  load: WorkflowLoad;
  measurements: Measurements;
  nodes: NodeReport[];
  inventory(): Inventory;
}

export class Autoscaler {
  private readonly scheduler: GuardedScheduler;
  private readonly provisioner: Provisioner;
  private readonly limiter: GrowthLimiter;
  private surplusSince = new Map<string, number>();
  /** The scheduler's latest change, until the nodes fit it. */
  private cause: (Revision & { before: Allocation }) | undefined;

  constructor(
    private readonly store: ScalingStore,
    providers: Providers,
    private readonly log: Logger,
    private readonly history: Pick<History, 'add'>,
  ) {
    const note = (action: string, summary: string, reason: string): void => {
      log.warn({ reason }, `Scaler: ${summary}`);
      void history.add({ action, outcome: action === 'scheduler' ? 'refused' : 'applied', summary: [summary], reason });
    };
    const notify = ({ action, summary, reason }: Notice): void => note(action, summary, reason);
    this.scheduler = new GuardedScheduler(notify);
    this.limiter = new GrowthLimiter(notify);
    this.provisioner = new Provisioner(store, providers, log, (summary, reason) => note('rescale', summary, reason));
  }

  async review(view: ClusterView): Promise<void> {
    const { plan, load, nodes } = view;
    const scheduling = schedulingOf(plan.spec);
    const sites = declaredSites(scheduling);
    this.limiter.record(view);
    await this.provisioner.review(nodes, sites);
    const inventory = view.inventory();
    await this.scheduler.follow(scheduling);
    const { model, allocation } = await this.allocate(view, inventory);
    const workOf = (service: string): Work => {
      const { concurrency, keyed } = plan.deployments[service];
      return concurrency === 0 ? 'computes' : keyed ? 'waits by key' : 'waits';
    };
    const zones = [...Object.values(plan.spec.sources), ...Object.values(plan.spec.sinks)].map(zoneOf);
    const wanted = selectMachines(model, needsOf(model, allocation, workOf, zones), inventory, scheduling.budget);
    if (this.provisioner.closed) return;

    const summary: string[] = [];
    for (const { name, site } of this.dueForRelease(sites, inventory, wanted)) {
      await this.provisioner.release(name);
      summary.push(`releases ${name} at ${site}`);
    }
    for (const machine of wanted.filter((it) => inventory.available.includes(it))) {
      summary.push(`starts ${await this.provisioner.request(machine)} at ${machine.site}`);
    }
    this.provisioner.sendCounts();
    if (summary.length > 0) this.record(summary, scheduling.scheduler, load, allocation);
    if (this.surplusSince.size === 0) this.cause = undefined;
  }

  close(): Promise<void> {
    this.provisioner.closed = true;
    return this.scheduler.close();
  }

  private async allocate(
    { plan, load, nodes }: ClusterView,
    inventory: Inventory,
  ): Promise<{ model: Model; allocation: Allocation }> {
    const stored = this.store.desired;
    const before = stored?.allocation ?? {};
    const offered = this.limiter.limit(federatedModel(load, plan.spec, inventory, before), before);
    const limited = withUsefulSizes(offered, inventory, before);
    const held = nodes.flatMap(({ tasks }) => tasks);
    // While a task has no node everything waits, and more replicas would not help.
    const whole = tasksOf(allStages(plan, inventory.partitions)).every((task) => held.includes(task));
    const question = whole ? (stored ? 'revise' : 'plan') : 'none';
    const { model, kept, after: allocation, revision } = await this.scheduler.allocate(limited, before, question);
    if (revision) this.cause = { ...revision, before: kept };

    const { problem } = this.scheduler;
    const desired = { allocation, ...(problem && { problem }), ...this.limiter.desired };
    // With nothing stored, the scheduler is still to be asked for its plan.
    const due = (stored || whole) && !this.provisioner.closed && !isDeepStrictEqual(desired, stored);
    if (due) await this.store.decide(desired);
    return { model, allocation };
  }

  private dueForRelease(sites: Record<string, SiteSpec>, inventory: Inventory, wanted: Machine[]): Machine[] {
    const now = performance.now();
    const surplus = inventory.requested.filter((machine) => !wanted.includes(machine));
    this.surplusSince = new Map(surplus.map(({ name }) => [name, this.surplusSince.get(name) ?? now]));
    // One that lingered beside a new one could break the budget.
    if (wanted.some((machine) => inventory.available.includes(machine))) return surplus;
    const lingerMs = (site: string): number => Math.max(LINGER_MS, sites[site]?.boot ?? 0);
    return surplus.filter(({ name, site }) => now - (this.surplusSince.get(name) ?? now) >= lingerMs(site));
  }

  private record(summary: string[], scheduler: string, load: WorkflowLoad, after: Allocation): void {
    const { cause } = this;
    const inputs = load.services.map((it) =>
      decisionInput(it, resourcesOf(cause?.before ?? after, it.name).length, resourcesOf(after, it.name).length),
    );
    const reason = cause?.reason ?? FITTED;
    const decision = { ...(cause && { scheduler, point: cause.point }), inputs };
    this.log.info({ reason }, `The cluster ${summary.join(', ')}.`);
    void this.history.add({ action: 'rescale', outcome: 'applied', summary, reason, decision });
  }
}

/** Totals come by the transaction, so a shorter stretch is mostly chance. */
const PACE_MS = 1900;
/** The proof takes a dozen calls in a row, and for longer ones that is longer than a node takes to start. */
const LONGEST_CALL_MS = 5000;

/** Lets no node be started for a service that awaits calls until the replicas that it has are seen to scale. */
export class GrowthLimiter {
  private readonly outside: OutsideLimits;

  constructor(notify: (notice: Notice) => void) {
    this.outside = new OutsideLimits({ paceMs: PACE_MS, wary: true }, notify);
  }

  /** A node runs a replica in every slot whatever the allocation says, so ceilings go to the nodes themselves. */
  get desired(): Pick<DesiredState, 'ceilings' | 'outsideLimits'> {
    const searches = [...this.outside.searches];
    const ceilings = searches.flatMap(([name, { ceiling }]) => (ceiling ? [[name, ceiling]] : []));
    const limits = searches.flatMap(([name, { limit }]) => (limit ? [[name, limit]] : []));
    return {
      ...(ceilings.length > 0 && { ceilings: Object.fromEntries(ceilings) }),
      ...(limits.length > 0 && { outsideLimits: Object.fromEntries(limits) }),
    };
  }

  record({ plan, load, measurements, nodes }: ClusterView): void {
    const computing = sumOf([load.decoding, ...load.services], threadsBusy);
    const crowded = computing > GROW_ABOVE * sumOf(nodes, ({ workers }) => workers);
    const replicasOf = (service: string): number => sumOf(nodes, ({ replicas }) => replicas[plan.ids[service]] ?? 0);
    this.outside.record(load, measurements, (service) => ({ replicas: replicasOf(service), crowded }));
  }

  limit(model: Model, held: Allocation): Model {
    return withMaxima(model, ({ name, mi, concurrency }) => {
      const search = this.outside.searches.get(name);
      if (!search || mi === undefined) return Infinity;
      const mayGrow = search.scales || mi * concurrency > LONGEST_CALL_MS;
      return search.served ?? (mayGrow ? Infinity : resourcesOf(held, name).length);
    });
  }
}
