/** Finds the line of a user's source that an error, or a piece of a bundle's code, came from. */
import { TraceMap, traceSegment } from '@jridgewell/trace-mapping';
import type { Place } from '../../base/errors.js';
import { type Bundle, bundleHash } from './bundle.js';
import { SCRIPT_PREFIX, stacksOf, type Tracer } from './stacks.js';

const known = new WeakMap<Bundle, { name: string; trace?: Tracer }>();

export { SCRIPT_PREFIX };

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

/** For a fault that has no stack: the first line of the service's own source that matches, or else its pipeline. */
export function placeInCode(bundle: Bundle, ...patterns: RegExp[]): Place {
  return findInCode(bundle, ...patterns, /\bpipeline\b/) ?? { file: bundle.file, line: 1 };
}

export function findInCode(bundle: Bundle, ...patterns: RegExp[]): Place | undefined {
  const lines = bundle.code.split('\n');
  const trace = tracerOf(bundle.map);
  for (const pattern of patterns) {
    for (const [index, line] of lines.entries()) {
      const column = line.search(pattern);
      const place = column < 0 ? undefined : trace(index + 1, column + 1);
      if (place && !isDependency(place.file, bundle.file)) return place;
    }
  }
  return undefined;
}

export function tracerOf(map: string): Tracer {
  const trace = new TraceMap(map);
  return (line, column) => {
    const segment = traceSegment(trace, line - 1, column - 1);
    if (!segment || segment.length === 1) return undefined;
    // `sources` holds paths; the library's own look-up would read them as URLs.
    return { file: trace.sources[segment[1]] ?? '', line: segment[2] + 1, column: segment[3] + 1 };
  };
}

/** Whether a file belongs to a package that the service at `entry` imports. The service may be in a package itself. */
export function isDependency(file: string, entry: string): boolean {
  const packageOf = (path: string): string | undefined => /^.*[/\\]node_modules[/\\][^/\\]+/.exec(path)?.[0];
  return packageOf(file) !== undefined && packageOf(file) !== packageOf(entry);
}
