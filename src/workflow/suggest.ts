/** Looks up names that a user typed, and suggests what a wrong one may have meant. */

import { distance } from 'fastest-levenshtein';
import { ContraflowError } from '../base/errors.js';

/** A sentence naming the candidate that `word` is probably a slip for, if one is near enough. */
export function didYouMean(word: string, candidates: Iterable<string>): string | undefined {
  const typed = foldName(word);
  let best: string | undefined;
  let least = Math.max(1, Math.floor(typed.length / 3)) + 1;
  for (const candidate of candidates) {
    const slips = slipsBetween(typed, foldName(candidate));
    if (slips < least) [best, least] = [candidate, slips];
  }
  return best === undefined ? undefined : `Did you mean "${best}"?`;
}

/** The near candidate if there is one, else all of them. */
export function suggestOrList(word: string, candidates: readonly string[]): string | undefined {
  return didYouMean(word, candidates) ?? (candidates.length > 0 ? `Choose from: ${candidates.join(', ')}.` : undefined);
}

const folded = new Map<string, string>();
const MOST_NAMES_REMEMBERED = 1000;
const LONGEST_NAME_REMEMBERED = 200;

/** What is left of a name when letter case, spaces, hyphens and underscores do not count. */
export function foldName(name: string): string {
  let result = folded.get(name);
  if (result === undefined) {
    if (folded.size >= MOST_NAMES_REMEMBERED) folded.clear();
    result = name
      .normalize('NFKC')
      .toLowerCase()
      .replace(/[\s_-]/g, '');
    if (name.length <= LONGEST_NAME_REMEMBERED) folded.set(name, result);
  }
  return result;
}

function slipsBetween(a: string, b: string): number {
  const edits = distance(a, b);
  // Two letters typed in the wrong order are one slip, though they take two edits.
  return edits === 2 && [...a].sort().join('') === [...b].sort().join('') ? 1 : edits;
}

/** Looks up a name that a user typed. */
export function named<T>(kind: string, name: string, among: Record<string, T>): T {
  if (Object.hasOwn(among, name)) return among[name];
  const hint = suggestOrList(name, Object.keys(among));
  throw new ContraflowError('NOT_FOUND', { message: `there is no ${kind} named "${name}"`, hint });
}
