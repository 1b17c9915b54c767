/** The entry point of the thread that holds every workflow's checkpoint database. */
import { chmodSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { parentPort } from 'node:worker_threads';
import { runInBackground } from '../base/machine.js';
import { CheckpointDatabase, databaseFailure } from './checkpoint-database.js';
import type { CheckpointReply, CheckpointRequest } from './checkpoint-protocol.js';
import { vetCheckpoint } from './checkpoint-vetting.js';
import { disk } from './disk.js';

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
