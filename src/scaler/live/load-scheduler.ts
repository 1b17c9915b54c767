/** Opens a scheduler by name or path. A built-in one runs in place; a user's runs on a thread of its own. */

import { compileScheduler } from '../../runtime/modules/compile.js';
import type { Reach } from '../../runtime/modules/seal.js';
import { isSchedulerModule } from '../../workflow/scheduling.js';
import type { SchedulingSpec } from '../../workflow/spec.js';
import type { Scheduler, SchedulerOptions } from '../contract.js';
import { builtIn } from '../public.js';
import { SchedulerHost, type SchedulerLimits } from './scheduler-host.js';

export interface OpenOptions extends Partial<SchedulerOptions>, SchedulerLimits {
  /** The module as a plan stores it. Left out: it is compiled from the path. */
  bundle?: SchedulingSpec['bundle'];
  /** Its loading ends where it would reach the outside world. */
  sealed?: boolean;
}

export interface OpenScheduler extends Scheduler {
  /** What ended the loading of a sealed one. */
  reach?: Reach;
  close(): Promise<void>;
}

/**
 * For a workflow: `openScheduler(scheduling.scheduler, scheduling)`. It throws MODULE_INVALID if a module does not
 * compile or load. Later, a call that fails rejects with SCHEDULER_FAILED, and the next loads the module afresh.
 */
export async function openScheduler(nameOrPath: string, options: OpenOptions = {}): Promise<OpenScheduler> {
  const { params = {}, seed = 1 } = options;
  if (!isSchedulerModule(nameOrPath)) return { ...builtIn(nameOrPath, { params, seed }), close: async () => {} };

  const bundle = options.bundle ? { ...options.bundle, warnings: [] } : await compileScheduler(nameOrPath);
  const host = new SchedulerHost({ bundle, options: { params, seed }, sealed: options.sealed }, options);
  await host.call('load');
  return {
    reach: host.reach,
    plan: (model) => host.call('plan', model),
    rateChanged: (...change) => host.call('rateChanged', ...change),
    costChanged: (...change) => host.call('costChanged', ...change),
    servicesAdded: (...change) => host.call('servicesAdded', ...change),
    close: () => host.close(),
  };
}
