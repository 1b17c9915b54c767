/** What passes between a user's scheduler and the thread that asks it. One request is open at a time. */
import type { Problem } from '../../base/errors.js';
import type { Bundle } from '../../runtime/modules/bundle.js';
import type { Reach } from '../../runtime/modules/seal.js';
import type { Decision, Scheduler, SchedulerOptions } from '../contract.js';

export interface SchedulerSetup {
  bundle: Bundle;
  options: SchedulerOptions;
  sealed?: boolean;
}

export type Step = 'load' | keyof Scheduler;

export interface Request {
  step: Step;
  args: unknown[];
}

/** A problem may also come unasked, from a timer that the module left running. */
export type Reply = { decision?: Decision; reach?: Reach; problem?: undefined } | { problem: Problem };

/** Completes a sentence that starts with "the scheduler failed". */
export function during(step: Step | undefined): string {
  if (step === undefined) return 'between two decisions';
  return step === 'load' ? 'while loading' : `in ${step}`;
}
