/**
 * The history of a workflow on one machine: which checkpoints and plans it holds, reading from them, and deleting them.
 * If anything goes wrong with it, it starts again with nothing.
 */

import { ContraflowError, messageOf } from '../../base/errors.js';
import { Mutex } from '../../base/waiting.js';
import { HistoryFolder } from '../../storage/history-folder.js';
import { type Keyring, PlanDocuments } from '../../storage/plan-documents.js';
import { TableStore } from '../../storage/table-store.js';
import type { Logger } from '../../telemetry/logger.js';
import { TRUNK } from '../../workflow/branches.js';
import { type Plan, tablesOf } from '../../workflow/plan.js';
import { keyedTables } from '../../workflow/topology.js';
import type { StoredPlan } from '../executor/plan-log.js';
import { checkpointFor, type HistoryReader, type KeptCheckpoint, statusOf } from '../forks/journal-history.js';
import { BundleStore } from '../modules/bundle.js';
import type { HistoryStatus } from '../public/replay.js';
import type { StoredWorkflow } from './stored-workflow.js';

const INDEX = 'checkpoints';

const stateName = ({ at }: KeptCheckpoint, table: number | string): string => `${at}-${table}`;
const backfillName = (table: number): string => `backfill-${table}`;

export class DiskHistory {
  /** Oldest first. */
  checkpoints: KeptCheckpoint[] = [];
  /** How many are reading it. */
  readers = 0;
  /** One whose state is being written. */
  private draft: KeptCheckpoint | undefined;
  private folder: HistoryFolder | undefined;
  /** Those that the workflow has pruned too. */
  private known: StoredPlan[] = [];
  private readonly turns = new Mutex();

  constructor(
    private readonly stored: StoredWorkflow,
    private readonly keys: Keyring,
    private readonly log: Logger,
  ) {}

  get isOpen(): boolean {
    return this.folder !== undefined;
  }

  get bytes(): number {
    return this.folder?.bytes ?? 0;
  }

  get status(): HistoryStatus | undefined {
    const status = statusOf(this.checkpoints);
    return status && { ...status, bytes: this.bytes };
  }

  /** Oldest first. Read it before the workflow prunes its own. */
  get plans(): StoredPlan[] {
    const newest = this.known.at(-1)?.plan.revision ?? 0;
    this.known.push(...this.stored.plans.stored.filter(({ plan }) => plan.revision > newest));
    if (!this.folder) this.known = [...this.stored.plans.stored];
    return this.known;
  }

  open(): Promise<void> {
    return this.change(async () => {
      const folder = await HistoryFolder.open(this.stored.storage);
      const { revision } = this.stored.plans.stored[0].plan;
      const plans = await new PlanDocuments<StoredPlan>(folder.documents.plans, this.keys).read();
      this.known = plans.filter(({ plan }) => plan.revision < revision);
      this.folder = folder;
      const isCovered = ({ seq }: KeptCheckpoint): boolean => seq >= folder.trimmed && this.plans[0].seq <= seq + 1;
      this.checkpoints = ((await folder.notes.get<KeptCheckpoint[]>(INDEX)) ?? []).filter(isCovered);
      await this.deleteUnused(folder);
    });
  }

  /** Deletes all of it. */
  close(): Promise<void> {
    return this.turns.run(() => this.clear());
  }

  /** What follows a draft's entry is kept from here on. */
  begin(draft: KeptCheckpoint | undefined): void {
    this.draft = draft;
  }

  addState(checkpoint: KeptCheckpoint, table: number, rows: Uint8Array): Promise<void> {
    return this.change(() => this.holds(checkpoint) && this.folder?.appendRows(stateName(checkpoint, table), rows));
  }

  /** A replay could not work out these rows, which a service got from a backfill. */
  addBackfill(table: number, rows: Uint8Array): Promise<void> {
    return this.change(() => this.folder?.appendRows(backfillName(table), rows));
  }

  /** Stores a draft, or what has been added to a checkpoint since. */
  save(checkpoint: KeptCheckpoint): Promise<void> {
    return this.change(async () => {
      if (this.draft === checkpoint) this.checkpoints = [...this.checkpoints, checkpoint];
      this.draft = undefined;
      await this.folder?.notes.put(INDEX, this.checkpoints);
    });
  }

