import { messageOf } from '../../base/errors.js';
import { Samples } from '../../runtime/executor/progress.js';
import { measure, shapeOf } from '../../runtime/observe/measurements.js';
import type { WorkflowStatus } from '../../runtime/public/handles.js';
import type { MeasuredModel, Measurements, PoolStatus, WorkflowShape } from '../../runtime/public/scaling.js';
import { admitting, withinLimits } from '../../scaler/constraints.js';
import { Estimator } from '../../scaler/live/estimator.js';
import { LagMeter, ObjectiveTracker } from '../../scaler/objective.js';
import type { ClusterNode } from '../node.js';
import type { NodeReport } from '../peers.js';
import { zoneOf } from '../stages.js';
import { Steering } from './autoscaler.js';
import { costOfRunning, federatedModel, serves, total } from './machines.js';
import { Agency, type Premises } from './provisioner.js';
import { isWanted, Ledger } from './scaling-store.js';

/** Until it has been in touch for this long, a node may not have heard all the others. */
const LISTEN_MS = 1500;

export interface ScalerSettings extends Premises {
  /** The scheduler has let this node go. */
  released(): void;
}

/** Measures the whole cluster on every node, so that whichever takes the lead can steer at once. */
export class ClusterScaler {
  private readonly estimator = new Estimator(() => {});
  private readonly lag = new LagMeter();
  private readonly objective = new ObjectiveTracker();
  private readonly ledger: Ledger;
  private readonly agency: Agency;
  private steering: Steering | undefined;
  private reviewing = false;
  private inTouchSince = Infinity;

  constructor(
    private readonly node: ClusterNode,
    private readonly settings: ScalerSettings,
  ) {
    const { workflowFile, dataDir } = settings;
    this.ledger = new Ledger(node.context.control.table);
    this.agency = new Agency(node.context, this.ledger, { workflowFile, dataDir });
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
    this.objective.aimAt(shape.scheduling.objective);
    this.objective.record(this.lag.read(measurements));

    const own = this.ledger.hire(identity.name);
    if (own && !isWanted(own)) this.settings.released();
    // A node that does not hear itself is cut off, and must not take the others for lost.
    const inTouch = node.peers.nodes.some(({ name }) => name === identity.name);
    this.inTouchSince = inTouch ? Math.min(this.inTouchSince, at) : Infinity;
    if (node.leads && at - this.inTouchSince >= LISTEN_MS) this.steer(shape, measurements);
    else void this.resign();
  }

  model(): MeasuredModel {
    const { shape } = this;
    const held = this.ledger.verdict?.allocation ?? {};
    const supply = this.agency.supply(shape.scheduling, this.node.peers.nodes);
    const model = federatedModel(this.estimator.load(shape), this.node.plan.spec, supply, held);
    const allocation = structuredClone(withinLimits(model, held));
    return { model: admitting(model, allocation), allocation };
  }

  addTo(status: Omit<WorkflowStatus, 'scheduling'>): WorkflowStatus {
    const { plan, peers } = this.node;
    const { nodes } = peers;
    const { scheduler, priority, sites, objective: target } = this.shape.scheduling;
    this.objective.aimAt(target);
    const [objective, problem] = [this.objective.status(), this.ledger.verdict?.problem];
    const starting = this.ledger.hires.filter(
      (hire) => hire.state === 'starting' && !nodes.some(({ name }) => name === hire.name),
    );
    const centsPerSecond = costOfRunning(this.model().model, [...nodes, ...starting]);
    const federated = Object.keys(sites).length > 0 || centsPerSecond > 0;
    const poolOf = (service: string): PoolStatus => {
      const counts = new Map<string, number>();
      const add = (site: string, count = 0): unknown => count > 0 && counts.set(site, (counts.get(site) ?? 0) + count);
      for (const { site, replicas } of nodes) add(site, replicas[plan.ids[service]]);
      const coming = starting.filter((hire) => serves(hire, zoneOf(plan.spec.services[service])));
      const replicasOn = ({ slots }: { slots: number }): number => (plan.deployments[service].concurrency ? slots : 1);
      for (const hire of coming) add(hire.site, replicasOn(hire));
      return { sites: Object.fromEntries([...counts].sort()), booting: total(coming, replicasOn) };
    };
    const scheduling = { scheduler, priority, ...(problem && { problem }), ...(objective && { objective }) };
    const services = status.services.map((service) => {
      const outsideLimit = this.ledger.outsideLimitOf(service.name);
      return { ...service, ...(outsideLimit && { outsideLimit }), ...(federated && poolOf(service.name)) };
    });
    return { ...status, services, scheduling: { ...scheduling, ...(federated && { centsPerSecond }) } };
  }

  async close(): Promise<void> {
    await Promise.all([this.resign(), this.agency.close()]);
  }

  private steer(shape: WorkflowShape, measurements: Measurements): void {
    if (this.reviewing) return;
    const { node, ledger, agency } = this;
    const { log } = node.context;
    this.steering ??= new Steering({ ledger, agency, log, record: (entry) => void node.changes.history.add(entry) });
    this.reviewing = true;
    this.steering
      .review({ plan: node.plan, shape, load: this.estimator.load(shape), measurements, nodes: node.peers.nodes })
      .catch((error) => this.steering && log.warn({ problem: messageOf(error) }, 'A rescale was cut short'))
      .finally(() => {
        this.reviewing = false;
      });
  }

  private async resign(): Promise<void> {
    const { steering } = this;
    this.steering = undefined;
    await steering?.close().catch(() => {});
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
    samples.recordBytes.set(id, total(sizes, (size) => size) / sizes.length);
  }
  return samples;
}
