/** Says why a file that a workflow names cannot be read, and which name may have been meant. */
import { accessSync, constants, readdirSync, statSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { messageOf, type Problem } from '../../base/errors.js';
import { didYouMean } from '../../workflow/suggest.js';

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
  const name = basename(file);
  const folder = dirname(file);
  try {
    const names = readdirSync(folder);
    const stem = (text: string): string => text.replace(/(?<=.)\..*$/, '');
    const sameStem = names.find((other) => other !== name && stem(other) === stem(name));
    return didYouMean(sameStem ?? name, names);
  } catch {
    if (folder === file) return undefined;
    return [`There is no folder ${folder}.`, near(folder)?.match(/Did you mean.*/)?.[0]].join(' ').trim();
  }
}