  /** Deletes the oldest checkpoints for as long as they are `spent`, with all that only they need. */
  expire(isSpent: (oldest: KeptCheckpoint, next: KeptCheckpoint | undefined) => boolean): Promise<void> {
    return this.change(async () => {
      const { folder } = this;
      if (!folder) return;
      if (folder.broken) throw new Error('a file could not be moved into it');
      const isDue = (): boolean => this.checkpoints.length > 0 && isSpent(this.checkpoints[0], this.checkpoints[1]);
      if (this.checkpoints.length === 0 && folder.bytes > 0) await this.deleteUnused(folder);
      while (isDue()) {
        this.checkpoints = this.checkpoints.slice(1);
        // First, since the index may need the room. At a start, a checkpoint whose segments are gone is left out.
        await this.deleteUnused(folder);
        await folder.notes.put(INDEX, this.checkpoints);
      }
    });
  }

  async reader(since: number, hint: string): Promise<Omit<HistoryReader, 'end' | 'skipsFor'>> {
    const checkpoint = structuredClone(checkpointFor(this.checkpoints, since, hint));
    const folder = this.folder as HistoryFolder;
    const plans = this.plans.slice(this.plans.findLastIndex(({ seq }) => seq <= checkpoint.seq + 1));
    const [log, bundles] = [folder.reader(), new BundleStore(folder.documents.bundles)];
    const explained = (error: unknown): never => {
      if (this.checkpoints.some(({ at }) => at === checkpoint.at)) throw error;
      const message =
        'the history that it was reading has been deleted, since it expired or the journal needed the room';
      throw new ContraflowError('UNAVAILABLE', { message, hint: 'Choose a later time.' });
    };
    let tables = await TableStore.open(folder.documents.tables);
    this.readers++;
    return {
      checkpoint,
      plans: () => {
        plans.push(...this.plans.filter(({ plan }) => plan.revision > plans[plans.length - 1].plan.revision));
        return [...plans];
      },
      read: async (from) => {
        if (folder !== this.folder) explained(undefined);
        return log.read(from).catch(explained);
      },
      async *state(table) {
        try {
          yield* folder.rows(table in checkpoint.tables ? stateName(checkpoint, table) : backfillName(table));
        } catch (error) {
          explained(error);
        }
      },
      bundle: (hash) => bundles.get(hash).catch(explained),
      tables: {
        async changes(id, from, to = 0, held) {
          if (tables.latest(id) < to) tables = await TableStore.open(folder.documents.tables);
          return tables.changes(id, from, to, held).catch(explained);
        },
      },
      close: () => void this.readers--,
    };
  }

  private holds(checkpoint: KeptCheckpoint): boolean {
    return checkpoint === this.draft || this.checkpoints.includes(checkpoint);
  }

  private async deleteUnused(folder: HistoryFolder): Promise<void> {
    const kept = [...this.checkpoints, ...(this.draft ? [this.draft] : [])];
    const [oldest] = kept;
    // A checkpoint may be begun at any moment, from the workflow's own.
    const seq = oldest?.seq ?? this.stored.checkpoints.seqOf(TRUNK);
    await folder.trim(seq);
    const first = Math.max(
      0,
      this.plans.findLastIndex((plan) => plan.seq <= seq + 1),
    );
    this.known = this.known.slice(first);
    const plans: Plan[] = this.known.map(({ plan }) => plan);
    const backfilled = [...this.stored.checkpoints.backfilling, ...plans.flatMap((plan) => keyedTables(plan))];
    const names = new Set([
      ...kept.flatMap((checkpoint) => Object.keys(checkpoint.tables).map((table) => stateName(checkpoint, table))),
      ...backfilled.filter((table) => (oldest?.tables[table] ?? null) === null).map(backfillName),
    ]);
    await folder.keepRows((name) => names.has(name));
    const { documents } = folder;
    for (const name of await documents.plans.names())
      if (Number(name) < plans[0].revision) await documents.plans.delete(name);
    await new BundleStore(documents.bundles).keepOnly(plans);
    const ids = oldest ? plans.flatMap(tablesOf).map(({ id }) => id) : [];
    await (await TableStore.open(documents.tables)).prune(ids, oldest?.clock?.tables ?? {});
  }

  private change(work: () => unknown): Promise<void> {
    return this.turns.run(async () => {
      try {
        await work();
      } catch (error) {
        this.log.warn({ problem: messageOf(error) }, 'The history is given up, and starts again with nothing');
        await this.clear();
      }
    });
  }

  private async clear(): Promise<void> {
    Object.assign(this, { checkpoints: [], draft: undefined, folder: undefined });
    await HistoryFolder.remove(this.stored.storage).catch((error) =>
      this.log.warn({ problem: messageOf(error) }, 'The history cannot be deleted'),
    );
  }
}
