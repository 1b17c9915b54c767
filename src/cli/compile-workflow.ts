import type { Problem } from '../base/errors.js';
import { withSchedulerBundle } from '../runtime/changes/scheduler-code.js';
import { loadWorkflow } from '../runtime/load/load-workflow.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { compileService } from '../runtime/modules/compile.js';
import type { WorkflowSpec } from '../workflow/spec.js';

export interface CompiledWorkflow {
  spec: WorkflowSpec;
  /** By service. Built-in services have none: the runtime uses its own. */
  bundles: Record<string, Bundle>;
  warnings: Problem[];
}

export async function compileWorkflow(file: string): Promise<CompiledWorkflow> {
  const { spec, warnings } = await loadWorkflow(file);
  const compiling = Object.entries(spec.services).flatMap(([name, { module }]) =>
    module === undefined ? [] : [compileService({ file: module }).then((bundle) => [name, bundle] as const)],
  );
  const bundles = Object.fromEntries(await Promise.all(compiling));
  return { spec: await withSchedulerBundle(spec), bundles, warnings };
}
