import { basename } from 'node:path';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { ParamError } from '../../operators/params.js';
import type { Params } from '../../operators/service.js';
import type { ServiceDescription } from '../../workflow/plan.js';
import { type LoadedModule, Program } from '../engine/program.js';
import { Runner } from '../engine/runner.js';
import type { SettingProblem } from '../load/load-workflow.js';
import { builtInFile } from './built-ins.js';
import type { Bundle } from './bundle.js';
import { locateError } from './locate.js';
import { loadModule } from './module-cache.js';

export function describeRunner({ program, concurrency, states }: Runner): ServiceDescription {
  const { version, keyed, definition } = program;
  const [migrates, reverts] = [definition.migrate, definition.revert].map((byState) => Object.keys(byState ?? {}));
  return { version, keyed, concurrency, states, migrates, reverts };
}

/** Loads a service and builds its pipeline once, to learn what the plan must know of it. */
export function inspectService(
  name: string,
  bundle: Bundle,
  params: Params,
  load = (): LoadedModule => loadModule(bundle),
): ServiceDescription {
  try {
    return describeRunner(new Runner(new Program(name, load(), params), () => {}));
  } catch (error) {
    if (error instanceof ContraflowError) throw error;
    throw new ContraflowError('MODULE_INVALID', problemsOf(error, name, bundle));
  }
}

/** A built-in can fail to load only for its params, and a line of its source would not help. */
function problemsOf(error: unknown, service: string, bundle: Bundle): SettingProblem[] {
  const isBuiltIn = bundle.file === builtInFile(basename(bundle.file, '.ts'));
  const inModule = isBuiltIn ? {} : { place: locateError(error, bundle) ?? { file: bundle.file } };
  const problem = (cause: string): Problem => ({ message: `the service "${service}": ${cause}`, ...inModule });
  const params = ['services', service, 'params'];
  if (error instanceof ParamError) {
    return error.faults.map(({ name, message }) => ({ ...problem(message), setting: [...params, name] }));
  }
  return [{ ...problem(messageOf(error)), ...(isBuiltIn && { setting: params }) }];
}
