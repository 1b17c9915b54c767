/**
 * The entry point of the thread that holds every workflow's checkpoint database.
 * Before it opens a file, it runs this same module as a child process, which reads the file through.
 */

import { chmodSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { isMainThread } from 'node:worker_threads';
import { runInBackground } from '../base/machine.js';
import { serveCalls } from '../base/threads.js';
import { Mutex } from '../base/waiting.js';
import { CheckpointDatabase, databaseFailure } from './checkpoint-database.js';
import type { CheckpointChanges } from './contracts.js';
import { disk } from './disk.js';
import { verifyInChildProcess } from './verify-process.js';

const databases = new Map<string, CheckpointDatabase>();
/** The rows that have come ahead of each file's next commit. */
const staged = new Map<string, CheckpointChanges['changes']>();
const mutex = new Mutex();

/** Each call names its database file, which is opened at its first use. */
const calls = {
  latest: (path: string) => withDatabase(path, (database) => database.latest()),
  rows: (path: string, table: number, groups: number[]) =>
    withDatabase(path, (database) => database.rows(table, groups)),
  stage(path: string, rows: CheckpointChanges['changes'][number]): void {
    staged.set(path, [...(staged.get(path) ?? []), rows]);
  },
  commit(path: string, head: Omit<CheckpointChanges, 'changes'>): Promise<void> {
    const changes = staged.get(path) ?? [];
    staged.delete(path);
    return withDatabase(path, (database) => database.commit({ ...head, changes }));
  },
  dump: (path: string) => withDatabase(path, (database) => database.dump()),
  close: (path: string) => inOrder(path, () => closeDatabase(path)),
};

export type CheckpointCalls = typeof calls;

/** Opening a file takes time, and a later call must not overtake the one that waits for it. */
function inOrder<T>(path: string, work: () => Promise<T>): Promise<T> {
  return mutex.run(work).catch((error) => Promise.reject(databaseFailure(path, error)));
}

function withDatabase<T>(path: string, use: (database: CheckpointDatabase) => T): Promise<T> {
  return inOrder(path, async () => use(databases.get(path) ?? (await openDatabase(path))));
}

async function openDatabase(path: string): Promise<CheckpointDatabase> {
  const size = statSync(path, { throwIfNoEntry: false })?.size;
  if (size) await verifyInChildProcess('checkpoint-thread.cjs', path, size);
  const database = new CheckpointDatabase(path);
  databases.set(path, database);
  if (!size) chmodSync(path, 0o600);
  // LMDB does not sync a file that it creates, and an empty one beside a plan counts as damage.
  const file = await disk.open(path, 'r+');
  await file.sync().finally(() => file.close());
  await disk.syncFolder(dirname(path));
  return database;
}

async function closeDatabase(path: string): Promise<void> {
  const database = databases.get(path);
  databases.delete(path);
  await database?.close();
}

/** Runs in the child process. If it finds a fault, it prints it as JSON. */
async function verify(path: string): Promise<void> {
  try {
    const database = new CheckpointDatabase(path);
    database.verify();
    await database.close();
  } catch (error) {
    const { code, problems } = databaseFailure(path, error);
    process.stdout.write(JSON.stringify({ code, problems }));
  }
}

if (isMainThread) void verify(process.argv[2]);
else {
  runInBackground();
  serveCalls(calls);
}
