/**
 * The rule: parts are taken against the order of durability, so each covers all that the one before relies on:
 * checkpoint, cursors, outboxes, plans, journal. Segments are pinned first. The result is what a crash could leave.
 */
import { join } from 'node:path';
import { asBuffer } from '../byte-writer.js';
import type { CheckpointChanges } from '../contracts.js';
import { disk, isMissing } from '../disk.js';
import { decodeDocument } from '../documents.js';
import { damaged } from '../failures.js';
import { hasPlan, missingPart } from '../layout.js';
import { CHECKPOINT_PART, type Part } from './archive.js';
import { PinnedLog } from './pinned-log.js';

const ATTEMPTS = 10;

type Dump = () => Promise<CheckpointChanges | undefined>;

export interface Snapshot {
  /** May be read once. */
  parts(): AsyncIterable<Part>;
  release(): Promise<void>;
}

export async function takeSnapshot(folder: string, dump: Dump): Promise<Snapshot> {
  if (!(await hasPlan(folder))) throw missingPart(join(folder, 'plans'));
  for (let attempt = 1; ; attempt++) {
    const names = (await disk.list(join(folder, 'outboxes'))).filter((name) => !name.includes('.'));
    const outboxes = names.map((name) => new PinnedLog(folder, `outboxes/${name}`));
    const journal = new PinnedLog(folder, 'journal');
    const logs = [...outboxes, journal];
    const release = async (): Promise<void> => void (await Promise.all(logs.map((log) => log.release())));
    try {
      const taken = await takeInOrder(folder, dump, outboxes, journal);
      const broken = logs.find((log) => log.hasGap);
      if (!broken) return { parts: () => partsOf(taken, logs), release };
      if (attempt === ATTEMPTS) throw damaged(join(folder, broken.name), 'a segment is missing');
    } catch (error) {
      if (!isMissing(error) || attempt === ATTEMPTS) {
        await release();
        throw error;
      }
    }
    await release();
  }
}

async function takeInOrder(folder: string, dump: Dump, outboxes: PinnedLog[], journal: PinnedLog): Promise<Part[]> {
  for (const log of [journal, ...outboxes]) await log.pin();
  const parts = checkpointParts(await dump());
  for (const outbox of outboxes) parts.push(...(await documentsIn(folder, outbox.name)));
  for (const outbox of outboxes) await outbox.seal();
  for (const name of ['plans', 'bundles', 'journal']) parts.push(...(await documentsIn(folder, name)));
  await journal.seal();
  return parts;
}

function checkpointParts(checkpoint: CheckpointChanges | undefined): Part[] {
  if (!checkpoint) return [];
  const { changes, ...head } = checkpoint;
  return [
    { name: CHECKPOINT_PART, content: Buffer.from(JSON.stringify(head)) },
    ...changes.map(({ table, rows }) => ({ name: `state/${table}`, content: asBuffer(rows) })),
  ];
}

async function documentsIn(folder: string, name: string): Promise<Part[]> {
  const parts: Part[] = [];
  for (const file of await disk.list(join(folder, name))) {
    if (!/^[\w%~-]+\.json$/.test(file)) continue;
    const path = join(folder, name, file);
    const content = await disk.readAll(path);
    decodeDocument(path, content);
    parts.push({ name: `${name}/${file}`, content });
  }
  return parts;
}

async function* partsOf(taken: Part[], logs: PinnedLog[]): AsyncIterable<Part> {
  yield* taken.splice(0);
  for (const log of logs) yield* log.parts();
}
