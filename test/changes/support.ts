import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { counter } from '../support/services.js';

/** Runs a workflow in a folder of its own, with the means to edit its files, apply it and restart it. */
export async function project(text: string, files: Record<string, string> = {}, options = {}) {
  const folder = scratch({ 'workflow.yaml': text, 'count.ts': counter(1), ...files });
  const file = join(folder, 'workflow.yaml');
  const save = (name: string, content: string) => writeFileSync(join(folder, name), content);
  const run = {
    ...(await start(folder, options)),
    folder,
    file,
    save,
    code: (name: string) => ({ file: join(folder, name) }),
    apply(edited: string, options = {}) {
      save('workflow.yaml', edited);
      return run.workflow.apply({ file }, options);
    },
    async restart(whileStopped = () => {}) {
      await run.runtime.stop();
      whileStopped();
      Object.assign(run, await start(folder));
    },
  };
  return run;
}

/**
 * A counter whose call hangs for a record that names a file in `until`, until that file exists, and takes `ms` for
 * others. Each call leaves the file that `called` names. Its timeout outlasts any test.
 */
export const caller = (version: number) =>
  `import { existsSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
${counter(
  version,
  '',
  `mapAsync(async (fix) => {
    if (fix.called) writeFileSync(fix.called, '');
    await (fix.until && !existsSync(fix.until) ? new Promise(() => {}) : sleep(fix.ms ?? 0));
    return fix;
  }, { timeout: '1h' })`,
)}`;
