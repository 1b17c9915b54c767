import { TraceMap, traceSegment } from '@jridgewell/trace-mapping';
import type { Place } from '../../base/errors.js';

/** From a line and column of a bundle's code to its source. All four count from 1. */
export type Tracer = (line: number, column: number) => Place | undefined;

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
