/** The entry point of the thread that holds every workflow's checkpoint database. */

import { execFile } from 'node:child_process';
import { chmodSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { parentPort } from 'node:worker_threads';
import { ContraflowError } from '../base/errors.js';
import { packageFile, runInBackground } from '../base/machine.js';
import { CheckpointDatabase, databaseFailure } from './checkpoint-database.js';
import type { CheckpointReply, CheckpointRequest } from './checkpoints.js';
import { disk } from './disk.js';
import { damaged, storageFailure } from './failures.js';

const databases = new Map<string, CheckpointDatabase>();

async function databaseAt(path: string): Promise<CheckpointDatabase> {
  let database = databases.get(path);
  if (!database) {
    const size = statSync(path, { throwIfNoEntry: false })?.size;
    if (size) await vetCheckpoint(path, size);
    database = new CheckpointDatabase(path);
    databases.set(path, database);
    if (!size) chmodSync(path, 0o600);
    // LMDB does not sync a file that it creates, and an empty one beside a plan counts as damage.
    const file = await disk.open(path, 'r+');
    await file.sync().finally(() => file.close());
    await disk.syncFolder(dirname(path));
  }
  return database;
}

async function perform({ path, call }: CheckpointRequest): Promise<unknown> {
  if (call.type === 'close') {
    const database = databases.get(path);
    databases.delete(path);
    return database?.close();
  }
  const database = await databaseAt(path);
  if (call.type === 'rows') return database.rows(call.table, call.groups);
  if (call.type === 'dump') return database.dump();
  return call.type === 'commit' ? database.commit(call.changes) : database.latest();
}

async function answer(request: CheckpointRequest): Promise<void> {
  const { id, path } = request;
  try {
    const result = await perform(request);
    const transfer = result instanceof Uint8Array ? [result.buffer as ArrayBuffer] : [];
    parentPort?.postMessage({ id, result } satisfies CheckpointReply, transfer);
  } catch (error) {
    const { code, problems } = databaseFailure(path, error);
    parentPort?.postMessage({ id, failure: { code, problems } } satisfies CheckpointReply);
  }
}

runInBackground();
let last = Promise.resolve();
parentPort?.on('message', (request: CheckpointRequest) => {
  last = last.then(() => answer(request));
});

/** LMDB trusts its pages, and a bad one kills the whole process. So a process of its own reads a file first. */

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
