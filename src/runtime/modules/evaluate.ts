/** Runs a bundle's top level, and checks that what it exports is a service. */
import { createRequire, isBuiltin } from 'node:module';
import { compileFunction } from 'node:vm';
import { ContraflowError, messageOf, type Place, type Problem } from '../../base/errors.js';
import { type Duration, toMilliseconds } from '../../base/quantities.js';
import type { ServiceDefinition } from '../../operators/service.js';
import { isRecord } from '../../workflow/field-reader.js';
import { suggestOrList } from '../../workflow/suggest.js';
import type { Bundle } from './bundle.js';
import { locateError, scriptName, tracerOf } from './locate.js';
import type { Seal } from './seal.js';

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

const isFunction = (value: unknown): boolean => typeof value === 'function';
const isBroadcast = (value: unknown): boolean =>
  isRecord(value) && [value.seed, value.reduce, value.when ?? value.seed].every(isFunction);

function isDuration(value: unknown): boolean {
  try {
    return toMilliseconds(value as Duration) > 0;
  } catch {
    return false;
  }
}

/** Every key of a service. The type makes a key added to `ServiceDefinition` fail to compile until it is here. */
const KEYS: Record<keyof ServiceDefinition, { expected: string; accepts(value: unknown): boolean }> = {
  version: {
    expected: 'text or a number',
    accepts: (value) => (typeof value === 'string' && value !== '') || Number.isFinite(value),
  },
  key: { expected: 'a function such as (fix) => fix.vehicle', accepts: isFunction },
  params: { expected: 'a function such as (given) => ({ limit: 50, ...given })', accepts: isFunction },
  pipeline: {
    expected: 'a function such as (records$) => records$.pipe(...), and not an async one',
    accepts: (value) => isFunction(value) && Object.prototype.toString.call(value) !== '[object AsyncFunction]',
  },
  migrate: {
    expected: 'a function for each state name, such as { total: (old) => old }',
    accepts: (value) => isRecord(value) && Object.values(value).every(isFunction),
  },
  revert: {
    expected: 'a function for each state name, such as { total: (value) => value }',
    accepts: (value) => isRecord(value) && Object.values(value).every(isFunction),
  },
  trial: { expected: 'true or false', accepts: (value) => typeof value === 'boolean' },
  broadcast: {
    expected: 'a seed and a reduce function for each state name, such as { limits: { seed, reduce } }',
    accepts: (value) => isRecord(value) && Object.values(value).every(isBroadcast),
  },
  ttl: { expected: "a duration such as '24h'", accepts: isDuration },
  untracked: { expected: 'true or false', accepts: (value) => typeof value === 'boolean' },
};

const EXPORT_HINT = 'Write: export default defineService({ pipeline: (records$) => records$.pipe(...) })';

/** What keeps a module's default export from being a service, with the key at fault if there is one. */
function definitionProblems(exported: unknown): (Problem & { key?: string })[] {
  if (!isRecord(exported)) {
    const found = exported === null ? 'null' : Array.isArray(exported) ? 'an array' : `a ${typeof exported}`;
    return [{ message: `the default export is ${found}, not a service`, hint: EXPORT_HINT }];
  }
  const names = Object.keys(KEYS);
  const unknown = Object.keys(exported)
    .filter((key) => !names.includes(key))
    .map((key) => ({ key, message: `a service has no key "${key}"`, hint: suggestOrList(key, names) }));
  const wrong = Object.entries(KEYS)
    .filter(([key, { accepts }]) => exported[key] !== undefined && !accepts(exported[key]))
    .map(([key, { expected }]) => ({ key, message: `the service's "${key}" must be ${expected}` }));
  const missing =
    exported.pipeline === undefined ? [{ message: 'the service has no pipeline', hint: EXPORT_HINT }] : [];
  const keyless = exported.broadcast !== undefined && exported.key === undefined;
  const unmet = keyless ? [{ key: 'broadcast', message: 'a service with "broadcast" needs a "key"' }] : [];
  return [...unknown, ...wrong, ...missing, ...unmet];
}
