/** A user's scheduler travels inside the plan, compiled, and is loaded once before any plan may name it. */
import { isDeepStrictEqual } from 'node:util';
import type { Problem } from '../../base/errors.js';
import { isSchedulerModule, schedulingOf } from '../../workflow/scheduling.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { compileScheduler } from '../modules/compile.js';
import type { SchedulerCheck } from '../public/scaling.js';

export async function withSchedulerBundle(spec: WorkflowSpec): Promise<WorkflowSpec> {
  const { scheduling } = spec;
  if (!scheduling || scheduling.bundle || !isSchedulerModule(scheduling.scheduler)) return spec;
  const { file, code, map } = await compileScheduler(scheduling.scheduler);
  return { ...spec, scheduling: { ...scheduling, bundle: { file, code, map } } };
}

/** Throws if a new scheduler does not load, or refuses its params. Gives warnings. */
export async function tryScheduler(
  check: SchedulerCheck,
  before: WorkflowSpec | undefined,
  after: WorkflowSpec,
  preview = false,
): Promise<Problem[]> {
  const [old, now] = [before ?? {}, after].map((spec) => {
    const { scheduler, bundle, params } = schedulingOf(spec);
    return { scheduler, bundle, params };
  });
  return isDeepStrictEqual(old, now) ? [] : check(now, preview);
}
