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

const YEAR_FIRST = String.raw`(?:19|20)\d\d(?:[-_./](?:0\d|1[0-2])(?:[-_./][0-3]\d)?|(?:0\d|1[0-2])[0-3]\d(?:\d{4}|\d{6})?)`;
const DATE = String.raw`(?:${YEAR_FIRST}|\d\d?[-_.]\d\d?[-_.]20\d\d)(?:[T_ -][\d:._-]+Z?)?`;
const KIND = '(?:tracks?|trips?|logs?|gps|gpslog|data|export|positions|telemetry)';
/** The end of a path that says when or what was recorded, and not by which vehicle. */
const NO_VEHICLE = new RegExp(`(?:/(?:${DATE}|${KIND}(?:[-_ ]?${DATE})?))+$`, 'i');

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

/**
 * The vehicle that one of `names` stands for: the last part of it that can tell vehicles apart. The other names do not
 * count, so that a file which is added later renames no vehicle.
 */
export function vehicleOfFile(name: string, path: string): string {
  const stem = name.replace(/(?<=[^/])(\.[^./]*)?(\.gz)?$/i, '');
  // In "*/can.csv" every file has the same name. With ** the one file is only being looked for.
  const isShared = stem.includes('/') && !path.includes('**') && basename(path).startsWith(`${basename(stem)}.`);
  return basename(`/${isShared ? dirname(stem) : stem}`.replace(NO_VEHICLE, '') || stem);
}

export function noMatch(path: string): Problem {
  return {
    message: `no file matches ${path}`,
    hint: 'A * stays within one folder, ** crosses folders, and case counts except in the extension.',
  };
}
