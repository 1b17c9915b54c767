/** LMDB trusts its pages, and a bad one kills the whole process. So a process of its own reads a file first. */
import { execFile } from 'node:child_process';
import { ContraflowError } from '../base/errors.js';
import { packageFile } from '../base/package-root.js';
import { damaged, storageFailure } from './failures.js';

const CRASHES = ['SIGBUS', 'SIGSEGV', 'SIGABRT', 'SIGFPE', 'SIGILL', 'SIGTRAP'];
/** A damaged page can also lead in a circle. This allows a slow memory card a megabyte a second. */
const timeLimitMs = (size: number): number => 60_000 + Math.ceil(size / 1000);

export function vetCheckpoint(path: string, size: number): Promise<void> {
  const args = [packageFile('dist', 'checkpoint-check.cjs'), path];
  // Options such as --inspect and --require are meant for this process.
  const env = { ...process.env, NODE_OPTIONS: '', ELECTRON_RUN_AS_NODE: '1' };
  return new Promise((resolve, reject) => {
    execFile(process.execPath, args, { env, timeout: timeLimitMs(size) }, (error, report) => {
      if (report.startsWith('{"code"')) {
        const { code, problems } = JSON.parse(report);
        reject(new ContraflowError(code, problems));
      } else if (!error) resolve();
      else if (error.killed) reject(damaged(path, 'reading it does not end'));
      else if (CRASHES.includes(error.signal ?? '')) reject(damaged(path, 'a page is missing or garbled'));
      else reject(storageFailure(path, error));
    });
  });
}
