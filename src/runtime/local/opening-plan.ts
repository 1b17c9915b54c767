import { sep } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, formatProblem } from '../../base/errors.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import { EntryKind } from '../../storage/entries.js';
import { mergeEdits } from '../../workflow/edits.js';
import { blueprintOf } from '../../workflow/plan.js';
import { diffPlans } from '../../workflow/plan-diff.js';
import { removedIds } from '../../workflow/plan-next.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import type { ChangeHost, NextPlan } from '../changes/change-host.js';
import { compileBlueprint, propose } from '../changes/planner.js';
import { holdBack } from '../changes/refusals.js';
import { tryScheduler } from '../changes/scheduler-code.js';
import { RETRIES } from '../engine/retry.js';
import type { PlanLog, StoredPlan } from '../executor/plan-log.js';

/** The plan to store at a start, if the workflow file is new or was edited since it was last read. */
export async function openingPlan(
  spec: WorkflowSpec,
  folder: string | undefined,
  last: StoredPlan | undefined,
  { bundleStore, log, checkScheduler }: Pick<ChangeHost, 'bundleStore' | 'log' | 'checkScheduler'>,
): Promise<NextPlan | undefined> {
  const stored = last && movedTo(folder, last);
  try {
    const refused = last?.file.refused;
    const file = {
      ...(await compileBlueprint(spec, bundleStore)),
      ...(folder && { folder }),
      ...(refused && { refused }),
    };
    // The fresh copy would hide the damage until a backup, a trial or a worker's restart met it.
    for (const bundle of last ? await bundleStore.mend(last.plan) : [])
      log.warn({ bundle }, 'A stored bundle was damaged or missing, and is rebuilt from the same source');
    if (isDeepStrictEqual(file, last?.file)) return undefined;
    const wanted = stored ? mergeEdits(stored.file, file, blueprintOf(stored.plan)) : file;
    for (const service of stored ? await holdBack(refused, file, wanted, stored.plan, bundleStore) : []) {
      log.error({ service }, 'The version in its file was refused or rolled back; the stored one runs instead');
    }
    await tryScheduler(checkScheduler, stored?.plan.spec, wanted.spec);
    const { plan, warnings } = await propose(stored?.plan, wanted, bundleStore, { atStart: true });
    for (const warning of warnings) log.warn({}, formatProblem(warning));
    for (const line of stored ? diffPlans(stored.plan, plan) : []) log.info({}, `Edited since the last run: ${line}`);
    const holdsState = Object.entries(stored?.plan.deployments ?? {}).some(
      ([name, { keyed }]) => keyed && !Object.hasOwn(plan.deployments, name),
    );
    return { plan, file, ...(stored && holdsState && { flush: removedIds(stored.plan, plan) }) };
  } catch (error) {
    // A gateway that restarts unattended must not stay down for an edit that was never deployed.
    const unattended = Object.values(spec.sources).some((source) => source.type !== 'file');
    if (!stored || !unattended || !(error instanceof ContraflowError)) throw error;
    log.error({ problem: error.message }, 'The edits since the last run are refused; the stored plan runs instead');
    return undefined;
  }
}

/** Stores it to run from `seq`, which no epoch has reached. */
export async function storeOpeningPlan(
  { plans, storage: { journal } }: { plans: PlanLog; storage: WorkflowStorage },
  opening: NextPlan,
  seq: number,
): Promise<void> {
  // Output belongs to an entry, so for a flush the old plan takes one more. A retry of no letters does nothing else.
  if (opening.flush && journal.appended < seq) {
    journal.append(EntryKind.retry, RETRIES, { payload: '[]' });
    await journal.sync(true);
  }
  const entry = { ...opening, seq: opening.flush ? seq + 1 : seq };
  await plans.write(entry);
  plans.adopt(entry);
}

/** Stored paths are absolute. If the workflow's folder has moved, those within it move too, and count as no edit. */
export function movedTo<T extends Pick<StoredPlan, 'file'>>(folder: string | undefined, stored: T): T {
  const before = stored.file.folder;
  if (before === undefined || folder === undefined || before === folder) return stored;
  return JSON.parse(JSON.stringify(stored), (_key, value: unknown) =>
    typeof value === 'string' && value.startsWith(before + sep) ? folder + value.slice(before.length) : value,
  ) as T;
}
