import { stat } from 'node:fs/promises';
import { ContraflowError, messageOf, type Problem } from './errors.js';
import { checkKafka } from './kafka/check.js';
import { BundleShelf } from './runtime/changes/bundle-shelf.js';
import { compileBlueprint, propose } from './runtime/changes/planner.js';
import { tryScheduler } from './runtime/changes/scheduler-code.js';
import { loadWorkflow } from './runtime/load-workflow.js';
import { placedBy } from './runtime/setting-problem.js';
import { checkScheduler } from './scaler/live/check-scheduler.js';
import type { ParsedWorkflow } from './workflow/parse.js';
import type { WorkflowSpec } from './workflow/spec.js';

export interface CheckedWorkflow {
  spec: WorkflowSpec;
  services: { name: string; version: string; keyed: boolean }[];
  warnings: Problem[];
}

/** All that a start would check, with no data directory and no connection. */
export async function checkWorkflow(file: string): Promise<CheckedWorkflow> {
  const parsed = await loadWorkflow(file);
  const { spec, warnings, placeOf } = parsed;
  checkKafka(spec, placeOf);
  await checkColumns(parsed);
  const shelf = new BundleShelf();
  const blueprint = await compileBlueprint(spec, shelf);
  await tryScheduler(checkScheduler, undefined, blueprint.spec).catch(placedBy(placeOf));
  const proposal = await propose(undefined, blueprint, shelf).catch(placedBy(placeOf));
  const services = Object.entries(proposal.plan.deployments).map(([name, { version, keyed }]) => ({
    name,
    version,
    keyed,
  }));
  return { spec, services, warnings: [...warnings, ...proposal.warnings] };
}

async function checkColumns({ spec, placeOf }: ParsedWorkflow): Promise<void> {
  const problems: Problem[] = [];
  for (const [name, source] of Object.entries(spec.sources)) {
    // Reading a pipe would use up its rows.
    if (source.type !== 'file' || source.format !== 'csv' || !(await stat(source.path)).isFile()) continue;
    const { layoutOfFile, missingColumns } = await import('./formats/csv-columns.js');
    const layout = await layoutOfFile(source.path, source).catch((error: unknown) => {
      problems.push({ message: `${source.path}: ${messageOf(error)}`, place: placeOf(['sources', name, 'path']) });
    });
    for (const { path, message } of layout ? missingColumns(source, layout) : []) {
      problems.push({ message, place: placeOf(['sources', name, ...path]) });
    }
  }
  if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
}
