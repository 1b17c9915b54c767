/** Finds the file that a workflow names, be it a built-in service or a path, or says which name may have been meant. */
import { accessSync, constants, existsSync, readdirSync, statSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { messageOf, type Problem } from '../../base/errors.js';
import { packageFile } from '../../base/machine.js';
import { ALERT } from '../../workflow/spec.js';
import { didYouMean, suggestOrList } from '../../workflow/suggest.js';

/** The names that `use` takes: `alert`, and one for each file at the top of src/services, whose shared code is in folders. */
export function builtInServices(): string[] {
  const folder = packageFile('src/services');
  const files = existsSync(folder) ? readdirSync(folder) : [];
  return [ALERT, ...files.flatMap((file) => /^([\w-]+)\.ts$/.exec(file)?.[1] ?? [])].sort();
}

export function builtInFile(name: string): string {
  return packageFile('src/services', `${name}.ts`);
}

export function unknownBuiltIn(name: string): Problem | undefined {
  const names = builtInServices();
  if (names.includes(name)) return undefined;
  const hint = /[./\\]/.test(name) ? undefined : suggestOrList(name, names);
  return { message: `no built-in service is named "${name}"`, hint: hint ?? 'For a file of your own, write "module".' };
}

/** Why the file cannot be read, if it cannot. `what` is its role, such as "the module". */
export function unreadableFile(file: string, what: string): Problem | undefined {
  try {
    if (statSync(file).isDirectory()) return { message: `${what} ${file} is a folder`, hint: 'Name a file in it.' };
    accessSync(file, constants.R_OK);
    return undefined;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ENOENT' || code === 'ENOTDIR') return { message: `${what} ${file} does not exist`, hint: near(file) };
    return { message: `${what} ${file} cannot be read: ${messageOf(error)}` };
  }
}

function near(file: string): string | undefined {
  const folder = dirname(file);
  if (folder === file) return undefined;
  const missing = namesIn(folder) ? undefined : `There is no folder ${folder}.`;
  return [missing, similarName(file)].join(' ').trim() || undefined;
}

/** Suggests a name for the first part of the path that does not exist. */
function similarName(file: string): string | undefined {
  const [folder, name] = [dirname(file), basename(file)];
  const names = namesIn(folder);
  if (!names) return folder === file ? undefined : similarName(folder);
  const stem = (text: string): string => text.replace(/(?<=.)\..*$/, '');
  const sameStem = names.find((other) => other !== name && stem(other) === stem(name));
  return didYouMean(sameStem ?? name, names);
}

function namesIn(folder: string): string[] | undefined {
  try {
    return readdirSync(folder);
  } catch {
    return undefined;
  }
}

export function isBuiltIn(file: string): boolean {
  return file === builtInFile(basename(file, '.ts'));
}
