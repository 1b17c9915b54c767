import type { Place } from '../../base/errors.js';
import type { Bundle } from './bundle.js';
import { isDependency, tracerOf } from './source-map.js';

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
