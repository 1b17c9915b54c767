/** Compiles code and reads data where the command runs, because the runtime's machine may have neither. */

import { statSync } from 'node:fs';
import type { Command } from 'commander';
import type { Problem } from '../base/errors.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import type { CodeOptions, ServiceCode } from '../runtime/public/changes.js';
import { isSqlFile, type WorkflowSpec } from '../workflow/spec.js';
import { jsonObject, usageError } from './options.js';

export interface CodeFlags extends CodeOptions {
  use?: string;
  functions?: string;
}

export function withCodeOptions(command: Command, paramsHelp: string): Command {
  return command
    .argument('[file]', 'its module, a .sql file, or the name of a built-in service')
    .option('--use <name>', 'a built-in service, in place of a file')
    .option('--functions <file>', 'a module whose exported functions a query can call')
    .option('--params <json>', paramsHelp, jsonObject);
}

/** With no code, the running code is meant. */
export async function optionalCodeAndParams(
  file: string | undefined,
  flags: CodeFlags,
): Promise<Pick<CodeOptions, 'params'>> {
  const { use, functions, params } = flags;
  if ((file ?? use ?? functions) !== undefined) return codeAndParams(file, flags);
  return { params: params && (await withFilesRead(params)) };
}

export async function codeAndParams(
  file: string | undefined,
  { use, params, functions }: CodeFlags,
): Promise<ServiceCode & Pick<CodeOptions, 'params'>> {
  return { ...(await codeOf(file, use, functions)), params: params && (await withFilesRead(params)) };
}

async function codeOf(file: string | undefined, use: string | undefined, functions?: string): Promise<ServiceCode> {
  if (functions !== undefined && !isSqlFile(file)) throw usageError('--functions goes with a .sql file');
  if (file === undefined && use !== undefined) return { use };
  if (file === undefined || use !== undefined) {
    throw usageError("Give either a module's file, or --use NAME for a built-in service");
  }
  if (/^[\w-]+$/.test(file) && !statSync(file, { throwIfNoEntry: false })?.isFile()) return { use: file };
  const { compileService } = await import('../runtime/modules/compile.js');
  return { bundle: await compileService({ module: file, functions }) };
}

/** Reads each `$file` as a workflow's own are read, by way of a workflow that holds only these params. */
async function withFilesRead(params: Record<string, unknown>): Promise<Record<string, unknown>> {
  const { inlineFiles } = await import('../runtime/load/load-workflow.js');
  const services: WorkflowSpec['services'] = { service: { from: [], params } };
  await inlineFiles({ spec: { services } as WorkflowSpec, warnings: [], placeOf: () => ({ file: '--params' }) });
  return services.service.params;
}

export interface CompiledWorkflow {
  spec: WorkflowSpec;
  /** By service. Built-in services have none: the runtime uses its own. */
  bundles: Record<string, Bundle>;
  warnings: Problem[];
}

export async function compileWorkflow(file: string): Promise<CompiledWorkflow> {
  const [{ loadWorkflow }, { compileService, withSchedulerBundle }] = await Promise.all([
    import('../runtime/load/load-workflow.js'),
    import('../runtime/modules/compile.js'),
    import('../app/connectors.js'),
  ]);
  const { spec, warnings } = await loadWorkflow(file);
  const compiling = Object.entries(spec.services).flatMap(([name, service]) =>
    (service.module ?? service.functions) === undefined
      ? []
      : [compileService(service).then((bundle) => [name, bundle] as const)],
  );
  const bundles = Object.fromEntries(await Promise.all(compiling));
  return { spec: await withSchedulerBundle(spec), bundles, warnings };
}
