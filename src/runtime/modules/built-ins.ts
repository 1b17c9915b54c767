import { existsSync, readdirSync } from 'node:fs';
import type { Problem } from '../../base/errors.js';
import { packageFile } from '../../base/machine.js';
import { suggestOrList } from '../../workflow/suggest.js';

/** The names that `use` takes: one for each file at the top of src/services. Shared code lives in folders below it. */
export function builtInServices(): string[] {
  const folder = packageFile('src/services');
  const files = existsSync(folder) ? readdirSync(folder) : [];
  return files.flatMap((file) => /^([\w-]+)\.ts$/.exec(file)?.[1] ?? []).sort();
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
