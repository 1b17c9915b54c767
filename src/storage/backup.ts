/** Writes a backup of a workflow, running or stopped, and restores one into a data directory. */

import { randomBytes } from 'node:crypto';
import { open, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { ContraflowError, messageOf } from '../base/errors.js';
import { redactEntry } from '../base/redaction.js';
import { type IdTag, withNewTag } from '../workflow/plan.js';
import { openPlan, type PlanWithFile, sealPlan } from '../workflow/sealed-plan.js';
import {
  type BackupInfo,
  CHECKPOINT_PART,
  encodeArchive,
  MAGIC,
  type Part,
  readArchive,
  STATE_PART,
} from './backup-archive.js';
import { CheckpointThread, DiskCheckpoints } from './checkpoints.js';
import type { CheckpointChanges } from './contracts.js';
import { type DataDirectory, openDataDirectory } from './data-directory.js';
import { disk, TEMPORARY_SUFFIX, writeAtomically } from './disk.js';
import { decodeDocument, encodeDocument } from './documents.js';
import { storageFailure } from './failures.js';
import { Journal } from './journal.js';
import {
  CHECKPOINT_FILE,
  chooseWorkflow,
  INSTANCE_FILE,
  listIfThere,
  storedWorkflows,
  workflowPath,
} from './layout.js';
import type { Keyring } from './plan-documents.js';

const PLAN_PART = /^plans\/\d+\.json$/;
const HISTORY_PART = 'plans/history.json';

/** Resolves once the content is fixed, however slowly it is then read. */
export async function backupStream(directory: DataDirectory, workflow: string): Promise<Readable> {
  const manifest = { workflow, instanceId: directory.instanceId, takenAt: Date.now() };
  const snapshot = await directory.snapshot(workflow);
  const stream = Readable.from(encodeArchive(manifest, scrubbed(snapshot.parts(), directory.keys)), {
    objectMode: false,
  });
  return stream.once('close', () => void snapshot.release());
}

/** The file appears only once it is whole, synced and read back. It replaces nothing but an earlier backup. */
export async function saveBackup(path: string, source: () => Promise<AsyncIterable<Buffer>>): Promise<BackupInfo> {
  const draft = `${path}.${randomBytes(4).toString('hex')}${TEMPORARY_SUFFIX}`;
  try {
    await refuseOtherFile(path);
    const file = await open(draft, 'wx', 0o600);
    try {
      await writeFile(file, await source());
      await file.sync();
    } finally {
      await file.close();
    }
    const info = await readArchive(draft);
    await disk.rename(draft, path);
    return info;
  } catch (error) {
    await rm(draft, { force: true }).catch(() => {});
    if (error instanceof ContraflowError) throw error;
    const message = `cannot be written: ${messageOf(error).replaceAll(draft, path)}`;
    const hint = 'Check that its folder exists, has room, and may be written by this user.';
    throw new ContraflowError('STORAGE_FAILED', { place: { file: path }, message, hint }, { cause: error });
  }
}

async function refuseOtherFile(path: string): Promise<void> {
  const stats = await stat(path).catch(() => undefined);
  if (!stats) return;
  if (stats.isFile() && (stats.size === 0 || (await disk.read(path, 0, MAGIC.length)).toString() === MAGIC)) return;
  const problem = { message: 'exists, and is not a backup', hint: 'Give the name of a new file.' };
  throw new ContraflowError('BAD_REQUEST', { place: { file: path }, ...problem });
}

/** Rejects with DATA_DIR_IN_USE if a runtime holds the directory. */
export async function backupStopped(file: string, from: { dataDir: string; workflow?: string }): Promise<BackupInfo> {
  const { dataDir } = from;
  const names = await storedWorkflows(dataDir);
  if (names.length === 0)
    throw new ContraflowError('NOT_FOUND', { place: { file: dataDir }, message: 'holds no workflow' });
  const directory = await openDataDirectory(dataDir);
  try {
    const workflow = chooseWorkflow(dataDir, names, from.workflow);
    return await saveBackup(file, () => backupStream(directory, workflow));
  } finally {
    await directory.close();
  }
}

export interface RestoreOptions {
  dataDir: string;
  /** Leave the original's MQTT sessions alone, as a copy that runs beside it must. */
  newSessions?: boolean;
}

export interface Restored extends BackupInfo {
  /** Whether its default MQTT client ids are those of the original. */
  sameSessions: boolean;
}

export async function restoreBackup(file: string, { dataDir, newSessions }: RestoreOptions): Promise<Restored> {
  // Read through first, so that a bad file does not so much as create the directory.
  const info = await readArchive(file);
  const directory = await openDataDirectory(dataDir);
  const folder = workflowPath(directory.path, info.workflow);
  const draft = folder + TEMPORARY_SUFFIX;
  try {
    if (await listIfThere(folder)) {
      throw new ContraflowError('BAD_REQUEST', {
        place: { file: folder },
        message: `already holds the workflow "${info.workflow}"`,
        hint: 'Nothing was changed. Move that folder aside, or choose another --data-dir.',
      });
    }
    // Other workflows here have sessions under the directory's own id.
    const adoptsId = !newSessions && (await storedWorkflows(directory.path)).length === 0;
    await disk.makeFolder(dirname(folder));
    await disk.remove(draft);
    await unpack(file, draft, directory.keys);
    if (adoptsId) {
      await writeAtomically(join(directory.path, INSTANCE_FILE), encodeDocument('instance', { id: info.instanceId }));
    }
    await disk.rename(draft, folder);
    return { ...info, sameSessions: adoptsId || directory.instanceId === info.instanceId };
  } catch (error) {
    await disk.remove(draft).catch(() => {});
    throw storageFailure(folder, error);
  } finally {
    await directory.close();
  }
}

/** The original went on from the backup, so what is journalled from `from` on needs ids that it never gave. */
function withNewIds(from: number): (stored: PlanWithFile) => PlanWithFile {
  let idTags: IdTag[] | undefined;
  return (stored) => {
    idTags ??= withNewTag(stored.plan.idTags, from);
    return { ...stored, plan: { ...stored.plan, idTags } };
  };
}

async function lastEntry(folder: string): Promise<number> {
  const journal = await Journal.open(join(folder, 'journal'), { onFailure: () => {} });
  await journal.close();
  return journal.synced;
}

async function unpack(file: string, folder: string, keys: Keyring): Promise<void> {
  let head: Omit<CheckpointChanges, 'changes'> | undefined;
  const changes: CheckpointChanges['changes'] = [];
  const plans: Part[] = [];
  const write = async ({ name, content }: Part): Promise<void> => {
    await disk.makeFolder(dirname(join(folder, name)));
    await writeAtomically(join(folder, name), content);
  };
  await readArchive(file, async ({ name, content }) => {
    const table = STATE_PART.exec(name)?.[1];
    if (table !== undefined) changes.push({ table: Number(table), rows: content });
    else if (name === CHECKPOINT_PART) head = JSON.parse(content.toString());
    else if (name.startsWith('plans/')) plans.push({ name, content });
    else await write({ name, content });
  });
  const tagged = withNewIds((await lastEntry(folder)) + 1);
  for await (const part of scrubbed(plans, keys)) await write(PLAN_PART.test(part.name) ? edited(part, tagged) : part);
  const thread = new CheckpointThread();
  const checkpoints = new DiskCheckpoints(thread, join(folder, CHECKPOINT_FILE));
  try {
    // Even with no checkpoint yet, the file must be there.
    await (head ? checkpoints.commit({ ...head, changes }) : checkpoints.latest());
  } finally {
    await checkpoints.close().finally(() => thread.stop());
  }
}

type History = Parameters<typeof redactEntry>[0][];

/** Plans of format 1 hold secrets in the clear. They come before the history, and show what to hide there. */
async function* scrubbed(parts: AsyncIterable<Part> | Part[], keys: Keyring): AsyncIterable<Part> {
  for await (const part of parts) {
    if (PLAN_PART.test(part.name))
      yield edited<PlanWithFile>(part, (stored) => sealPlan(openPlan(stored, keys.open), keys.first));
    else if (part.name === HISTORY_PART) yield edited<History>(part, (entries) => entries.map(redactEntry));
    else yield part;
  }
}

function edited<T>({ name, content }: Part, edit: (document: T) => T): Part {
  const envelope = decodeDocument<T>(name, content);
  return { name, content: encodeDocument(envelope.name, edit(envelope.document)) };
}
