import { messageOf } from '../../base/errors.js';
import type { Coordinator } from '../executor/coordinator.js';
import type { WorkflowRun } from '../local/workflow-run.js';
import type { Verdicts } from '../workers/watchdog.js';
import { Probation, quarantined, type Regression, withExample } from './probation.js';
import { endProbation, rollBack } from './roll-back.js';

/** Takes back a version that fails its probation or is in quarantine. It tries once for each version. */
export class AutoRollback {
  // Totals fall back in a recovery, so each coordinator has its own.
  private readonly probations = new WeakMap<Coordinator, Probation>();
  private readonly tried = new Map<string, number>();

  constructor(
    private readonly run: WorkflowRun,
    private readonly verdicts: Verdicts,
  ) {}

  /** Call it after each epoch, and when the workers have taken a plan. */
  observe(): void {
    const { coordinator } = this.run;
    const plan = coordinator.setup?.plan;
    if (!plan) return;
    const probation = this.probations.get(coordinator) ?? new Probation();
    this.probations.set(coordinator, probation);
    const regression = probation.observe(plan, coordinator.progress.totals, coordinator.progress.retrying);
    if (regression) this.takeBack(withExample(regression, coordinator.progress.lastFailureOf(regression.service)));
    for (const version of probation.takePassed()) void endProbation(this.run, version);
    for (const version of quarantined(plan, this.verdicts.of(plan))) this.takeBack(version);
  }

  private takeBack({ service, codeRevision, reason }: Regression): void {
    if (this.tried.get(service) === codeRevision) return;
    this.tried.set(service, codeRevision);
    const { run } = this;
    run
      .exclusively(async () => {
        if (run.plans.latest.deployments[service]?.codeRevision !== codeRevision) return;
        run.log.warn({ service, reason }, 'Rolling back');
        // Records wait in the journal meanwhile, instead of failing.
        await run.paused(() => rollBack(run, service, reason));
      })
      .catch((error) => run.log.error({ service, problem: messageOf(error) }, 'The version could not be rolled back'));
  }
}
