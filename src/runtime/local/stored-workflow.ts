/** All that one workflow keeps in the data directory: its journal, plans, bundles, outboxes and history. */

import { join } from 'node:path';
import { ContraflowError } from '../../base/errors.js';
import { type Checkpoint, DEAD_LETTER_OUTBOX } from '../../storage/contracts.js';
import type { DataDirectory, WorkflowStorage } from '../../storage/data-directory.js';
import { EntryKind } from '../../storage/entries.js';
import { damaged } from '../../storage/failures.js';
import { CHECKPOINT_FILE, listIfThere, missingPart, outboxPath, workflowPath } from '../../storage/layout.js';
import type { Outbox } from '../../storage/outbox.js';
import { isSegment } from '../../storage/segments.js';
import { TableStore } from '../../storage/table-store.js';
import type { Logger } from '../../telemetry/logger.js';
import { logsOf } from '../../workflow/branches.js';
import type { Plan } from '../../workflow/plan.js';
import { missingFrom, refuseMissing } from '../../workflow/sealed-plan.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { changeAtStart } from '../changes/change.js';
import { History } from '../changes/history.js';
import { RETRIES } from '../engine/decode.js';
import { type NextPlan, PlanLog, type StoredPlan } from '../executor/plan-log.js';
import { DEAD_LETTERS } from '../executor/progress.js';
import { outboxName, sinksOf } from '../io/sinks.js';
import { BundleStore } from '../modules/bundle.js';
import type { SchedulerCheck } from '../public/scaling.js';
import { BranchLetters, PartCheckpoints } from './part-checkpoints.js';

const LOG_PREFIX = '$branch-';

export class StoredWorkflow {
  readonly bundleStore: BundleStore;
  /** By id. It holds those of every sink and log of a plan before that plan is stored. */
  readonly outboxes = new Map<number, Outbox>();
  /** The plan that the last run ended with. */
  readonly planBefore: Plan | undefined;
  checkpoints!: PartCheckpoints;
  private readonly letters = new Map<number, BranchLetters>();

  private constructor(
    readonly storage: WorkflowStorage,
    readonly plans: PlanLog,
    readonly history: History,
    readonly tables: TableStore,
  ) {
    this.bundleStore = new BundleStore(storage.bundles);
    this.planBefore = plans.last?.plan;
  }

  /** Opens what is stored, and stores the plan that the workflow file asks for. `folder` is that of the file. */
  static async open(
    directory: DataDirectory,
    spec: WorkflowSpec,
    folder: string | undefined,
    { log, checkScheduler, failed }: { log: Logger; checkScheduler: SchedulerCheck; failed(error: Error): void },
  ): Promise<StoredWorkflow> {
    const storage = await directory.workflow(spec.name, failed);
    const plans = await PlanLog.open(storage.plans, directory.keys, spec);
    const stored = new StoredWorkflow(
      storage,
      plans,
      await History.open(storage, log),
      await TableStore.open(storage.tables),
    );
    // The services compile meanwhile.
    const loaded = stored.load(workflowPath(directory.path, spec.name));
    loaded.catch(() => {});
    const store = (next: NextPlan): Promise<void> => loaded.then(() => stored.storeAtStart(next));
    const host = { log, checkScheduler, bundleStore: stored.bundleStore, plans: { last: plans.last, store } };
    await changeAtStart(host, spec, folder).finally(() => loaded);
    stored.refuseMissingSecrets();
    await stored.bundleStore.measure(plans.latest);
    return stored;
  }

  /** The first entry that a new plan may handle: none whose output is stored or has left, and none before a stored plan's. */
  get earliestChange(): number {
    return Math.max(this.plans.last?.seq ?? 1, Math.max(this.storage.journal.mark, this.storedThrough()) + 1);
  }

