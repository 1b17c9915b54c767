/** One workflow in a simulation: each second it asks its scheduler, and then its data flows. */
import { ContraflowError, messageOf } from '../../base/errors.js';
import { costOf } from '../capacity.js';
import type { Allocation, Model } from '../contract.js';
import { faultOf } from '../feasibility.js';
import type { Framework } from '../framework.js';
import { meets } from '../live/objective.js';
import { scaled } from './changes.js';
import type { Dataflow } from './dataflow.js';
import { Fleet } from './fleet.js';
import { meanOf, type Sample, type SimulatedDecision, type WorkflowRun } from './results.js';
import { loadAt, type SimulatedWorkflow } from './scenario.js';
import type { Tenancy } from './tenancy.js';

type Cause = Pick<SimulatedDecision, 'point' | 'reason'>;

export class WorkflowSimulation {
  private readonly fleet = new Fleet();
  private readonly samples: Sample[] = [];
  private readonly decisions: SimulatedDecision[] = [];
  /** The workflow before its load is applied, and as it really is now. */
  private shape: Model;
  private truth: Model;
  private times = Number.NaN;
  /** The last second at which the model or the working resources change, as far as is known. */
  private stirredUntil = 0;
  private costs = { resources: 0, egress: 0, centsPerSecond: 0 };

  constructor(
    private readonly workflow: SimulatedWorkflow,
    private readonly framework: Framework,
    private readonly dataflow: Dataflow,
    private readonly tenancy: Tenancy,
    private readonly clock: () => number,
  ) {
    this.shape = workflow.model;
    this.truth = workflow.model;
  }

  async decide(second: number): Promise<void> {
    const changed = this.follow(second);
    if (!changed && !this.truth.noisy) return;
    const seen = this.truth.noisy && second > 0 ? this.dataflow.measured(this.truth) : this.truth;
    const model = this.tenancy.narrowed({ ...seen, at: second * 1000 });
    const current = this.tenancy.trimmed(model, this.fleet.allocation) ?? this.fleet.allocation;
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
    const kept = this.tenancy.trimmed(this.truth, this.fleet.allocation);
    if (kept) this.adopt(kept, second, { point: 'shared', reason: 'Another workflow claimed its share.' }, true);
  }

  advance(second: number): void {
    const last = this.samples.at(-1);
    if (last && second > this.stirredUntil + 2 && this.dataflow.repeats(this.truth, this.samples)) {
      this.samples.push({ ...last, second: second + 1 });
      return;
    }
    this.fleet.dropLeavers(second);
    const flow = this.dataflow.advance(second, this.truth, this.fleet);
    const { replicas, centsPerSecond } = this.fleet.bill();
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
    const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
    const most = (values: number[]): number => values.reduce((high, value) => Math.max(high, value), 0);
    const totals = {
      centsPerSecondBefore: samples[0].centsPerSecond,
      centsPerSecondAfter: this.costs.centsPerSecond,
      cents: sum(samples.map(({ centsPerSecond }) => centsPerSecond)),
      replicaSeconds: sum(samples.map(({ replicas }) => replicas)),
      peakReplicas: most(samples.map(({ replicas }) => replicas)),
      resourcesChanged: sum(later.map(({ bought, released }) => bought + released)),
      responseSeconds: meanOf(later.map(({ responseSeconds }) => responseSeconds)),
      secondsOutside: samples.filter(({ met }) => !met).length,
      worstLagSeconds: most(samples.map(({ lagSeconds }) => lagSeconds)),
      refusals: later.filter(({ point }) => point === 'refused').length,
    };
    const changes = (workflow.changes ?? []).map(({ second, description }) => ({ second, description }));
    const { name, objective } = workflow;
    return { workflow: name, objective, totals, changes, decisions, samples, allocation: this.fleet.allocation };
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

  private adopt(allocation: Allocation, second: number, cause: Cause, changed: boolean, tookSeconds = 0): void {
    const { bought, released, boot } = this.fleet.set(this.truth, allocation, second);
    this.stirredUntil = Math.max(this.stirredUntil, second + boot);
    if (changed || bought + released > 0) this.costs = costOf(this.truth, allocation);
    if (bought + released > 0) this.tenancy.hold(this.truth, allocation);
    else if (cause.point !== 'refused' && !this.workflow.changes?.some((change) => change.second === second)) return;
    const response = bought > 0 && { responseSeconds: tookSeconds + boot };
    this.decisions.push({ second, ...cause, bought, released, ...response });
  }
}
