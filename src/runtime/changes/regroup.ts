/**
 * A service that waits is a branch from its start. One that computes becomes a branch when it is found not to keep up,
 * and rejoins once it has long been idle enough. Either is an ordinary change of plan.
 */

import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import { figure, timeText } from '../../base/quantities.js';
import { type BranchChoices, branchOf, nextBranches, TRUNK } from '../../workflow/branches.js';
import { isFiniteWorkflow } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import type { Tally } from '../engine/outcome.js';
import type { BranchReading } from '../observe/branches.js';
import { type ChangeHost, makeChange } from './change.js';

/** A slow service fills this share of a thread, and does this share of the computing in its part. */
const OF_A_THREAD = 0.5;
const OF_ITS_PART = 2 / 3;
/** For cheaper records, a log would cost a good part of what it spares the others. */
const LEAST_MS = 0.2;
const SHORTEST_WINDOW_MS = 400;
const LIGHT = 0.25;
const REJOIN_MS = 600_000;

interface Work {
  records: number;
  cpuMs: number;
}

export class Regrouping {
  private sample: { at: number; work: Map<number, Work> } | undefined;
  /** By head: when a branch of it was last behind or busy. */
  private busyAt = new Map<number, number>();
  private changing = false;

  /** A part is behind from `behindMs` of lag on. `speedUp` shortens the wait for a rejoin. */
  constructor(
    private readonly run: ChangeHost,
    private readonly behindMs: number,
    private readonly speedUp = 1,
  ) {}

  observe(totals: Record<number, Tally>, trunkLagMs: number, branches: BranchReading[]): void {
    const [plan, at, before] = [this.run.plans.latest, performance.now(), this.sample];
    // A file is always behind, and nobody waits for any one of its results.
    if (isFiniteWorkflow(plan.spec)) return;
    if (before && at - before.at < SHORTEST_WINDOW_MS) return;
    const work = Object.entries(totals).map(([id, { in: records, cpuMs }]): [number, Work] => [
      +id,
      { records, cpuMs },
    ]);
    this.sample = { at, work: new Map(work) };
    if (!before || this.changing) return;
    const workOf = (name: string): Work => {
      const [now, then] = [this.sample, before].map((sample) => sample?.work.get(plan.ids[name]));
      return { records: (now?.records ?? 0) - (then?.records ?? 0), cpuMs: (now?.cpuMs ?? 0) - (then?.cpuMs ?? 0) };
    };
    const lags = new Map([[TRUNK, trunkLagMs], ...branches.map(({ branch, lagMs }) => [branch.id, lagMs] as const)]);
    for (const [part, lagMs] of lags)
      if (lagMs >= this.behindMs) this.findSlow(plan, part, lagMs, workOf, at - before.at);
    this.findRecovered(plan, lags, workOf, at - before.at);
  }

  private findSlow(plan: Plan, part: number, lagMs: number, workOf: (name: string) => Work, windowMs: number): void {
    const names = Object.keys(plan.ids).filter((name) => branchOf(plan, name) === part);
    const allMs = names.reduce((sum, name) => sum + workOf(name).cpuMs, 0);
    for (const name of names.filter((name) => name in plan.deployments)) {
      const { records, cpuMs } = workOf(name);
      if (records <= 0 || cpuMs < Math.max(OF_A_THREAD * windowMs, OF_ITS_PART * allMs, LEAST_MS * records)) continue;
      const reason = `${name} takes ${figure(cpuMs / records)} ms a record, and records have waited ${timeText(lagMs)}`;
      this.regroup(plan, { slow: [name] }, reason);
    }
  }

  private findRecovered(plan: Plan, lags: Map<number, number>, workOf: (name: string) => Work, windowMs: number): void {
    const [now, before] = [performance.now(), this.busyAt];
    this.busyAt = new Map();
    for (const { id, heads, members } of plan.branches ?? []) {
      const waits = members.some((name) => plan.deployments[name]?.concurrency > 0);
      const cpuMs = members.reduce((sum, name) => sum + workOf(name).cpuMs, 0);
      const isBusy = waits || (lags.get(id) ?? Infinity) >= this.behindMs || cpuMs > LIGHT * windowMs;
      for (const head of heads)
        this.busyAt.set(head, isBusy ? now : (this.busyAt.get(head) ?? before.get(head) ?? now));
    }
    const recovered = [...this.busyAt].flatMap(([head, at]) => ((now - at) * this.speedUp >= REJOIN_MS ? head : []));
    if (recovered.length > 0) this.regroup(plan, { recovered }, `it has kept up with ease for ${timeText(REJOIN_MS)}`);
  }

  private regroup(plan: Plan, choices: BranchChoices, reason: string): void {
    const { run } = this;
    if (this.changing || isDeepStrictEqual(nextBranches(plan, plan, choices).branches, plan.branches)) return;
    this.changing = true;
    const change = { ...choices, action: 'branch', intent: 'regroup the branches', reason, edit() {} };
    run.plans
      .exclusively(async () => run.plans.latest.revision === plan.revision && makeChange(run, change))
      .catch((error) => run.log.warn({ problem: messageOf(error) }, 'The branches could not be regrouped'))
      .finally(() => {
        this.changing = false;
      });
  }
}
