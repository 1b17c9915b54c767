/** The rule: parts that are each sound, but cannot have been written together, are refused before anything runs. */
import { join } from 'node:path';
import { ContraflowError } from '../../base/errors.js';
import { type Checkpoint, DEAD_LETTER_OUTBOX } from '../../storage/contracts.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import { damaged } from '../../storage/failures.js';
import { CHECKPOINT_FILE, listIfThere, missingPart, outboxPath } from '../../storage/layout.js';
import { isSegment } from '../../storage/segments.js';
import type { StoredPlan } from '../executor/plan-log.js';
import { outboxName } from '../io/sinks.js';

export async function checkStoredParts(
  folder: string,
  storage: WorkflowStorage,
  plans: StoredPlan[],
  checkpoint: Checkpoint | undefined,
): Promise<void> {
  const { synced } = storage.journal;
  const checkpointed = checkpoint?.seq ?? 0;
  if (plans.length === 0) {
    if (synced > 0 || checkpoint) throw missingPart(join(folder, 'plans'));
    return;
  }
  if (plans[0].seq > checkpointed + 1) {
    const files = `a plan is missing, or ${CHECKPOINT_FILE} is an older one`;
    throw damaged(
      join(folder, 'plans'),
      `replay starts at entry ${checkpointed + 1}, before its oldest plan: ${files}`,
    );
  }
  const mustReach = (seq: number, part: string): void => {
    if (seq > synced)
      throw damaged(join(folder, 'journal'), `it ends at entry ${synced}, but ${part} has seen entry ${seq}`);
  };
  mustReach(checkpointed, CHECKPOINT_FILE);
  mustReach(plans[plans.length - 1].seq - 1, 'the newest plan');

  const sinks = plans.flatMap(({ plan }) =>
    Object.keys(plan.spec.sinks).map((name) => outboxName({ id: plan.ids[name], name })),
  );
  for (const name of new Set([DEAD_LETTER_OUTBOX, ...sinks])) {
    await requireOutbox(outboxPath(folder, name));
    mustReach((await storage.outbox(name)).through, `the outbox ${name}`);
  }
}

async function requireOutbox(path: string): Promise<void> {
  const files = await listIfThere(path);
  if (files && (files.length === 0 || files.some(isSegment))) return;
  throw new ContraflowError('STORAGE_CORRUPT', {
    place: { file: path },
    message: 'is missing or has no segment, though the rest of the workflow is there',
    hint: 'Nothing was deleted. Put it back, or make it an empty folder to give up the records that it held.',
  });
}
