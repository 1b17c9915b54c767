import { ContraflowError, type Problem } from '../../errors.js';
import type { Blueprint, Plan, ServiceDescription } from '../../workflow/plan.js';
import { asStored } from '../../workflow/plan-merge.js';
import { changedServices, nextPlan, type PlanChoices } from '../../workflow/plan-next.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { compileService } from '../modules/compile.js';
import type { BundleShelf } from './bundle-shelf.js';
import { onSpareWorker } from './spare-worker.js';

export interface Proposal {
  plan: Plan;
  warnings: Problem[];
}

/** Compiles every service of a workflow, and reports all that do not compile at once. */
export async function compileBlueprint(spec: WorkflowSpec, shelf: BundleShelf): Promise<Blueprint> {
  const compiled = await allOrProblems(
    Object.entries(spec.services).map(async ([name, { module, use }]) => {
      const bundle = await compileService(use === undefined ? { file: module as string } : { use });
      return [name, shelf.add(bundle)];
    }),
  );
  return asStored({ spec, bundles: Object.fromEntries(compiled) });
}

/** Loads what is new in the blueprint, away from the running graph, and makes the plan that would follow. */
export async function propose(
  previous: Plan | undefined,
  wanted: Blueprint,
  shelf: BundleShelf,
  choices?: PlanChoices,
): Promise<Proposal> {
  const blueprint = asStored(wanted);
  const changed = changedServices(previous, blueprint);
  const described: Record<string, ServiceDescription> = {};
  const warnings: Problem[] = [];
  if (changed.length > 0) {
    await onSpareWorker((spare) =>
      allOrProblems(
        changed.map(async (name) => {
          const bundle = await shelf.get(blueprint.bundles[name]);
          const { params } = blueprint.spec.services[name];
          warnings.push(...bundle.warnings);
          described[name] = await spare.run(bundle, `loading the service "${name}"`, (thread) =>
            thread.call('inspect', [name, bundle, params]),
          );
        }),
      ),
    );
  }
  return { plan: nextPlan(previous, blueprint, described, choices), warnings };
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
