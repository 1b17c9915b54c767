/** The entry of the thread that runs a user's scheduler, or a search of a built-in one. */

import { ContraflowError, messageOf, type Problem } from '../base/errors.js';
import { postEvent, serveCalls } from '../base/threads.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { runBundle } from '../runtime/modules/evaluate.js';
import { locateError } from '../runtime/modules/locate.js';
import { type Reach, type Seal, sealOf } from '../runtime/modules/seal.js';
import { isRecord } from '../workflow/field-reader.js';
import type { Decision, Resource, Scheduler, SchedulerOptions } from '../workflow/scheduler-contract.js';
import { didYouMean } from '../workflow/suggest.js';
import type { PlugInPoint } from './framework.js';
import * as provided from './public.js';
import { SEARCHES } from './schedulers/built-in.js';

const POINTS = ['plan', 'rateChanged', 'costChanged', 'servicesAdded'] as const;
const EXPORT_HINT = `Write: export default defineScheduler(() => ({ ${POINTS.join(', ')} }));`;
const ANSWER_HINT = 'Return { allocation: { SERVICE: [{ site, offer }] }, reason: "One sentence." }.';

export interface SchedulerModule {
  bundle: Bundle;
  options: SchedulerOptions;
  sealed?: boolean;
}

let bundle: Bundle | undefined;
let scheduler: Scheduler;
let reach: Reach | undefined;

const calls = {
  ...SEARCHES,
  /** Answers with what ended the loading of a sealed module, if anything did. */
  load(module: SchedulerModule): Promise<Reach | undefined> {
    bundle = module.bundle;
    return new Promise((resolve, reject) => {
      const seal = module.sealed ? sealOf(module.bundle) : undefined;
      seal?.onNextReach((first) => {
        reach ??= first;
        resolve(reach);
      });
      load(module, seal).then(
        () => resolve(undefined),
        (error) => reject(new ContraflowError('MODULE_INVALID', located(error))),
      );
    });
  },
  async decide(point: PlugInPoint, args: unknown[]): Promise<Decision | undefined> {
    try {
      return checked(point, await Reflect.apply(scheduler[point], scheduler, args));
    } catch (error) {
      throw new ContraflowError('SCHEDULER_FAILED', located(error));
    }
  },
  /** An idle thread shows its stack only when it runs code. */
  wake(): void {},
};

export type SchedulerCalls = typeof calls;

function refuse(message: string, hint: string): never {
  throw new ContraflowError('MODULE_INVALID', { message, hint });
}

async function load({ bundle, options }: SchedulerModule, seal: Seal | undefined): Promise<void> {
  const exports = runBundle(bundle, { 'contraflow/scheduler': provided }, seal);
  const exported = exports?.default ?? (exports?.__esModule ? undefined : exports);
  if (exported === undefined) refuse('the module has no default export', EXPORT_HINT);
  const made: unknown = await (typeof exported === 'function' ? exported(options) : exported);
  if (!isRecord(made)) refuse('its default export gives no scheduler', EXPORT_HINT);
  const missing = POINTS.filter((point) => typeof made[point] !== 'function');
  scheduler = made as unknown as Scheduler;
  if (missing.length === 0) return;
  const slip = Object.keys(made).find((key) => !missing.some((point) => point === key) && didYouMean(key, missing));
  const hint = slip
    ? `It has "${slip}". ${didYouMean(slip, missing)}`
    : "To take the rest from a built-in scheduler, start the object with ...builtIn('adaptive').";
  refuse(`it has no function ${missing.join(', ')}`, hint);
}

/** A copy that holds plain data alone. Whether it is feasible is for the caller to judge. */
function checked(point: PlugInPoint, answer: unknown): Decision | undefined {
  if (answer == null && (point === 'rateChanged' || point === 'costChanged')) return undefined;
  if (!isRecord(answer) || !isRecord(answer.allocation) || answer.allocation instanceof Map) {
    refuse('its answer has no allocation', ANSWER_HINT);
  }
  if (typeof answer.reason !== 'string') refuse('its answer has no reason', ANSWER_HINT);
  const isResource = (it: unknown): it is Resource =>
    isRecord(it) && typeof it.site === 'string' && typeof it.offer === 'string';
  const pools = Object.entries(answer.allocation).map(([service, given]) => {
    // Unlike `every`, the copy sees the holes of an array.
    const pool: unknown[] | undefined = Array.isArray(given) ? [...given] : undefined;
    if (!pool?.every(isResource)) refuse(`what it gives "${service}" is not a list of resources`, ANSWER_HINT);
    return [service, pool.map(({ site, offer }) => ({ site, offer }))];
  });
  return { allocation: Object.fromEntries(pools), reason: answer.reason };
}

function located(error: unknown): Problem {
  const place = bundle && locateError(error, bundle);
  if (!(error instanceof ContraflowError)) return { message: messageOf(error), place };
  // An error with a cause only says that the module threw while loading, and the caller says that itself.
  return { ...error.problems[0], ...('cause' in error && { message: messageOf(error.cause) }), place };
}

// As an error, it has a file and a line.
process.exit = (code): never => {
  throw new Error(`it called process.exit(${code ?? ''})`);
};
process.on('uncaughtException', (error) => {
  if (!reach) postEvent(located(error));
});
serveCalls(calls);
