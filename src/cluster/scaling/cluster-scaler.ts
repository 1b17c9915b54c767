/**
 * Measures the whole cluster on every node, so that whichever node takes the lead can start its autoscaler at once. It
 * also adds what the scaler knows to the status.
 */

import { messageOf } from '../../base/errors.js';
import {
  type History,
  type MeasuredModel,
  type Measurements,
  measure,
  type PoolStatus,
  Samples,
  shapeOf,
  type WorkflowShape,
  type WorkflowStatus,
} from '../../runtime/index.js';
import { countBySite, sumOf } from '../../scaler/capacity.js';
import { admitting, withinLimits } from '../../scaler/constraints.js';
import { Estimator, type WorkflowLoad } from '../../scaler/live/load.js';
import { ObjectiveTracker, schedulingStatus } from '../../scaler/meters.js';
import type { Plan } from '../../workflow/plan.js';
import { declaredSites, schedulingOf } from '../../workflow/scheduling.js';
import type { NodeContext } from '../context.js';
import { branchReadings } from '../parts.js';
import type { NodeReport } from '../peers.js';
import { zoneOf } from '../stages.js';
import { Autoscaler } from './autoscaler.js';
import { costOfRunning, federatedModel, type Inventory, serves } from './machines.js';
import type { ProviderContext } from './providers.js';
import { inventoryOf, openProvider, type Providers } from './provisioner.js';
import { isWanted, ScalingStore } from './scaling-store.js';

/** Until it has been in touch for this long, a node may not have heard all the others. */
const LISTEN_MS = 1500;

export interface ScalerSettings extends Pick<ProviderContext, 'workflowFile' | 'dataDir'> {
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
  private readonly estimator = new Estimator();
  private readonly objective = new ObjectiveTracker();
  private readonly store: ScalingStore;
  private readonly providers: Providers = new Map();
  private autoscaler: Autoscaler | undefined;
  private reviewing = false;
  private inTouchSince = Infinity;

  constructor(
    private readonly node: ScaledNode,
    private readonly settings: ScalerSettings,
  ) {
    const { workflowFile, dataDir } = settings;
    const { control, spec, log } = node.context;
    this.store = new ScalingStore(control.table);
    for (const [site, provider] of Object.entries(spec.providers ?? {})) {
      this.providers.set(site, openProvider(provider, { workflowFile, dataDir, site, log: log.child({ site }) }));
    }
  }

  observe(): void {
    const { node, shape } = this;
    const { progress, identity } = node.context;
    const { totals, keys, arrived } = progress;
    const at = performance.now();
    const branchLagMs = Math.max(0, ...branchReadings(node.context).map(({ lagMs }) => lagMs));
    const counts = { totals, keys, samples: samplesOf(node.peers.nodes) };
    const measurements = measure(node.plan, counts, (id) => arrived[id] ?? 0, { at, speedUp: 1, branchLagMs });
    const load = this.estimator.record(shape, measurements);
    this.objective.measure(shape.scheduling.objective, measurements);

    const own = this.store.request(identity.name);
    if (own && !isWanted(own)) this.settings.released();
    // A node that does not hear itself is cut off, and must not take the others for lost.
    const inTouch = node.peers.nodes.some(({ name }) => name === identity.name);
    this.inTouchSince = inTouch ? Math.min(this.inTouchSince, at) : Infinity;
    if (node.leads && at - this.inTouchSince >= LISTEN_MS) this.autoscale(load, measurements);
    else void this.stopAutoscaler();
  }

  model(): MeasuredModel {
    const held = this.store.desired?.allocation ?? {};
    const inventory = this.inventory(this.node.plan, this.node.peers.nodes);
    const model = federatedModel(this.estimator.load(this.shape), this.node.plan.spec, inventory, held);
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
      const replicasAt = (site: string, count = 0): { site: string }[] => Array(count).fill({ site });
      const running = nodes.flatMap(({ site, replicas }) => replicasAt(site, replicas[plan.ids[service]]));
      const booting = starting
        .filter((request) => serves(request, zoneOf(plan.spec.services[service])))
        .flatMap(({ site, slots }) => replicasAt(site, plan.deployments[service].concurrency ? slots : 1));
      return { sites: countBySite([...running, ...booting]), booting: booting.length };
    };
    const services = status.services.map((service) => {
      const outsideLimit = this.store.desired?.outsideLimits?.[service.name];
      return { ...service, ...(outsideLimit && { outsideLimit }), ...(federated && poolOf(service.name)) };
    });
    const [problem, cost] = [this.store.desired?.problem, federated ? centsPerSecond : undefined];
    return { ...status, services, scheduling: schedulingStatus(scheduling, this.objective, problem, cost) };
  }

  async close(): Promise<void> {
    await Promise.allSettled([this.stopAutoscaler(), ...[...this.providers.values()].map((it) => it.close?.())]);
  }

  private inventory({ spec }: Plan, nodes: NodeReport[]): Inventory {
    const sites = declaredSites(schedulingOf(spec));
    return inventoryOf(this.store, this.providers, sites, nodes, this.node.context.spec.partitions);
  }

  private autoscale(load: WorkflowLoad, measurements: Measurements): void {
    if (this.reviewing) return;
    const { plan, history } = this.node;
    const { nodes } = this.node.peers;
    const { log } = this.node.context;
    this.autoscaler ??= new Autoscaler(this.store, this.providers, log, history);
    this.reviewing = true;
    this.autoscaler
      .review({ plan, load, measurements, nodes, inventory: () => this.inventory(plan, nodes) })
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
