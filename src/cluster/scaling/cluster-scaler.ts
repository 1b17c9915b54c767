/**
 * Measures the whole cluster on every node, so that whichever node takes the lead can start its autoscaler at once. It
 * also adds what the scaler knows to the status.
 */

import { messageOf } from '../../base/errors.js';
import type { History } from '../../runtime/changes/history.js';
import { Samples } from '../../runtime/executor/progress.js';
import { measure, shapeOf } from '../../runtime/observe/status.js';
import type { WorkflowStatus } from '../../runtime/public/handles.js';
import type { MeasuredModel, Measurements, PoolStatus, WorkflowShape } from '../../runtime/public/scaling.js';
import { sumOf } from '../../scaler/capacity.js';
import { admitting, withinLimits } from '../../scaler/constraints.js';
import { Estimator } from '../../scaler/live/estimator.js';
import { ObjectiveTracker, schedulingStatus } from '../../scaler/objective.js';
import type { Plan } from '../../workflow/plan.js';
import type { NodeContext } from '../context.js';
import type { NodeReport } from '../peers.js';
import { zoneOf } from '../stages.js';
import { Autoscaler } from './autoscaler.js';
import { costOfRunning, federatedModel, serves } from './machines.js';
import { type NodePaths, SiteProviders } from './provisioner.js';
import { isWanted, ScalingStore } from './scaling-store.js';

/** Until it has been in touch for this long, a node may not have heard all the others. */
const LISTEN_MS = 1500;

export interface ScalerSettings extends NodePaths {
  /** The scheduler has let this node go. */
  released(): void;
}

interface ScaledNode {
  readonly context: NodeContext;
  readonly plan: Plan;
  readonly leads: boolean;
  readonly peers: { readonly nodes: NodeReport[] };
  readonly history: Pick<History, 'add'>;
}

export class ClusterScaler {
  private readonly estimator = new Estimator(() => {});
  private readonly objective = new ObjectiveTracker();
  private readonly store: ScalingStore;
  private readonly providers: SiteProviders;
  private autoscaler: Autoscaler | undefined;
  private reviewing = false;
  private inTouchSince = Infinity;

  constructor(
    private readonly node: ScaledNode,
    private readonly settings: ScalerSettings,
  ) {
    const { workflowFile, dataDir } = settings;
    this.store = new ScalingStore(node.context.control.table);
    this.providers = new SiteProviders(node.context, this.store, { workflowFile, dataDir });
  }

  observe(): void {
    const { node, shape } = this;
    const { progress, identity } = node.context;
    const { totals, keys, arrived } = progress;
    const at = performance.now();
    const measurements = measure(
      node.plan,
      { totals, keys, samples: samplesOf(node.peers.nodes) },
      (id) => arrived[id] ?? 0,
      { at, speedUp: 1 },
    );
    this.estimator.record(shape, measurements);
    this.objective.measure(shape.scheduling.objective, measurements);

    const own = this.store.request(identity.name);
    if (own && !isWanted(own)) this.settings.released();
    // A node that does not hear itself is cut off, and must not take the others for lost.
    const inTouch = node.peers.nodes.some(({ name }) => name === identity.name);
    this.inTouchSince = inTouch ? Math.min(this.inTouchSince, at) : Infinity;
    if (node.leads && at - this.inTouchSince >= LISTEN_MS) this.autoscale(shape, measurements);
    else void this.stopAutoscaler();
  }

  model(): MeasuredModel {
    const { shape } = this;
    const held = this.store.desired?.allocation ?? {};
    const inventory = this.providers.inventory(shape.scheduling, this.node.peers.nodes);
    const model = federatedModel(this.estimator.load(shape), this.node.plan.spec, inventory, held);
    const allocation = structuredClone(withinLimits(model, held));
    return { model: admitting(model, allocation), allocation };
  }

  addTo(status: Omit<WorkflowStatus, 'scheduling'>): WorkflowStatus {
    const { plan, peers } = this.node;
    const { nodes } = peers;
    const { scheduling } = this.shape;
    const starting = this.store.requests.filter(
      (request) => request.state === 'starting' && !nodes.some(({ name }) => name === request.name),
    );
    const centsPerSecond = costOfRunning(this.model().model, [...nodes, ...starting]);
    const federated = Object.keys(scheduling.sites).length > 0 || centsPerSecond > 0;
    const poolOf = (service: string): PoolStatus => {
      const counts = new Map<string, number>();
      const add = (site: string, count = 0): unknown => count > 0 && counts.set(site, (counts.get(site) ?? 0) + count);
      for (const { site, replicas } of nodes) add(site, replicas[plan.ids[service]]);
      const coming = starting.filter((request) => serves(request, zoneOf(plan.spec.services[service])));
      const replicasOn = ({ slots }: { slots: number }): number => (plan.deployments[service].concurrency ? slots : 1);
      for (const request of coming) add(request.site, replicasOn(request));
      return { sites: Object.fromEntries([...counts].sort()), booting: sumOf(coming, replicasOn) };
    };
    const services = status.services.map((service) => {
      const outsideLimit = this.store.outsideLimitOf(service.name);
      return { ...service, ...(outsideLimit && { outsideLimit }), ...(federated && poolOf(service.name)) };
    });
    const [problem, cost] = [this.store.desired?.problem, federated ? centsPerSecond : undefined];
    return { ...status, services, scheduling: schedulingStatus(scheduling, this.objective, problem, cost) };
  }

  async close(): Promise<void> {
    await Promise.all([this.stopAutoscaler(), this.providers.close()]);
  }

  private autoscale(shape: WorkflowShape, measurements: Measurements): void {
    if (this.reviewing) return;
    const { node, store, providers } = this;
    const { log } = node.context;
    this.autoscaler ??= new Autoscaler({
      store,
      providers,
      log,
      record: (entry) => void node.history.add(entry),
    });
    this.reviewing = true;
    this.autoscaler
      .review({ plan: node.plan, shape, load: this.estimator.load(shape), measurements, nodes: node.peers.nodes })
      .catch((error) => this.autoscaler && log.warn({ problem: messageOf(error) }, 'A rescale was cut short'))
      .finally(() => {
        this.reviewing = false;
      });
  }

  private async stopAutoscaler(): Promise<void> {
    const { autoscaler } = this;
    this.autoscaler = undefined;
    await autoscaler?.close().catch(() => {});
  }

  private get shape(): WorkflowShape {
    return shapeOf(this.node.plan, 1);
  }
}

/** A record's size is the mean of the latest that each node has weighed. */
function samplesOf(nodes: NodeReport[]): Samples {
  const samples = new Samples();
  for (const id of new Set(nodes.flatMap(({ recordBytes }) => Object.keys(recordBytes).map(Number)))) {
    const sizes = nodes.flatMap(({ recordBytes }) => recordBytes[id] ?? []);
    samples.recordBytes.set(id, sumOf(sizes, (size) => size) / sizes.length);
  }
  return samples;
}
