/** Plans that never go live. They are no changes, so they take no turn among those, and their code never joins the workflow's. */

import { ContraflowError, type Problem } from '../../base/errors.js';
import { HIGHEST_MAX_KEYS } from '../../base/limits.js';
import { insertService, setCode } from '../../workflow/edits.js';
import { blueprintOf, type Plan } from '../../workflow/plan.js';
import { operatorLosses } from '../../workflow/plan-operators.js';
import { named } from '../../workflow/suggest.js';
import { ScratchBundles } from '../forks/live-queries.js';
import type { BundleStore } from '../modules/bundle.js';
import type { ServiceCode } from '../public/changes.js';
import type { QueryCode } from '../public/handles.js';
import type { ReplayOptions } from '../public/replay.js';
import type { ChangeHost } from './change.js';
import { compileCode, edgesOf, mergeParams, withFunctions } from './given-code.js';
import { propose } from './planner.js';

export interface ScratchPlan {
  running: Plan;
  next: Plan;
  warnings: Problem[];
  bundleStore: BundleStore;
}

/** The running plan with a query added. If its `inputEnds`, it gives final rows, as it does on a file. */
export async function planWithQuery(
  { checkScheduler, bundleStore: live }: ChangeHost,
  running: Plan,
  service: string,
  query: QueryCode,
  { params = {}, allowOutside, inputEnds }: Partial<ReplayOptions> & { inputEnds?: boolean },
): Promise<ScratchPlan> {
  const { bundle, origin } = await compileCode(query);
  if (!bundle.sql) throw new ContraflowError('BAD_REQUEST', `${bundle.file} is not a query`);
  const [blueprint, bundleStore] = [blueprintOf(running), new ScratchBundles(live)];
  const settings = inputEnds ? { params: { final: true, ...params }, maxKeys: HIGHEST_MAX_KEYS } : { params };
  insertService(blueprint, service, { ...origin, ...settings, from: [], bundle: bundleStore.add(bundle) }, []);
  const choices = { preview: !allowOutside, inputEnds };
  const { plan, warnings } = await propose({ bundleStore, checkScheduler }, running, blueprint, choices);
  return { running, next: plan, warnings, bundleStore };
}

/** Whether an ordinary deploy of that version would carry the service's state over. */
export function inheritsState(
  ...[host, service, given, options]: Parameters<typeof planWithVersion>
): Promise<boolean> {
  return planWithVersion(host, service, given, { ...options, keepState: true }).then(
    ({ running, next }) =>
      running.deployments[service]?.table === next.deployments[service].table &&
      operatorLosses(running, next, []).length === 0,
    // If anything else is wrong with it, the deploy says so.
    () => false,
  );
}

/** The running plan with another version of a service, or a new one. With no code, the running code takes the params. */
export async function planWithVersion(
  host: ChangeHost,
  service: string,
  given: ServiceCode | undefined,
  { params = {}, from, tables: read, diff, keepState, allowOutside }: ReplayOptions,
): Promise<ScratchPlan> {
  const { checkScheduler, lifecycle, probes, tables, workerMemoryMb } = host;
  const running = host.plans.latest;
  const [blueprint, bundleStore] = [blueprintOf(running), new ScratchBundles(host.bundleStore)];
  const code = given && (await compileCode(given));
  if (code && !diff && !Object.hasOwn(running.deployments, service) && (from ?? code.bundle.sql)) {
    const settings = { from: from ? edgesOf(from) : [], params, ...(read && { tables: read }) };
    insertService(blueprint, service, { ...code.origin, ...settings, bundle: bundleStore.add(code.bundle) }, []);
  } else {
    const settings = named('service', service, blueprint.spec.services);
    if (from ?? read) throw new ContraflowError('BAD_REQUEST', `"${service}" has its inputs and tables already`);
    settings.params = mergeParams(settings.params, params);
    const version = code && (await withFunctions(code, service, running, bundleStore));
    if (version)
      setCode(blueprint, service, {
        ...version.origin,
        params: settings.params,
        bundle: bundleStore.add(version.bundle),
      });
  }
  const choices = { preview: !allowOutside, resetState: keepState ? [] : [service] };
  // Only state that is kept needs its keys compared.
  const run = { bundleStore, lifecycle, probes, tables, workerMemoryMb };
  const live = keepState ? { run, trial: false, loadTables: async () => {}, refused: async () => {} } : undefined;
  const { plan, warnings } = await propose({ bundleStore, checkScheduler }, running, blueprint, choices, live);
  return { running, next: plan, warnings, bundleStore };
}
