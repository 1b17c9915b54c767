/** The entry of the thread on which a user's scheduler runs. */
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { ContraflowError, messageOf, type Problem } from '../base/errors.js';
import { runBundle } from '../runtime/modules/evaluate.js';
import { locateError } from '../runtime/modules/locate.js';
import { sealOf } from '../runtime/modules/seal.js';
import { isRecord } from '../workflow/field-reader.js';
import type { Decision, Resource, Scheduler } from '../workflow/scheduler-contract.js';
import { didYouMean } from '../workflow/suggest.js';
import { during, type Reply, type Request, type SchedulerSetup, type Step } from './open-scheduler.js';
import * as provided from './public.js';

const POINTS = ['plan', 'rateChanged', 'costChanged', 'servicesAdded'] as const;
const EXPORT_HINT = `Write: export default defineScheduler(() => ({ ${POINTS.join(', ')} }));`;
const ANSWER_HINT = 'Return { allocation: { SERVICE: [{ site, offer }] }, reason: "One sentence." }.';

const port = parentPort as MessagePort;
const { bundle, options, sealed } = workerData as SchedulerSetup;
let scheduler: Scheduler;
let current: Step | undefined;

function refuse(message: string, hint: string): never {
  throw new ContraflowError('MODULE_INVALID', { message, hint });
}

async function load(): Promise<Scheduler> {
  const seal = sealed ? sealOf(bundle) : undefined;
  seal?.onNextReach((reach) => port.postMessage({ reach } satisfies Reply));
  const exports = runBundle(bundle, { 'contraflow/scheduler': provided }, seal);
  const exported = exports?.default ?? (exports?.__esModule ? undefined : exports);
  if (exported === undefined) refuse('the module has no default export', EXPORT_HINT);
  const made: unknown = await (typeof exported === 'function' ? exported(options) : exported);
  if (!isRecord(made)) refuse('its default export gives no scheduler', EXPORT_HINT);
  const missing = POINTS.filter((point) => typeof made[point] !== 'function');
  if (missing.length === 0) return made as unknown as Scheduler;
  const slip = Object.keys(made).find((key) => !missing.some((point) => point === key) && didYouMean(key, missing));
  const hint = slip
    ? `It has "${slip}". ${didYouMean(slip, missing)}`
    : "To take the rest from a built-in scheduler, start the object with ...builtIn('adaptive').";
  refuse(`it has no function ${missing.join(', ')}`, hint);
}

/** A copy that holds plain data alone. Whether it is feasible is for the caller to judge. */
function checked(point: keyof Scheduler, answer: unknown): Decision | undefined {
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

function report(error: unknown): void {
  const [own]: Problem[] = error instanceof ContraflowError ? error.problems : [{ message: messageOf(error) }];
  const message = `the scheduler failed ${during(current)}: ${own.message.replace(/^the module threw while loading: /, '')}`;
  port.postMessage({ problem: { ...own, message, place: locateError(error, bundle) } } satisfies Reply);
}

async function answer({ step, args }: Request): Promise<void> {
  current = step;
  let decision: Decision | undefined;
  if (step === 'load') scheduler = await load();
  else decision = checked(step, await Reflect.apply(scheduler[step], scheduler, args));
  current = undefined;
  port.postMessage({ decision } satisfies Reply);
}

// As an error, it has a file and a line.
process.exit = (code): never => {
  throw new Error(`it called process.exit(${code ?? ''})`);
};
process.on('uncaughtException', report);
port.on('message', (request: Request | 'wake') => {
  if (request !== 'wake') answer(request).catch(report);
});
