import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { ContraflowError, messageOf, type Problem } from '../base/errors.js';
import { checkKafka } from '../kafka/check.js';
import { compileBlueprint, propose } from '../runtime/changes/planner.js';
import { loadWorkflow, placedBy } from '../runtime/load/load-workflow.js';
import { matchingFiles } from '../runtime/load/matching-files.js';
import { BundleStore } from '../runtime/modules/bundle-store.js';
import { checkScheduler } from '../scaler/open-scheduler.js';
import type { ParsedWorkflow } from '../workflow/parse.js';
import type { WorkflowSpec } from '../workflow/spec.js';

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
  const bundleStore = new BundleStore();
  const blueprint = await compileBlueprint(spec, bundleStore);
  const proposal = await propose({ bundleStore, checkScheduler }, undefined, blueprint).catch(placedBy(placeOf));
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
    if (source.type !== 'file' || source.format !== 'csv') continue;
    const { layoutOfFile, missingColumns } = await import('../formats/csv/framer.js');
    const { folder, names, isGlob } = matchingFiles(source.path);
    const before = problems.length;
    for (const file of names.map((match) => join(folder, match))) {
      // Reading a pipe would use up its rows.
      if (!(await stat(file)).isFile()) continue;
      const layout = await layoutOfFile(file, source).catch((error: unknown) => {
        problems.push({ message: `${file}: ${messageOf(error)}`, place: placeOf(['sources', name, 'path']) });
      });
      for (const { path, message } of layout ? missingColumns(source, layout) : []) {
        problems.push({
          message: isGlob ? `${file}: ${message}` : message,
          place: placeOf(['sources', name, ...path]),
        });
      }
      // The files of a glob are usually alike, so the first says it all.
      if (problems.length > before) break;
    }
  }
  if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
}
