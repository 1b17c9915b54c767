import type { Problem } from '../errors.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { BundleShelf } from './changes/bundle-shelf.js';
import { compileBlueprint, propose } from './changes/planner.js';
import { loadWorkflow } from './load-workflow.js';

export interface CheckedWorkflow {
  spec: WorkflowSpec;
  services: { name: string; version: string; keyed: boolean }[];
  warnings: Problem[];
}

/** All that a start would check, with no data directory and no connection. */
export async function checkWorkflow(file: string): Promise<CheckedWorkflow> {
  const { spec, warnings } = await loadWorkflow(file);
  const shelf = new BundleShelf();
  const proposal = await propose(undefined, await compileBlueprint(spec, shelf), shelf);
  const services = Object.entries(proposal.plan.deployments).map(([name, { version, keyed }]) => ({
    name,
    version,
    keyed,
  }));
  return { spec, services, warnings: [...warnings, ...proposal.warnings] };
}
