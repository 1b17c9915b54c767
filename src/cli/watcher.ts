/** `run --watch`: finds the files that make up a workflow, and applies the edits whenever one of them is saved. */

import '../app/connectors.js';
import { accessSync, constants, readFileSync, statSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { dirname, resolve, sep } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { formatProblem, messageOf } from '../base/errors.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import type { WorkflowHandle } from '../runtime/public/handles.js';
import type { Logger } from '../telemetry/logger.js';
import type { Reference } from '../workflow/outline.js';
import { parseWorkflow } from '../workflow/parse.js';
import { type CompiledWorkflow, compileWorkflow } from './service-code.js';

const POLL_MS = 200;

/** By path; each changes whenever its file does. */
type Stamps = Record<string, string>;

/** It polls by path. File events lose a file that is saved by a rename or behind a link, and do not cross a mount. */
export class Watcher {
  private stamps: Stamps = {};
  private bundled: string[] = [];

  private constructor(private readonly file: string) {}

  static async open(file: string): Promise<Watcher> {
    const watcher = new Watcher(resolve(file));
    // The start reports what is wrong.
    await watcher.read().catch(() => {});
    return watcher;
  }

  /** Runs until the signal, and never rejects. */
  async follow(workflow: WorkflowHandle, parentLog: Logger, signal: AbortSignal): Promise<void> {
    const log = parentLog.child({ workflow: workflow.name });
    log.info({ files: Object.keys(this.stamps).length }, 'Watching for saves');
    let before = this.stamps;
    while (!signal.aborted) {
      const now = await stampsOf(Object.keys(this.stamps));
      const saved = Object.keys(now).filter((file) => now[file] !== this.stamps[file]);
      // Two looks must agree, so that a file still being written, or a save of several, is applied once and whole.
      if (saved.length > 0 && isDeepStrictEqual(now, before)) await this.apply(workflow, saved, log);
      before = now;
      await sleep(POLL_MS);
    }
  }

  private async apply(workflow: WorkflowHandle, saved: string[], log: Logger): Promise<void> {
    try {
      const { spec, bundles, warnings } = await this.read();
      for (const warning of warnings) log.warn({}, formatProblem(warning));
      const { applied, revision } = await workflow.apply({ spec, bundles }, { editsOnly: true });
      log.info({ saved, revision }, applied ? 'The save is live' : 'The save changes nothing');
    } catch (error) {
      log.error({ saved }, `The save is refused; the workflow runs on as it was:\n${messageOf(error)}`);
    }
  }

  /** Stamps come first, so that a save during the compile or the change is seen afterwards. */
  private async read(): Promise<CompiledWorkflow> {
    this.stamps = await stampsOf([...watchedFiles(this.file), ...this.bundled]);
    const compiled = await compileWorkflow(this.file);
    const scheduler = compiled.spec.scheduling?.bundle;
    this.bundled = bundledFiles([...Object.values(compiled.bundles), ...(scheduler ? [scheduler] : [])]);
    this.stamps = { ...(await stampsOf(this.bundled)), ...this.stamps };
    return compiled;
  }
}

async function stampsOf(files: string[]): Promise<Stamps> {
  const stampOf = (file: string): Promise<string> =>
    stat(file).then(
      ({ ino, size, mtimeMs, ctimeMs }) => [ino, size, mtimeMs, ctimeMs].join(),
      () => 'missing',
    );
  return Object.fromEntries(await Promise.all(files.map(async (file) => [file, await stampOf(file)])));
}

const RELATIVE_IMPORT = /\b(?:from|import|require)\s*\(?\s*['"](\.\.?(?:\/[^'"\n]*)?)['"]/g;
const ENDINGS = ['.ts', '.tsx', '.js', '.jsx', '.json', '/index.ts', '/index.js'];

/** Finds them also while they are broken or missing. */
function watchedFiles(workflow: string): Set<string> {
  const files = new Set([workflow]);
  for (const { kind, target } of referencesOf(workflow)) {
    if (kind === 'module') addModule(target, files);
    else if (kind === 'data' || kind === 'proto') files.add(target);
  }
  return files;
}

/** Adds what only the compiler can find, such as an import through a path alias. */
function bundledFiles(bundles: Pick<Bundle, 'map'>[]): string[] {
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
