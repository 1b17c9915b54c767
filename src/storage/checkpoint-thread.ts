/** The entry point of the thread that holds every workflow's checkpoint database. */
import { dirname } from 'node:path';
import { parentPort } from 'node:worker_threads';
import { messageOf } from '../errors.js';
import { CheckpointDatabase } from './checkpoint-database.js';
import type { CheckpointReply, CheckpointRequest } from './checkpoint-protocol.js';
import { disk } from './disk.js';
import { damaged, storageFailure } from './failures.js';

const LMDB_DAMAGE = /MDB_(CORRUPTED|INVALID|PAGE_NOTFOUND|VERSION_MISMATCH)/;
const databases = new Map<string, CheckpointDatabase>();

async function databaseAt(path: string): Promise<CheckpointDatabase> {
  let database = databases.get(path);
  if (!database) {
    database = new CheckpointDatabase(path);
    databases.set(path, database);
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
  // Whatever the call, this refuses a newer format.
  const latest = database.latest();
  if (call.type === 'rows') return database.rows(call.table, call.groups);
  return call.type === 'commit' ? database.commit(call.changes) : latest;
}

async function answer(request: CheckpointRequest): Promise<void> {
  const { id, path } = request;
  try {
    const result = await perform(request);
    const transfer = result instanceof Uint8Array ? [result.buffer as ArrayBuffer] : [];
    parentPort?.postMessage({ id, result } satisfies CheckpointReply, transfer);
  } catch (error) {
    const cause = messageOf(error);
    const { code, problems } = LMDB_DAMAGE.test(cause) ? damaged(path, cause) : storageFailure(path, error);
    parentPort?.postMessage({ id, failure: { code, problems } } satisfies CheckpointReply);
  }
}

let last = Promise.resolve();
parentPort?.on('message', (request: CheckpointRequest) => {
  last = last.then(() => answer(request));
});
