/** The first two steps of a change: compile what is wanted, and check it away from the running graph. */

import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { noteSecrets } from '../../base/redaction.js';
import { asStored } from '../../workflow/edits.js';
import type { Blueprint, Plan, ServiceDescription } from '../../workflow/plan.js';
import { stateWarnings } from '../../workflow/plan-diff.js';
import { changedServices, nextPlan, type PlanChoices, refuseBrokenGraph } from '../../workflow/plan-next.js';
import { schedulingOf } from '../../workflow/scheduling.js';
import { refuseMissing, sealedIn } from '../../workflow/sealed-plan.js';
import { secretsOf } from '../../workflow/secrets.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { type Loading, loadService, onSpareWorker } from '../forks/spare-worker.js';
import { checkKey, checkKeyAtStart, type ForkHost, tryService } from '../forks/trial.js';
import type { Bundle, BundleStore } from '../modules/bundle.js';
import { compileService, withSchedulerBundle } from '../modules/compile.js';
import type { TrialReport } from '../public/changes.js';
import type { SchedulerCheck } from '../public/scaling.js';

interface Proposal {
  plan: Plan;
  warnings: Problem[];
  trials: TrialReport[];
}

/** What a check needs when no workflow is running. */
export interface Checker {
  readonly bundleStore: BundleStore;
  readonly checkScheduler: SchedulerCheck;
}

/** With a running workflow, new versions are also tried on its records. */
interface LiveCheck {
  run: ForkHost;
  trial: boolean;
  /** Told of a service whose version fails on those records or on its state. */
  refused(service: string): Promise<void>;
}

/** Compiles every service of a workflow, and reports all that do not compile at once. */
export async function compileBlueprint(
  spec: WorkflowSpec,
  bundleStore: BundleStore,
  given: Record<string, Bundle> = {},
): Promise<Blueprint> {
  if (spec.unloaded) throw new ContraflowError('WORKFLOW_INVALID', spec.unloaded);
  const compiled = await allOrProblems(
    Object.entries(spec.services).map(async ([name, { module, use }]) => {
      const code = use === undefined ? { file: module as string } : { use };
      const bundle = Object.hasOwn(given, name) ? given[name] : await compileService(code);
      return [name, bundleStore.add(bundle)];
    }),
  );
  return asStored({
    spec: { ...(await withSchedulerBundle(spec)), cluster: undefined },
    bundles: Object.fromEntries(compiled),
  });
}

/** Loads and tries what is new in the blueprint, away from the running graph, and makes the plan that would follow. */
export async function propose(
  { bundleStore, checkScheduler }: Checker,
  previous: Plan | undefined,
  wanted: Blueprint,
  choices?: PlanChoices & Partial<Pick<Loading, 'preview'>> & { atStart?: boolean },
  live?: LiveCheck,
): Promise<Proposal> {
  const warnings = [...(await tryScheduler(checkScheduler, previous?.spec, wanted.spec, choices?.preview))];
  refuseMissing('CHANGE_REFUSED', sealedIn(wanted.spec));
  noteSecrets(secretsOf(wanted.spec));
  const blueprint = asStored(wanted);
  const changed = changedServices(previous, blueprint);
  const described: Record<string, ServiceDescription> = {};
  const trials: TrialReport[] = [];
  const planned = (): Plan => nextPlan(previous, blueprint, described, { ...choices, now: Date.now() });
  refuseBrokenGraph(blueprint.spec);
  if (changed.length === 0) return { plan: planned(), warnings, trials };

  return onSpareWorker(live?.run.workerMemoryMb, async (spare) => {
    await allOrProblems(
      changed.map(async (name) => {
        const bundle = await bundleStore.get(blueprint.bundles[name]);
        const { params } = blueprint.spec.services[name];
        warnings.push(...bundle.warnings);
        const running = previous?.deployments[name];
        const loaded = await loadService(spare, { name, bundle, params, running, preview: choices?.preview === true });
        described[name] = loaded.description;
        warnings.push(...loaded.warnings);
      }),
    );
    const plan = planned();
    if (previous) warnings.push(...stateWarnings(previous, plan));
    for (const name of previous && choices?.atStart ? changed : [])
      warnings.push(...(await checkKeyAtStart(bundleStore, previous as Plan, plan, name, spare)));
    if (!previous || !live) return { plan, warnings, trials };
    for (const name of changed) {
      const blame = async (error: unknown): Promise<never> => {
        if (error instanceof ContraflowError && error.code !== 'UNAVAILABLE') await live.refused(name);
        throw error;
      };
      warnings.push(...(await checkKey(live.run, previous, plan, name, spare).catch(blame)));
      if (!live.trial) continue;
      const tried = await tryService(live.run, previous, plan, name, spare).catch(blame);
      trials.push(tried.report);
      warnings.push(...tried.warnings);
    }
    return { plan, warnings, trials };
  });
}

async function allOrProblems<T>(attempts: Promise<T>[]): Promise<T[]> {
  const errors = (await Promise.allSettled(attempts)).flatMap((end) => (end.status === 'rejected' ? [end.reason] : []));
  if (errors.length > 1 && errors.every((error) => error instanceof ContraflowError)) {
    throw new ContraflowError(
      errors[0].code,
      errors.flatMap((error) => error.problems),
    );
  }
  return Promise.all(attempts);
}

/** Throws if a new scheduler does not load, or refuses its params. Gives warnings. */
async function tryScheduler(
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
