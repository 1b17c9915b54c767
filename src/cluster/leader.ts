/** What the node that has the sequencer does besides: it takes back bad versions, looks after the branches, and clears away what is past. */
import { setTimeout as sleep } from 'node:timers/promises';
import {
  AutoRollback,
  type ChangeHost,
  Chase,
  type DeadLetter,
  type DeadLetters,
  RETRIES,
  Regrouping,
} from '../runtime/index.js';
import type { TimingStatus } from '../telemetry/timing.js';
import { overtakenPlan, TRUNK, withServicesOf } from '../workflow/branches.js';
import { type Plan, tablesOf } from '../workflow/plan.js';
import type { Attempt } from './attempt.js';
import type { NodeContext } from './context.js';
import { endLostHandovers, forgetHandovers } from './history/handover.js';
import { keptCheckpoints, retire, retirePlans } from './history/kept.js';
import { BEHIND_MS, branchReadings, runningParts } from './parts.js';
import type { Peers } from './peers.js';
import type { KafkaPlanStore } from './plan-store.js';
import { overtakenKey } from './progress.js';
import { runSequencer, type SequencerHooks } from './tasks/sequencer.js';
import type { Workers } from './tasks/workers.js';

const REVIEW_MS = 200;
/** Tasks commit their totals in rounds, so a shorter time would show little of a service's cost. */
const REGROUP_MS = 2000;
const EXAMPLE_MS = 3000;
const TIDY_MS = 60_000;
const HANDOVER_MS = 2000;
/** How long after a retry its failures may still be counted. */
const RETRY_MS = 3000;
/** Where nothing waits, a message costs far less than its hops, and a window that began with a few would be slow to grow. */
const COMPUTING_APPETITE = 128;

/** The node that leads, as its leader needs it. */
interface LeadingNode extends ChangeHost {
  readonly plans: KafkaPlanStore;
  readonly peers: Peers;
  readonly letters: DeadLetters;
}

export class Leader implements SequencerHooks {
  private readonly autoRollback: AutoRollback;
  private readonly regrouping: Regrouping;
  /** By branch. */
  private readonly chases = new Map<number, Chase>();
  private readTiming: (() => TimingStatus) | undefined;
  private tablesAt: { epoch: number; at: number; versions: Record<string, number> } | undefined;
  private retries = { count: 0, at: -Infinity };

  constructor(
    private readonly context: NodeContext,
    private readonly node: LeadingNode,
  ) {
    this.autoRollback = new AutoRollback(node, (service) => this.lastFailureOf(service));
    this.regrouping = new Regrouping(node, BEHIND_MS);
  }

  /** The trunk's, while this node leads. */
  get timing(): TimingStatus | undefined {
    return this.readTiming?.();
  }

  async run(workers: Workers, part: number, attempt: Attempt): Promise<void> {
    const { context } = this;
    if (part === TRUNK) {
      this.autoRollback.forgetTotals();
      const regroup = (): void =>
        this.regrouping.observe(context.progress.totals, this.timing?.lagMs ?? 0, branchReadings(context));
      const endLost = (): void => {
        const nodes = this.node.peers.nodes.map(({ name }) => name);
        endLostHandovers(context, nodes, (next) => this.node.plans.publish(next)).catch(() => {});
      };
      const timers = [
        setInterval(() => this.review(), REVIEW_MS),
        setInterval(regroup, REGROUP_MS),
        setInterval(endLost, HANDOVER_MS),
        setInterval(() => this.tidy().catch(() => {}), TIDY_MS),
      ];
      attempt.defer(() => timers.forEach(clearInterval));
    }
    await runSequencer(context, workers, this, attempt, part);
  }

  timed(read: () => TimingStatus): void {
    this.readTiming = read;
  }

  /** Records wait in the journal during a rollback, instead of failing. */
  held(): boolean {
    return this.node.plans.isPaused;
  }

  appetite({ deployments, ids }: Plan): number {
    if (Object.values(deployments).every(({ concurrency }) => concurrency === 0)) return COMPUTING_APPETITE;
    const { nodes } = this.node.peers;
    const slots = Object.entries(deployments).map(([name, { concurrency }]) =>
      nodes.reduce((sum, { replicas }) => sum + (replicas[ids[name]] ?? 0) * concurrency, 0),
    );
    return Math.max(this.context.spec.partitions, ...slots);
  }

