import { createRequire, isBuiltin } from 'node:module';
import { compileFunction } from 'node:vm';
import { ContraflowError, messageOf, type Place } from '../../base/errors.js';
import type { ServiceDefinition } from '../../operators/service.js';
import type { Bundle } from './bundle.js';
import { definitionProblems, EXPORT_HINT } from './definition.js';
import { locateError, scriptName } from './locate.js';
import type { Seal } from './seal.js';
import { tracerOf } from './source-map.js';

/**
 * Runs a bundle's top level and gives its service. `provided` maps `contraflow`, `rxjs` and `rxjs/operators` to the
 * runtime's copies. Nothing here holds on to the code, so a version is freed with its last replica.
 */
export function evaluateBundle(bundle: Bundle, provided: Record<string, unknown>, seal?: Seal): ServiceDefinition {
  const exports = runBundle(bundle, provided, seal);
  // A CommonJS module may assign the service to `module.exports` itself.
  const exported = exports?.default ?? (exports?.__esModule || !exports?.pipeline ? undefined : exports);
  if (exported === undefined) {
    const problem = { message: 'the module has no default export', hint: EXPORT_HINT };
    throw new ContraflowError('MODULE_INVALID', { ...problem, place: { file: bundle.file, line: 1 } });
  }
  const problems = definitionProblems(exported);
  if (problems.length === 0) return exported as ServiceDefinition;
  throw new ContraflowError(
    'MODULE_INVALID',
    problems.map(({ key, ...problem }) => ({ ...problem, place: placeOfKey(bundle, key) })),
  );
}

export function runBundle(
  bundle: Bundle,
  provided: Record<string, unknown>,
  seal?: Seal,
  requirePackage?: (name: string) => unknown,
): Record<string, unknown> | undefined {
  const module = { exports: {} };
  const require = (name: string): unknown => {
    if (Object.hasOwn(provided, name)) return provided[name];
    if (isBuiltin(name)) return seal ? seal.builtIn(name) : createRequire(bundle.file)(name);
    if (requirePackage) return requirePackage(name);
    throw new Error(`"${name}" was not bundled with the service; import it by a name that is written out`);
  };
  try {
    const body = compileFunction(bundle.code, ['exports', 'require', 'module'], { filename: scriptName(bundle) });
    body.call(module.exports, module.exports, require, module);
    return module.exports;
  } catch (cause) {
    const place = locateError(cause, bundle) ?? { file: bundle.file };
    const message = `the module threw while loading: ${messageOf(cause)}`;
    throw new ContraflowError('MODULE_INVALID', { message, place }, { cause });
  }
}

/** A value carries no position, so this looks for the default export in the code, and for the key from there on. */
function placeOfKey(bundle: Bundle, key: string | undefined): Place {
  const lines = bundle.code.split('\n');
  const start = lines.findLastIndex((line) => /^(var \w+_default\d* = |module\.exports = (?!__toCommonJS))/.test(line));
  const written = new RegExp(`(?<![\\w.$])${key?.replace(/\W/g, '\\$&')}"?[:(,]`);
  const found = key === undefined ? -1 : lines.findIndex((line, index) => index >= start && written.test(line));
  const line = found < 0 ? start : found;
  const place =
    line < 0 ? undefined : tracerOf(bundle.map)(line + 1, lines[line].search(found < 0 ? /\S/ : written) + 1);
  return place ?? { file: bundle.file, line: 1 };
}
