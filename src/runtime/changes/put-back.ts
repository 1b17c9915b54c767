/** Sources start after the switch. If one cannot, the workflow returns to what it was, and the change is refused. */
import { once } from 'node:events';
import { createServer } from 'node:net';
import { ContraflowError, messageOf, type Problem } from '../../errors.js';
import type { Plan } from '../../workflow/plan.js';
import { planBefore } from '../../workflow/plan-next.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import type { ChangeHost, NextPlan } from './change-host.js';

export async function putBack(run: ChangeHost, before: NextPlan, cause: unknown): Promise<never> {
  const stopping = cause instanceof ContraflowError && cause.code === 'UNAVAILABLE';
  if (run.plans.last === before || stopping || run.status().state === 'failed') throw cause;
  const plan = planBefore(run.plans.latest, before.plan);
  await run.switchTo({ plan, file: before.file });
  const problems: Problem[] = [
    ...(cause instanceof ContraflowError ? cause.problems : [{ message: messageOf(cause) }]),
    { message: `the previous plan is running again, as revision ${plan.revision}` },
    ...stateLost(before.plan, plan).map((name) => ({ message: `"${name}" has lost its state` })),
  ];
  throw new ContraflowError('CHANGE_REFUSED', problems, { cause });
}

/** Going back cannot restore dropped state, so a change that drops some must find the broker's new port free first. */
export async function checkWayBack(before: Plan, next: Plan): Promise<void> {
  const { host, port } = next.spec.broker;
  const opensPort = usesBroker(next.spec) && !(usesBroker(before.spec) && before.spec.broker.port === port);
  if (!opensPort || stateLost(before, planBefore(next, before)).length === 0) return;
  const server = createServer((socket) => socket.destroy());
  try {
    await once(server.listen(port, host), 'listening');
    await once(server.close(), 'close');
  } catch (error) {
    throw new ContraflowError('CHANGE_REFUSED', {
      message: `the embedded broker cannot listen on ${host}:${port}: ${messageOf(error)}`,
      hint: 'Choose another port. To share it with another workflow of this runtime, apply that edit by itself.',
    });
  }
}

function usesBroker({ sources, sinks }: WorkflowSpec): boolean {
  return [...Object.values(sources), ...Object.values(sinks)].some((node) => node.type === 'mqtt' && !node.url);
}

function stateLost(before: Plan, restored: Plan): string[] {
  return Object.entries(before.deployments)
    .filter(([name, { keyed, table }]) => keyed && restored.deployments[name].table !== table)
    .map(([name]) => name);
}
