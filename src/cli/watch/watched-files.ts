/** Finds the files that make up a workflow, also while they are broken or missing. */
import { accessSync, constants, readFileSync, statSync } from 'node:fs';
import { dirname, resolve, sep } from 'node:path';
import type { Bundle } from '../../runtime/modules/bundle.js';
import type { Reference } from '../../workflow/outline.js';
import { parseWorkflow } from '../../workflow/parse.js';

const RELATIVE_IMPORT = /\b(?:from|import|require)\s*\(?\s*['"](\.\.?(?:\/[^'"\n]*)?)['"]/g;
const ENDINGS = ['.ts', '.tsx', '.js', '.jsx', '.json', '/index.ts', '/index.js'];

export function watchedFiles(workflow: string): Set<string> {
  const files = new Set([workflow]);
  for (const { kind, target } of referencesOf(workflow)) {
    if (kind === 'module') addModule(target, files);
    else if (kind === 'data' || kind === 'proto') files.add(target);
  }
  return files;
}

/** Adds what only the compiler can find, such as an import through a path alias. */
export function bundledFiles(bundles: Pick<Bundle, 'map'>[]): string[] {
  const sources = bundles.flatMap(({ map }) => (JSON.parse(map) as { sources: string[] }).sources);
  return sources.filter((source) => !source.includes(`${sep}node_modules${sep}`));
}

function referencesOf(file: string): Reference[] {
  const references: Reference[] = [];
  const checkReference = (reference: Reference): undefined => void references.push(reference);
  try {
    parseWorkflow(readFileSync(file), { file, env: process.env, checkReference });
  } catch {
    // Applying it reports the fault.
  }
  return references;
}

/** A source map is not enough: a module that does not compile has none, and one that only re-exports is not in it. */
function addModule(file: string, files: Set<string>): void {
  if (files.has(file)) return;
  files.add(file);
  if (!isFile(file)) return;
  for (const [, written] of readFileSync(file, 'utf8').matchAll(RELATIVE_IMPORT)) {
    const path = resolve(dirname(file), written);
    const choices = [path, path.replace(/\.([cm]?)js$/, '.$1ts'), ...ENDINGS.map((ending) => path + ending)];
    const found = choices.find(isFile);
    for (const choice of found ? [found] : choices) addModule(choice, files);
  }
}

function isFile(path: string): boolean {
  try {
    accessSync(path, constants.R_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