  /** The last entry whose output one of these outboxes holds. */
  storedThrough(ids: number[] = [...this.outboxes.keys()]): number {
    return Math.max(0, ...ids.map((id) => this.outboxes.get(id)?.through ?? 0));
  }

  lettersOf(branch: number): BranchLetters {
    const letters = this.letters.get(branch) ?? new BranchLetters(this.outboxes.get(DEAD_LETTERS) as Outbox, branch);
    this.letters.set(branch, letters);
    return letters;
  }

  /** Deletes the logs that no stored plan has. */
  async dropLogs(): Promise<void> {
    const needed = this.plans.stored.flatMap(({ plan }) => logsOf(plan));
    for (const name of (await this.storage.outboxNames()).filter((name) => name.startsWith(LOG_PREFIX))) {
      const id = Number(name.slice(LOG_PREFIX.length));
      if (needed.includes(id)) continue;
      this.outboxes.delete(id);
      await this.storage.deleteOutbox(name);
    }
  }

  /** Stores the bundles and opens the outboxes that a plan needs before it is written. */
  async makeRoomFor(plan: Plan): Promise<void> {
    plan.retiredSinks = plan.retiredSinks.filter(({ id }) => this.outboxes.has(id));
    await Promise.all([this.bundleStore.store(plan), this.openOutboxes(plan)]);
  }

  /**
   * Writes a plan to run from `seq`, which no epoch has reached. Output belongs to a journal entry, so if the plan
   * flushes services, the old plan takes one more entry first. `appendEntry` adds one if the journal has none.
   */
  async writePlan(next: NextPlan, seq: number, appendEntry: () => void): Promise<StoredPlan> {
    const { journal } = this.storage;
    const entry = { ...next, seq };
    if (next.flush?.length) {
      if (journal.appended < seq) appendEntry();
      entry.seq++;
    }
    await journal.sync();
    await this.plans.write(entry);
    return entry;
  }

  private async load(path: string): Promise<void> {
    const { storage, plans } = this;
    this.checkpoints = new PartCheckpoints(storage, plans, await storage.checkpoints.latest());
    await checkStoredParts(path, storage, plans.stored, this.checkpoints.trunk);
    for (const { plan } of plans.stored) await this.openOutboxes(plan);
    for (const id of new Set(plans.stored.flatMap(({ plan }) => plan.branches?.map(({ id }) => id) ?? [])))
      await this.lettersOf(id).recover(this.checkpoints.of(id));
  }

  private async storeAtStart(next: NextPlan): Promise<void> {
    this.refuseMissingSecrets(next);
    await this.makeRoomFor(next.plan);
    const seq = Math.max(this.earliestChange, (this.checkpoints.trunk?.seq ?? 0) + 1);
    // No source runs yet to bring a tick. A retry of no letters does nothing.
    const appendEntry = (): unknown => this.storage.journal.append(EntryKind.retry, RETRIES, { payload: '[]' });
    this.plans.adopt(await this.writePlan(next, seq, appendEntry));
  }

  private refuseMissingSecrets(...next: NextPlan[]): void {
    refuseMissing('WORKFLOW_INVALID', missingFrom([...this.plans.stored, ...next].map(({ plan }) => plan)));
  }

  private async openOutboxes(plan: Plan): Promise<void> {
    this.outboxes.set(DEAD_LETTERS, await this.storage.outbox(DEAD_LETTER_OUTBOX));
    for (const sink of sinksOf(plan)) this.outboxes.set(sink.id, await this.storage.outbox(outboxName(sink)));
    for (const id of logsOf(plan)) this.outboxes.set(id, await this.storage.outbox(LOG_PREFIX + id));
  }
}

/** Refuses parts that are each sound, but cannot have been written together. */
async function checkStoredParts(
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
  const logs = plans.flatMap(({ plan }) => logsOf(plan).map((id) => LOG_PREFIX + id));
  for (const name of new Set([DEAD_LETTER_OUTBOX, ...sinks, ...logs])) {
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
