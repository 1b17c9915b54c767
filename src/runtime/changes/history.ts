import { messageOf } from '../../base/errors.js';
import { redactEntry } from '../../base/redaction.js';
import type { DocumentStore } from '../../storage/contracts.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import type { DiskSpace } from '../../storage/disk.js';
import { type Logger, silentLogger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import { diffPlans } from '../../workflow/plan-diff.js';
import type { HistoryEntry } from '../public/changes.js';

const DOCUMENT = 'history';
export const MAX_ENTRIES = 500;
/** The scaler's entries are counted apart, so that they never push a change out. */
export const SCALER_ACTIONS = ['rescale', 'scheduler', 'hot-key', 'outside-limit'];
const MAX_OF_EACH_SCALER_ACTION = 200;
const SAVE_NOTES_MS = 30_000;
const MAX_REASON_LENGTH = 2000;

/** An entry as it is stored: with its time, with no secret, and with its reason bounded. */
export function dated(entry: Omit<HistoryEntry, 'at'>): HistoryEntry {
  const { reason, ...rest } = redactEntry(entry);
  return { at: Date.now(), ...rest, ...(reason && { reason: reason.slice(0, MAX_REASON_LENGTH) }) };
}

/** The latest changes, applied or refused. No result depends on it, so its faults never stop a workflow. */
export class History {
  private unsaved: NodeJS.Timeout | undefined;

  private constructor(
    /** Left out if the stored history cannot be read, so that it is not overwritten. */
    private readonly documents: DocumentStore | undefined,
    private readonly space: DiskSpace,
    private entries: HistoryEntry[],
    private readonly log: Logger,
  ) {}

  static async open({ plans, space }: WorkflowStorage, log: Logger = silentLogger): Promise<History> {
    try {
      return new History(plans, space, (await plans.get<HistoryEntry[]>(DOCUMENT))?.map(redactEntry) ?? [], log);
    } catch (error) {
      log.warn(
        { problem: messageOf(error) },
        'No history is saved until this file is moved aside and the workflow restarted',
      );
      return new History(undefined, space, [], log);
    }
  }

  /** Resolves once the entry is on disk, and never rejects. */
  add(entry: Omit<HistoryEntry, 'at'>): Promise<void> {
    this.append(entry);
    return this.save();
  }

  /** For what the scaler does, which can be every second: it is saved a little later, with whatever follows it. */
  note(entry: Omit<HistoryEntry, 'at'>): void {
    this.append(entry);
    this.unsaved ??= setTimeout(() => this.save(), SAVE_NOTES_MS).unref();
  }

  async flush(): Promise<void> {
    if (this.unsaved) await this.save();
  }

  /** `before` is the plan that the last run ended with. Edits made to the file since then are listed. */
  started(plan: Plan, before: Plan | undefined): void {
    const summary = before ? ['restarted', ...diffPlans(before, plan)] : ['first start'];
    this.add({ action: 'start', outcome: 'applied', summary, revision: plan.revision });
  }

  /** The last `limit` entries, oldest first. */
  list(limit = Infinity): HistoryEntry[] {
    return structuredClone(this.entries.slice(Math.max(this.entries.length - limit, 0)));
  }

  private append(entry: Omit<HistoryEntry, 'at'>): void {
    const kindOf = ({ action }: Pick<HistoryEntry, 'action'>): number => SCALER_ACTIONS.indexOf(action);
    const alike = this.entries.filter((other) => kindOf(other) === kindOf(entry));
    const full = alike.length >= (kindOf(entry) < 0 ? MAX_ENTRIES : MAX_OF_EACH_SCALER_ACTION);
    const kept = this.entries.filter((other) => !full || other !== alike[0]);
    this.entries = [...kept, dated(entry)];
  }

  private async save(): Promise<void> {
    clearTimeout(this.unsaved);
    this.unsaved = undefined;
    await this.space
      .persist('the history', async () => this.documents?.put(DOCUMENT, this.entries))
      .catch((error) => this.log.warn({ problem: messageOf(error) }, 'The history cannot be saved'));
  }
}
