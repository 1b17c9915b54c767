import { ContraflowError, messageOf } from '../../errors.js';
import type { Params } from '../../operators/service.js';
import type { ServiceDescription } from '../../workflow/plan.js';
import { Program } from '../engine/program.js';
import { Runner } from '../engine/runner.js';
import type { Bundle } from '../modules/bundle.js';
import { locateError } from '../modules/locate.js';
import { loadModule } from './module-cache.js';

export function describeRunner({ program, concurrency, states }: Runner): ServiceDescription {
  const { version, keyed, definition } = program;
  return { version, keyed, concurrency, states, migrates: Object.keys(definition.migrate ?? {}) };
}

/** Loads a service and builds its pipeline once, to learn what the plan must know of it. */
export function inspectService(name: string, bundle: Bundle, params: Params): ServiceDescription {
  try {
    return describeRunner(new Runner(new Program(name, loadModule(bundle), params), () => {}));
  } catch (error) {
    if (error instanceof ContraflowError) throw error;
    const place = locateError(error, bundle) ?? { file: bundle.file };
    throw new ContraflowError('MODULE_INVALID', { message: `the service "${name}": ${messageOf(error)}`, place });
  }
}
