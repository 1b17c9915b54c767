/** The files that a source's `path` names. A name that exists is taken literally, whatever characters it holds. */
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, dirname, relative, sep } from 'node:path';
import type * as Tinyglobby from 'tinyglobby';
import type { Problem } from '../../base/errors.js';

export interface MatchingFiles {
  folder: string;
  /** From the folder, in alphabetical order. */
  names: string[];
  isGlob: boolean;
}

export function matchingFiles(path: string): MatchingFiles {
  // The folders that exist are no part of the pattern, so that "Copy (2)/*.csv" works.
  let folder = path;
  while (!existsSync(folder) && dirname(folder) !== folder) folder = dirname(folder);
  const pattern = relative(folder, path).split(sep).join('/');
  if (!/[*?[{]/.test(pattern)) return { folder: dirname(path), names: [basename(path)], isGlob: false };
  const { globSync } = createRequire(import.meta.url)('tinyglobby') as typeof Tinyglobby;
  return { folder, names: globSync(anyCase(pattern), { cwd: folder, expandDirectories: false }).sort(), isGlob: true };
}

/** Devices with FAT cards write their extensions in capitals. */
function anyCase(pattern: string): string {
  return pattern.replace(/(?:\.(?:\w+|\{[\w,.]+\}))+\*?$/, (extension) =>
    extension.replace(/[a-z]/gi, (letter) => `[${letter.toLowerCase()}${letter.toUpperCase()}]`),
  );
}

export function noMatch(path: string): Problem {
  return {
    message: `no file matches ${path}`,
    hint: 'A * stays within one folder, ** crosses folders, and case counts except in the extension.',
  };
}
