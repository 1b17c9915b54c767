/** Gives a test the service as the runtime would load it, so that RxJS's operators in it are the durable ones. */

import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { ContraflowError, type Problem } from '../base/errors.js';
import { packageFile } from '../base/machine.js';
import { originOf } from '../operators/origins.js';
import type { Params, ServiceDefinition } from '../operators/service.js';
import { type LoadedModule, Program } from '../runtime/engine/program.js';
import { Runner } from '../runtime/engine/runner.js';
import { ServiceTables } from '../runtime/engine/tables.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { loadModule, type ServiceSettings } from '../runtime/modules/module-cache.js';
import { isQuery } from '../workflow/spec.js';
import type { CompileRequest } from './compile-process.js';
import { needsRuntimeOperators, stockOperatorsIn } from './stock-operators.js';

/** A query's text, a .sql file, or the built-in `alert`. */
export type TestedQuery = ({ sql: string } | { module: string | URL } | { use: 'alert' }) & {
  functions?: string | URL;
};

/** A definition, a query, or the path or URL of a module or a .sql file. A path counts from the working directory. */
export type TestedService<In = unknown, Out = unknown, P = Params> =
  ServiceDefinition<In, Out, P> | TestedQuery | string | URL;

const DEFAULT_EXPORT = /^(export default\b|export \{[^}]*\bdefault\b|module\.exports =|exports\.default =)/m;

/** By the file of an imported service, which is itself loaded only once. Undefined: it runs as it was imported. */
const imported = new Map<string, Bundle | undefined>();

/** `caller` is the test's file, which is taken to hold a definition that did not pass `defineService`. */
export function moduleOf(service: TestedService, settings: ServiceSettings, caller: string | undefined): LoadedModule {
  if (typeof service === 'string' || service instanceof URL) return loadModule(compile({ module: service }, settings));
  if (!('pipeline' in service) && ('sql' in service || 'module' in service || 'use' in service))
    return loadModule(compile(service, settings));
  const asGiven = { definition: service, locate: (): undefined => undefined };
  const noted = originOf(service);
  const where = noted?.origin.file ?? caller;
  const file = where && pathOf(where);
  if (service.untracked || !file || !existsSync(file)) return asGiven;

  const source = readFileSync(file, 'utf8');
  if (noted?.origin.services === 1 && where !== caller && DEFAULT_EXPORT.test(source)) {
    if (!imported.has(file))
      imported.set(file, needsRuntimeOperators(file) ? compile({ module: file }, settings) : undefined);
    const bundle = imported.get(file);
    return bundle ? withEdits(loadModule(bundle), noted.definition, service) : asGiven;
  }
  const operators = stockOperatorsIn(source, String(service.pipeline));
  if (operators.length === 0 || hasDurableOperators(asGiven, settings)) return asGiven;
  throw new ContraflowError('MODULE_INVALID', {
    place: { file },
    message: `this service uses RxJS's own ${operators.join(', ')}, which would not be kept by key, saved or run on event time as in the runtime`,
    hint: "Make it the default export of a file of its own. Then import it from there, or pass that file's path to testService.",
  });
}

function pathOf(module: string | URL): string {
  return module instanceof URL || module.startsWith('file:') ? fileURLToPath(module) : resolve(module);
}

function compile(code: TestedQuery, { params, tables = [] }: ServiceSettings): Bundle {
  const [module, functions] = ['module' in code ? code.module : undefined, code.functions].map(
    (path) => path && pathOf(path),
  );
  const origin = { ...code, module, functions };
  // A module's params are not the compiler's concern, and need not be JSON.
  const request: CompileRequest = { origin, params: isQuery(origin) ? params : {}, tables };
  const printed = execFileSync(process.execPath, [packageFile('dist', 'compile-process.cjs')], {
    input: JSON.stringify(request),
    encoding: 'utf8',
    maxBuffer: Infinity,
  });
  const { bundle, problems } = JSON.parse(printed) as { bundle?: Bundle; problems: Problem[] };
  if (bundle) return bundle;
  throw new ContraflowError('MODULE_INVALID', problems);
}

/** A test may pass a copy of what it imported, such as `{ ...service, version: 2 }`. */
function withEdits(module: LoadedModule, original: object, copy: object): LoadedModule {
  const edits = Object.entries(copy).filter(([key, value]) => value !== original[key as keyof object]);
  return { ...module, definition: { ...module.definition, ...Object.fromEntries(edits) } };
}

function hasDurableOperators(module: LoadedModule, { params, tables }: ServiceSettings): boolean {
  try {
    const program = Object.assign(new Program('service', module, params), { tables: new ServiceTables(tables) });
    return new Runner(program, () => {}).operators.length > 0;
  } catch {
    return false;
  }
}
