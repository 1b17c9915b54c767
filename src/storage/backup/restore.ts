import { dirname, join } from 'node:path';
import { ContraflowError } from '../../base/errors.js';
import { type IdTag, withNewTag } from '../../workflow/id-tags.js';
import type { PlanWithFile } from '../../workflow/sealed-plan.js';
import { CheckpointThread, DiskCheckpoints } from '../checkpoints.js';
import type { CheckpointChanges } from '../contracts.js';
import { openDataDirectory } from '../data-directory.js';
import { disk, TEMPORARY_SUFFIX, writeAtomically } from '../disk.js';
import { encodeDocument } from '../documents.js';
import { storageFailure } from '../failures.js';
import { DiskJournal } from '../journal.js';
import type { Keyring } from '../keyring.js';
import { CHECKPOINT_FILE, INSTANCE_FILE, listIfThere, workflowPath } from '../layout.js';
import { storedWorkflows } from '../stored-workflows.js';
import { type BackupInfo, CHECKPOINT_PART, type Part, readArchive, STATE_PART } from './archive.js';
import { edited, PLAN_PART, scrubbed } from './scrub.js';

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
  const journal = await DiskJournal.open(join(folder, 'journal'), { onFailure: () => {} });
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
