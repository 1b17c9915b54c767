import type { Place } from '../../base/errors.js';
import { type Bundle, bundleHash } from './bundle.js';
import { isDependency, type Tracer, tracerOf } from './source-map.js';

const known = new WeakMap<Bundle, { name: string; trace?: Tracer }>();
const MAX_CAUSES = 5;

export const SCRIPT_PREFIX = 'contraflow-service-';

function entryOf(bundle: Bundle): { name: string; trace?: Tracer } {
  const entry = known.get(bundle) ?? { name: SCRIPT_PREFIX + bundleHash(bundle) };
  known.set(bundle, entry);
  return entry;
}

/** What stack frames call the bundle. It follows from the content, so two versions of one file differ. */
export function scriptName(bundle: Bundle): string {
  return entryOf(bundle).name;
}

/** The line of the service's source at which an error arose; inside a package, the line that called the package. */
export function locateError(error: unknown, bundle: Bundle): Place | undefined {
  const entry = entryOf(bundle);
  const frames = new RegExp(`${entry.name}:(\\d+):(\\d+)`, 'g');
  let inDependency: Place | undefined;
  for (const stack of stacksOf(error)) {
    for (const [, line, column] of stack.matchAll(frames)) {
      entry.trace ??= tracerOf(bundle.map);
      const place = entry.trace(Number(line), Number(column));
      if (place && !isDependency(place.file, bundle.file)) return place;
      inDependency ??= place;
    }
  }
  return inDependency;
}

function stacksOf(error: unknown, depth = 0): string[] {
  if (typeof error !== 'object' || error === null || depth > MAX_CAUSES) return [];
  const { stack, cause } = error as Error;
  return [...(typeof stack === 'string' ? [stack] : []), ...stacksOf(cause, depth + 1)];
}
