/** Which filters a source subscribes to. A broker may send a message once for each filter that matches it. */
import { sharePrefixOf, toMqttFilter } from './topic-pattern.js';

const levelsOf = (filter: string): string[] => filter.slice(sharePrefixOf(filter).length).split('/');
const isWildcard = (level: string): boolean => level === '+' || level === '#';

/** Whether some topic matches both. */
export function filtersOverlap(a: string, b: string): boolean {
  const [left, right] = [levelsOf(a), levelsOf(b)];
  // A filter that starts with a wildcard does not match the broker's own `$` topics.
  if (isWildcard(left[0]) !== isWildcard(right[0]) && (left[0][0] === '$' || right[0][0] === '$')) return false;
  for (let at = 0; at < Math.max(left.length, right.length); at++) {
    if (left[at] === '#' || right[at] === '#') return true;
    if (at >= left.length || at >= right.length) return false;
    if (left[at] !== right[at] && left[at] !== '+' && right[at] !== '+') return false;
  }
  return true;
}

/** The narrowest filter that matches all that two overlapping ones do. */
function covering(a: string, b: string): string {
  const [left, right] = [levelsOf(a), levelsOf(b)];
  const levels: string[] = [];
  for (let at = 0; at < Math.max(left.length, right.length) && levels.at(-1) !== '#'; at++) {
    if (left[at] === '#' || right[at] === '#') levels.push('#');
    else levels.push(left[at] === right[at] ? left[at] : '+');
  }
  return sharePrefixOf(a) + levels.join('/');
}

/** Filters that bring each of the patterns' topics once. Where patterns overlap in part, they bring others too. */
export function disjointFilters(patterns: string[]): string[] {
  const filters: string[] = [];
  for (const pattern of patterns) {
    let filter = toMqttFilter(pattern);
    for (;;) {
      const at = filters.findIndex((it) => sharePrefixOf(it) === sharePrefixOf(filter) && filtersOverlap(it, filter));
      if (at < 0) break;
      filter = covering(filter, filters.splice(at, 1)[0]);
    }
    filters.push(filter);
  }
  return filters;
}

/** No one filter can stand for two that are shared with different groups. */
export function sharedOverlapProblem(patterns: string[]): string | undefined {
  const filters = disjointFilters(patterns);
  for (const [at, filter] of filters.entries()) {
    const other = filters.slice(at + 1).find((it) => filtersOverlap(it, filter));
    if (other) return `"${filter}" and "${other}" overlap, so a message could come twice: share both in the same way`;
  }
  return undefined;
}
