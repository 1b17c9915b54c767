import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { formatProblem, messageOf } from '../../base/errors.js';
import type { WorkflowHandle } from '../../runtime/public/handles.js';
import type { Logger } from '../../telemetry/logger.js';
import { type CompiledWorkflow, compileWorkflow } from '../compile-workflow.js';
import { bundledFiles, watchedFiles } from './watched-files.js';

const POLL_MS = 200;

/** By path; each changes whenever its file does. */
type Stamps = Record<string, string>;

/**
 * Applies a workflow whenever one of its files is saved. It polls by path, because file events lose track of a file
 * that is saved by a rename or behind a link, and do not cross a container's mount.
 */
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
      const { applied, revision } = await workflow.apply({ spec, bundles });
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