  drained(plan: Plan): void {
    this.judge(plan);
  }

  private review(): void {
    const { context, chases } = this;
    const { control, progress } = context;
    const plans = control.plans.flatMap(({ plan }) => (plan.revision <= progress.revisionOf(TRUNK) ? plan : []));
    const readings = branchReadings(context);
    for (const id of chases.keys()) if (!readings.some(({ branch }) => branch.id === id)) chases.delete(id);
    for (const { part: id, plan } of runningParts(context)) {
      this.judge(withServicesOf(overtakenPlan(plan, plans, id, progress.overtaken(id)), id));
      const reading = readings.find(({ branch }) => branch.id === id);
      if (!reading) continue;
      const { tasks = [], epoch = 0, sinceEpoch = 0 } = progress.sequencerOf(id) ?? {};
      const working = epoch > sinceEpoch && progress.through(tasks) < epoch - 1;
      const chase = chases.get(id) ?? new Chase(BEHIND_MS);
      chases.set(id, chase);
      const revision = chase.review({ id, plan, working, ...reading }, plans);
      // If Kafka is away, the next review says the same.
      if (revision > 0) progress.table.put(overtakenKey(id), revision).catch(() => {});
    }
  }

  private judge(plan: Plan): void {
    const { progress, control } = this.context;
    const { totals } = progress;
    const count = totals[RETRIES]?.in ?? 0;
    if (count !== this.retries.count) this.retries = { count, at: performance.now() };
    this.autoRollback.observe(plan, totals, performance.now() - this.retries.at < RETRY_MS, control.skipsFor(plan));
  }

  /** Processing waits meanwhile, so a long topic is given up on. */
  private lastFailureOf(node: string): Promise<DeadLetter | undefined> {
    const found = this.node.letters.list({ node }).then(
      ({ letters }) => letters.findLast(({ reason }) => reason !== 'late'),
      () => undefined,
    );
    return Promise.race([found, sleep(EXAMPLE_MS, undefined, { ref: false })]);
  }

  private async tidy(): Promise<void> {
    const { control, topics, progress } = this.context;
    const { oldestRevision } = progress;
    if (!control.plan(oldestRevision)) return;
    await forgetHandovers(this.context);
    const plans = control.plans.map(({ plan }) => plan);
    const needed = plans.flatMap((plan) => (plan.revision >= oldestRevision ? topics.ownedBy(plan) : []));
    for (const topic of new Set(plans.flatMap((plan) => topics.ownedBy(plan)))) {
      if (!needed.includes(topic)) await topics.delete(topic);
    }
    if (plans.some(({ tableIds }) => tableIds)) await this.tidyTables(plans);
    const pruned = control.plans.filter(({ plan }) => plan.revision < oldestRevision);
    if (keptCheckpoints(this.context).length > 0) await retirePlans(this.context, pruned);
    await control.prune(oldestRevision);
  }

  /** The versions from before the last tidying go, if every part has passed that moment. */
  private async tidyTables(plans: Plan[]): Promise<void> {
    const { context, tablesAt } = this;
    const { progress } = context;
    const { epoch = 0, tasks = [], clock } = progress.sequencer ?? {};
    const lagMs = Math.max(0, ...branchReadings(context).map((reading) => reading.lagMs));
    const isPassed =
      tablesAt && progress.through(tasks) >= tablesAt.epoch && lagMs + BEHIND_MS < performance.now() - tablesAt.at;
    const ids = plans
      .flatMap((plan) => (plan.revision >= progress.oldestRevision ? tablesOf(plan) : []))
      .map(({ id }) => id);
    const isKept = keptCheckpoints(context).length > 0;
    context.tables().retire = isKept ? (name, document) => retire(context, name, document) : undefined;
    await context.tables().store.prune(ids, isPassed ? tablesAt.versions : {});
    if (isPassed || !tablesAt) this.tablesAt = { epoch, at: performance.now(), versions: clock?.tables ?? {} };
  }
}
