/** Joins a scheduler to a running workflow: measurements to a model, its answer to an allocation, and that to a layout. */

import { isDeepStrictEqual } from 'node:util';
import { Turns } from '../../base/waiting.js';
import type { TrialReport } from '../../runtime/public/changes.js';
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
import { costOf, differenceOf, resourcesOf } from '../capacity.js';
import type { Allocation } from '../contract.js';
import { Adviser, type Opener } from './adviser.js';
import { arrange } from './arrange.js';
import type { Claim } from './capacity-pool.js';
import { Damper } from './damper.js';
import { type Stage, stagesOf, workersWanted } from './demand.js';
import { Estimator } from './estimator.js';
import { admitting, Holdings, withinLimits } from './holdings.js';
import { describeHotKey } from './hot-keys.js';
import { LagMeter } from './lag.js';
import { fit, workersOf } from './layouts.js';
import { isCrowded, withLimits } from './limits.js';
import { modelOf } from './model.js';
import { ObjectiveTracker } from './objective.js';
import { OutsideLimits } from './outside-limits.js';
import { countBySite, describe } from './reasons.js';
import { sitesOf, wishOf } from './share.js';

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
