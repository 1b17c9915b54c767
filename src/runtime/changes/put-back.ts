import { ContraflowError, messageOf, type Problem } from '../../errors.js';
import { planBefore } from '../../workflow/plan-next.js';
import type { StoredPlan } from '../plan-log.js';
import type { WorkflowRun } from '../workflow-run.js';

/** Sources start after the switch. If one cannot, the workflow returns to what it was, and the change is refused. */
export async function putBack(run: WorkflowRun, before: StoredPlan, cause: unknown): Promise<never> {
  const stopping = cause instanceof ContraflowError && cause.code === 'UNAVAILABLE';
  if (run.plans.last === before || stopping || run.status().state === 'failed') throw cause;
  const failed = run.plans.latest;
  const plan = planBefore(failed, before.plan);
  await run.switchTo({ plan, file: before.file });

  const problems: Problem[] = cause instanceof ContraflowError ? [...cause.problems] : [{ message: messageOf(cause) }];
  problems.push({ message: `the previous plan is running again, as revision ${plan.revision}` });
  for (const [name, { keyed, table }] of Object.entries(before.plan.deployments)) {
    if (keyed && plan.deployments[name].table !== table) problems.push({ message: `"${name}" has lost its state` });
  }
  throw new ContraflowError('CHANGE_REFUSED', problems, { cause });
}
