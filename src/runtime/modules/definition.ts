import type { Problem } from '../../base/errors.js';
import type { ServiceDefinition } from '../../operators/service.js';
import { isRecord } from '../../workflow/field-reader.js';
import { suggestOrList } from '../../workflow/suggest.js';

const isFunction = (value: unknown): boolean => typeof value === 'function';
const isBroadcast = (value: unknown): boolean =>
  isRecord(value) && [value.seed, value.reduce, value.when ?? value.seed].every(isFunction);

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
  untracked: { expected: 'true or false', accepts: (value) => typeof value === 'boolean' },
};

export const EXPORT_HINT = 'Write: export default defineService({ pipeline: (records$) => records$.pipe(...) })';

/** What keeps a module's default export from being a service, with the key at fault if there is one. */
export function definitionProblems(exported: unknown): (Problem & { key?: string })[] {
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
