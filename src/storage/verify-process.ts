/** LMDB trusts its pages, and a bad one kills the whole process. So a child process reads a file before a thread opens it. */

import { execFile } from 'node:child_process';
import { ContraflowError } from '../base/errors.js';
import { packageFile } from '../base/machine.js';
import { damaged, storageFailure } from './failures.js';

const CRASHES = ['SIGBUS', 'SIGSEGV', 'SIGABRT', 'SIGFPE', 'SIGILL', 'SIGTRAP'];

/** Runs that entry point of dist/ on the path. If it finds a fault, it prints the error's code and problems as JSON. */
export function verifyInChildProcess(
  entry: string,
  path: string,
  size: number,
  damage: (path: string, what: string) => Error = damaged,
): Promise<void> {
  const args = [packageFile('dist', entry), path];
  // Options such as --inspect and --require are meant for this process.
  const env = { ...process.env, NODE_OPTIONS: '', ELECTRON_RUN_AS_NODE: '1' };
  // A damaged page can also lead in a circle. This allows a slow memory card a megabyte a second.
  const timeout = 60_000 + Math.ceil(size / 1000);
  return new Promise((resolve, reject) => {
    execFile(process.execPath, args, { env, timeout }, (error, report) => {
      if (report.startsWith('{"code"')) {
        const { code, problems } = JSON.parse(report);
        reject(new ContraflowError(code, problems));
      } else if (!error) resolve();
      else if (error.killed) reject(damage(path, 'reading it does not end'));
      else if (CRASHES.includes(error.signal ?? '')) reject(damage(path, 'a page is missing or garbled'));
      else reject(storageFailure(path, error));
    });
  });
}
