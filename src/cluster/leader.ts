/** What the node that has the sequencer does besides: it takes back bad versions, and clears away what is past. */
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../base/errors.js';
import { Probation, quarantined, type Regression, withExample } from '../runtime/changes/probation.js';
import { endProbation, rollBack } from '../runtime/changes/roll-back.js';
import type { DeadLetter } from '../runtime/engine/dead-letter.js';
import { RETRIES } from '../runtime/engine/retry.js';
import type { Plan } from '../workflow/plan.js';
import type { Attempt } from './attempt.js';
import type { ClusterChanges } from './changes.js';
import type { NodeContext } from './context.js';
import type { Letters } from './observe/letters.js';
import type { Peers } from './peers.js';
import { cutIntoStages } from './stages.js';
import { runSequencer, type SequencerHooks } from './tasks/sequencer.js';
import type { Workers } from './workers.js';

const REVIEW_MS = 200;
const EXAMPLE_MS = 3000;
const TIDY_MS = 60_000;
/** How long after a retry its failures may still be counted. */
const RETRY_MS = 3000;
/** Where nothing waits, a message costs far less than its hops, and a window that began with a few would be slow to grow. */
const COMPUTING_APPETITE = 128;

export class Leader implements SequencerHooks {
  private readonly probation = new Probation();
  private readonly tried = new Map<string, number>();
  private rollbacks = 0;
  private retries = { count: 0, at: -Infinity };

  constructor(
    private readonly context: NodeContext,
    private readonly changes: ClusterChanges,
    private readonly peers: Peers,
    private readonly letters: Letters,
    readonly timed: SequencerHooks['timed'],
  ) {}

  async run(workers: Workers, attempt: Attempt): Promise<void> {
    const reviews = setInterval(() => this.review(), REVIEW_MS);
    const tidyings = setInterval(() => this.tidy().catch(() => {}), TIDY_MS);
    attempt.defer(() => [reviews, tidyings].forEach(clearInterval));
    await runSequencer(this.context, workers, this, attempt);
  }

  /** Records wait in the journal during a rollback, instead of failing. */
  held(): boolean {
    return this.rollbacks > 0;
  }

  appetite({ deployments, ids }: Plan): number {
    if (Object.values(deployments).every(({ concurrency }) => concurrency === 0)) return COMPUTING_APPETITE;
    const { nodes } = this.peers;
    const slots = Object.entries(deployments).map(([name, { concurrency }]) =>
      nodes.reduce((sum, { replicas }) => sum + (replicas[ids[name]] ?? 0) * concurrency, 0),
    );
    return Math.max(this.context.spec.partitions, ...slots);
  }

  drained(plan: Plan): void {
    this.judge(plan);
  }

  private review(): void {
    const plan = this.context.runningPlan();
    if (!plan) return;
    this.judge(plan);
    for (const version of quarantined(plan, this.context.control.skipsFor(plan))) this.takeBack(version);
  }

  private judge(plan: Plan): void {
    const { totals } = this.context.progress;
    const count = totals[RETRIES]?.in ?? 0;
    if (count !== this.retries.count) this.retries = { count, at: performance.now() };
    const regression = this.probation.observe(plan, totals, performance.now() - this.retries.at < RETRY_MS);
    if (regression) this.takeBack(regression, () => this.lastFailureOf(regression.service));
    for (const version of this.probation.takePassed()) void endProbation(this.changes, version);
  }

  /** Processing waits meanwhile, so a long topic is given up on. */
  private lastFailureOf(node: string): Promise<DeadLetter | undefined> {
    const found = this.letters.list({ node }).then(
      ({ letters }) => letters.findLast(({ reason }) => reason !== 'late'),
      () => undefined,
    );
    return Promise.race([found, sleep(EXAMPLE_MS, undefined, { ref: false })]);
  }

  private takeBack(regression: Regression, example?: () => Promise<DeadLetter | undefined>): void {
    const { service, codeRevision } = regression;
    if (this.tried.get(service) === codeRevision) return;
    this.tried.set(service, codeRevision);
    const { changes, context } = this;
    this.rollbacks++;
    changes
      .exclusively(async () => {
        if (changes.plans.latest.deployments[service]?.codeRevision !== codeRevision) return;
        const { reason } = withExample(regression, await example?.());
        context.log.warn({ service, reason }, 'Rolling back');
        await rollBack(changes, service, reason);
      })
      .catch((error) =>
        context.log.error({ service, problem: messageOf(error) }, 'The version could not be rolled back'),
      )
      .finally(() => {
        this.rollbacks--;
        context.changed.notify();
      });
  }

  private async tidy(): Promise<void> {
    const { control, topics, spec } = this.context;
    const running = this.context.runningPlan();
    if (!running) return;
    const tablesOf = (plan: Plan): number[] =>
      [...cutIntoStages(plan, spec.partitions).values()].flatMap(({ table }) => table ?? []);
    const plans = control.plans.map(({ plan }) => plan);
    const needed = plans.filter(({ revision }) => revision >= running.revision).flatMap(tablesOf);
    for (const table of new Set(plans.flatMap(tablesOf))) {
      if (!needed.includes(table)) await topics.delete(topics.state(table));
    }
    await control.prune(running);
  }
}
