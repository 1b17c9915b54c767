/** What the node that has the sequencer does besides: it takes back bad versions, and clears away what is past. */
import { messageOf } from '../errors.js';
import { rollBack } from '../runtime/changes/roll-back.js';
import { RETRIES } from '../runtime/engine/retry.js';
import { Probation, type Regression } from '../runtime/watchdog/probation.js';
import type { Plan } from '../workflow/plan.js';
import type { ClusterChanges } from './changes.js';
import type { NodeContext } from './context.js';
import type { Shift } from './duty.js';
import { cutIntoStages } from './stages.js';
import type { Talk } from './talk.js';
import { runSequencer, type SequencerHooks } from './tasks/sequencer.js';
import type { Workers } from './workers.js';

const REVIEW_MS = 200;
const TIDY_MS = 60_000;
/** How long after a retry its failures may still be counted. */
const RETRY_MS = 3000;
/** Where nothing waits, a message costs far less than its hops, and a window that began with a few would be slow to grow. */
const COMPUTING_APPETITE = 128;

export class Leader implements SequencerHooks {
  private readonly probation = new Probation();
  private readonly tried = new Map<string, number>();
  private rollingBack = false;
  private retries = { count: 0, at: -Infinity };

  constructor(
    private readonly context: NodeContext,
    private readonly changes: ClusterChanges,
    private readonly talk: Talk,
    readonly timed: SequencerHooks['timed'],
  ) {}

  async run(workers: Workers, shift: Shift): Promise<void> {
    const reviews = setInterval(() => this.review(), REVIEW_MS);
    const tidyings = setInterval(() => this.tidy().catch(() => {}), TIDY_MS);
    shift.defer(() => [reviews, tidyings].forEach(clearInterval));
    await runSequencer(this.context, workers, this, shift);
  }

  /** Records wait in the journal during a rollback, instead of failing. */
  held(): boolean {
    return this.rollingBack;
  }

  appetite({ deployments, ids }: Plan): number {
    if (Object.values(deployments).every(({ concurrency }) => concurrency === 0)) return COMPUTING_APPETITE;
    const { nodes } = this.talk;
    const slots = Object.entries(deployments).map(([name, { concurrency }]) =>
      nodes.reduce((sum, { replicas }) => sum + (replicas[ids[name]] ?? 0) * concurrency, 0),
    );
    return Math.max(this.context.spec.partitions, ...slots);
  }

  drained(plan: Plan): void {
    this.probation.observe(plan, this.context.progress.totals, false);
  }

  private review(): void {
    const { control, progress } = this.context;
    const plan = this.context.runningPlan();
    if (!plan) return;
    const { totals } = progress;
    const count = totals[RETRIES]?.in ?? 0;
    if (count !== this.retries.count) this.retries = { count, at: performance.now() };
    const regression = this.probation.observe(plan, totals, performance.now() - this.retries.at < RETRY_MS);
    if (regression) this.takeBack(regression);
    for (const { node, id, codeRevision, why } of control.skipsFor(plan)) {
      const service = Object.keys(plan.deployments).find((name) => plan.ids[name] === node) as string;
      if (id === undefined && plan.deployments[service].previous) this.takeBack({ service, codeRevision, reason: why });
    }
  }

  private takeBack({ service, codeRevision, reason }: Regression): void {
    if (this.tried.get(service) === codeRevision) return;
    this.tried.set(service, codeRevision);
    const { changes, context } = this;
    this.rollingBack = true;
    changes
      .exclusively(async () => {
        if (changes.plans.latest.deployments[service]?.codeRevision !== codeRevision) return;
        context.log.warn({ service, reason }, 'Rolling back');
        await rollBack(changes, service, reason);
      })
      .catch((error) =>
        context.log.error({ service, problem: messageOf(error) }, 'The version could not be rolled back'),
      )
      .finally(() => {
        this.rollingBack = false;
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
