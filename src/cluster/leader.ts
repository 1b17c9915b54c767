/** What the node that has the sequencer does besides: it takes back bad versions, and clears away what is past. */
import { setTimeout as sleep } from 'node:timers/promises';
import { AutoRollback, type ChangeHost, type DeadLetter, type DeadLetters, RETRIES } from '../runtime/index.js';
import type { Plan } from '../workflow/plan.js';
import type { Attempt } from './attempt.js';
import type { NodeContext } from './context.js';
import type { Peers } from './peers.js';
import type { KafkaPlanStore } from './plan-store.js';
import { cutIntoStages } from './stages.js';
import { runSequencer, type SequencerHooks } from './tasks/sequencer.js';
import type { Workers } from './tasks/workers.js';

const REVIEW_MS = 200;
const EXAMPLE_MS = 3000;
const TIDY_MS = 60_000;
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
  private retries = { count: 0, at: -Infinity };

  constructor(
    private readonly context: NodeContext,
    private readonly node: LeadingNode,
    readonly timed: SequencerHooks['timed'],
  ) {
    this.autoRollback = new AutoRollback(node, (service) => this.lastFailureOf(service));
  }

  async run(workers: Workers, attempt: Attempt): Promise<void> {
    const reviews = setInterval(() => this.judge(this.context.runningPlan()), REVIEW_MS);
    const tidyings = setInterval(() => this.tidy().catch(() => {}), TIDY_MS);
    attempt.defer(() => [reviews, tidyings].forEach(clearInterval));
    await runSequencer(this.context, workers, this, attempt);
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

  private judge(plan: Plan | undefined): void {
    if (!plan) return;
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
