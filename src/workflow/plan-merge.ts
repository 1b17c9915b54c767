import { isDeepStrictEqual } from 'node:util';
import { isRecord } from './field-reader.js';
import type { Blueprint } from './plan.js';
import type { ServiceSpec } from './spec.js';

/**
 * What runs after a restart: the live plan, with whatever was edited in the workflow file since it was last read.
 * So a deployed version outlives a restart, and so does an edit.
 */
export function mergeEdits(lastRead: Blueprint, file: Blueprint, live: Blueprint): Blueprint {
  const codeOf = ({ spec, bundles }: Blueprint): Record<string, Record<string, unknown>> =>
    Object.fromEntries(
      Object.entries(spec.services).map(([name, { module, use, ...settings }]) => [
        name,
        { ...settings, code: { module, use, bundle: bundles[name] } },
      ]),
    );
  const [base, edited, running] = [lastRead, file, live].map((blueprint) => ({
    ...blueprint.spec,
    services: codeOf(blueprint),
  }));
  const merged = merge(base, edited, running, []) as typeof base;

  const bundles: Record<string, string> = {};
  const services: Record<string, ServiceSpec> = {};
  for (const [name, { code, ...settings }] of Object.entries(merged.services)) {
    const { bundle, ...origin } = code as { bundle: string };
    bundles[name] = bundle;
    services[name] = { ...settings, ...origin } as ServiceSpec;
  }
  return asStored({ spec: { ...merged, services }, bundles });
}

/** As it would read back from disk, so that an absent key and an undefined one compare equal. */
export function asStored<T>(value: T): T {
  return JSON.parse(JSON.stringify(value)) as T;
}

/** Sections, their nodes and each node's settings are merged, and so are a service's params, by name. */
function isMerged([section, , setting, ...deeper]: string[]): boolean {
  // The scheduling settings depend on each other, and no command changes one alone.
  if (section === 'scheduling') return false;
  return setting === undefined || (section === 'services' && setting === 'params' && deeper.length === 0);
}

function merge(base: unknown, edited: unknown, running: unknown, path: string[]): unknown {
  if (isDeepStrictEqual(base, edited)) return running;
  if (!isMerged(path) || !isRecord(base) || !isRecord(edited) || !isRecord(running)) return edited;
  // Settings of different connector types do not mix.
  if (path.length === 2 && edited.type !== running.type) return edited;
  const keys = new Set([...Object.keys(edited), ...Object.keys(running)]);
  const entries = [...keys].map((key) => [key, merge(base[key], edited[key], running[key], [...path, key])]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}
