/** What `contraflow check` does. */

import type { Problem } from '../base/errors.js';
import { checkClusterKafka } from '../kafka/settings.js';
import { compileBlueprint, propose } from '../runtime/changes/planner.js';
import { loadWorkflow, placedBy } from '../runtime/load/load-workflow.js';
import { BundleStore } from '../runtime/modules/bundle.js';
import { checkScheduler } from '../scaler/open-scheduler.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { connectors, inspectConnectors } from './connectors.js';

export interface CheckedWorkflow {
  spec: WorkflowSpec;
  /** One that is `sole` remembers and has no key, so it is one subscription. */
  services: { name: string; version: string; keyed: boolean; sole?: boolean }[];
  warnings: Problem[];
}

/** All that a start would check, with no data directory and no connection. */
export async function checkWorkflow(file: string): Promise<CheckedWorkflow> {
  const { spec, warnings, placeOf } = await loadWorkflow(file);
  await checkConnections(spec).catch(placedBy(placeOf));
  const bundleStore = new BundleStore();
  const blueprint = await compileBlueprint(spec, bundleStore);
  const proposal = await propose({ bundleStore, checkScheduler }, undefined, blueprint).catch(placedBy(placeOf));
  const services = Object.entries(proposal.plan.deployments).map(([name, { version, keyed, sole }]) => ({
    name,
    version,
    keyed: keyed && !sole,
    ...(sole && { sole }),
  }));
  return { spec, services, warnings: [...warnings, ...proposal.warnings] };
}

async function checkConnections(spec: WorkflowSpec): Promise<void> {
  connectors.check?.(spec);
  checkClusterKafka(spec);
  await inspectConnectors(spec);
}
