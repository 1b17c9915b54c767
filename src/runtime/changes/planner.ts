/** The first two steps of a change: compile what is wanted, and check it away from the running graph. */

import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { noteSecrets } from '../../base/redaction.js';
import { isFiniteWorkflow } from '../../workflow/connectors.js';
import { asStored } from '../../workflow/edits.js';
import { type Blueprint, blueprintOf, type Plan, type ServiceDescription } from '../../workflow/plan.js';
import { stateWarnings } from '../../workflow/plan-diff.js';
import { changedServices, nextPlan, type PlanChoices, refuseBrokenGraph } from '../../workflow/plan-next.js';
import { operatorLosses, unusedReplicas } from '../../workflow/plan-operators.js';
import { schedulingOf } from '../../workflow/scheduling.js';
import { refuseMissing, sealedIn } from '../../workflow/sealed-plan.js';
import { secretsOf } from '../../workflow/secrets.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { type Loading, loadService, onSpareWorker } from '../forks/spare-worker.js';
import { checkKey, checkKeyAtStart, type ForkHost, tryService } from '../forks/trial.js';
import type { Bundle, BundleStore } from '../modules/bundle.js';
import { compileService, withSchedulerBundle } from '../modules/compile.js';
import { bindQueries } from '../modules/queries.js';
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
  /** Reads the tables that the plan adds, for its trials and its start. */
  loadTables(plan: Plan): Promise<void>;
  /** Told of a service whose version fails on those records or on its state. */
  refused(service: string): Promise<void>;
}

type Choices = PlanChoices & Partial<Pick<Loading, 'preview'>> & { atStart?: boolean; inputEnds?: boolean };

/** Compiles every service of a workflow, and reports all that do not compile at once. */
export async function compileBlueprint(
  spec: WorkflowSpec,
  bundleStore: BundleStore,
  given: Record<string, Bundle> = {},
): Promise<Blueprint> {
  if (spec.unloaded) throw new ContraflowError('WORKFLOW_INVALID', spec.unloaded);
  const compiled = await allOrProblems(
    Object.entries(spec.services).map(async ([name, service]) => {
      const bundle = Object.hasOwn(given, name) ? given[name] : await compileService(service);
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
  choices?: Choices,
  live?: LiveCheck,
): Promise<Proposal> {
  const warnings = [...(await tryScheduler(checkScheduler, previous?.spec, wanted.spec, choices?.preview))];
  refuseMissing('CHANGE_REFUSED', sealedIn(wanted.spec));
  noteSecrets(secretsOf(wanted.spec));
  const blueprint = asStored(wanted);
  await bindQueries(blueprint, bundleStore, choices?.inputEnds);
  const changed = changedServices(previous, blueprint);
  const described: Record<string, ServiceDescription> = {};
  const trials: TrialReport[] = [];
  const planned = async (): Promise<Plan> => {
    const plan = nextPlan(previous, blueprint, described, { ...choices, now: Date.now() });
    warnings.push(...unusedReplicas(previous, plan));
    await live?.loadTables(plan);
    return plan;
  };
  refuseBrokenGraph(blueprint.spec);
  if (changed.length === 0) return { plan: await planned(), warnings, trials };

  return onSpareWorker(live?.run.workerMemoryMb, async (spare) => {
    await allOrProblems(
      changed.map(async (name) => {
        const bundle = await bundleStore.get(blueprint.bundles[name]);
        const settings = blueprint.spec.services[name];
        warnings.push(...bundle.warnings);
        const running = previous?.deployments[name];
        const loaded = await loadService(spare, {
          name,
          bundle,
          settings,
          running,
          preview: choices?.preview === true,
        });
        described[name] = loaded.description;
        warnings.push(...loaded.warnings);
      }),
    );
    const plan = await planned();
    if (previous) warnings.push(...checkLosses(previous, plan, choices), ...stateWarnings(previous, plan));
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

/** Throws if an operator's state would be dropped unasked. Gives warnings where that is no reason to stop. */
function checkLosses(previous: Plan, plan: Plan, choices: Choices = {}): Problem[] {
  const { resetState = [], rollBack = [], preview, atStart } = choices;
  const losses = operatorLosses(previous, plan, [...resetState, ...rollBack]);
  const problems = (hint: string): Problem[] => losses.map((message) => ({ message, hint }));
  // Whoever edits a service between two runs over files is trying things out, and has no running workflow to reset.
  if (atStart && isFiniteWorkflow(plan.spec)) {
    return problems('To read the files again from their start, use a new --data-dir.');
  }
  if (preview) return problems('The change is refused without --reset-state, which empties all state of the service.');
  if (losses.length === 0) return [];
  const way = atStart ? 'deploy it to the running workflow with' : 'pass';
  const hint = `Keep the service's operators and key, or ${way} --reset-state to empty all of its state. Pass --since alone to build a new one from history.`;
  throw new ContraflowError('CHANGE_REFUSED', problems(hint));
}

/**
 * The plan that follows one from before RxJS's operators kept state, with the same code described again. Only a
 * service that turns out to remember is swapped. One that does not load stays as it is, with a warning.
 */
export async function proposeDescriptions(
  { bundleStore }: Checker,
  previous: Plan,
): Promise<{ plan?: Plan; warnings: Problem[] }> {
  const outdated = Object.entries(previous.deployments).filter(([, { operators }]) => !operators);
  const warnings: Problem[] = [];
  if (outdated.length === 0 || sealedIn(previous.spec).length > 0) return { warnings };
  const described: Record<string, ServiceDescription> = {};
  await onSpareWorker(undefined, async (spare) => {
    for (const [name, running] of outdated) {
      try {
        const [bundle, settings] = [await bundleStore.get(running.bundle), previous.spec.services[name]];
        described[name] = (await loadService(spare, { name, bundle, settings, running, preview: false })).description;
      } catch (error) {
        const message = `the stored version of "${name}" does not load in this release: ${messageOf(error)}`;
        warnings.push({ message, hint: 'Mend it, and deploy it again.' });
      }
    }
  });
  const redescribed = Object.keys(described);
  if (redescribed.length === 0) return { warnings };
  const plan = nextPlan(previous, blueprintOf(previous), described, { redescribed, now: Date.now() });
  return { plan, warnings: [...warnings, ...unusedReplicas(previous, plan)] };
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
