/** The latest changes, applied or refused. No result depends on the history, so its faults never stop a workflow. */

import { messageOf } from '../../base/errors.js';
import { redactEntry } from '../../base/redaction.js';
import type { WorkflowStorage } from '../../storage/data-directory.js';
import { type Logger, silentLogger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import { diffPlans } from '../../workflow/plan-diff.js';
import type { HistoryEntry } from '../public/changes.js';

const DOCUMENT = 'history';
const MAX_CHANGES = 500;
/** The entries of each of these are counted apart, so that they never push a change out. */
const SCALER_ACTIONS = ['rescale', 'scheduler', 'hot-key', 'outside-limit'];
const MAX_OF_EACH_SCALER_ACTION = 200;
const SAVE_NOTES_MS = 30_000;
const MAX_REASON_LENGTH = 2000;

export interface HistoryStore {
  /** Oldest first. */
  entries(): HistoryEntry[];
  save(added: HistoryEntry[]): Promise<void>;
}

export class History {
  private readonly unsaved: HistoryEntry[] = [];
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: HistoryStore,
    private readonly log: Logger,
  ) {}

  /** The history of one machine, which is a single document. */
  static async open({ plans, space }: WorkflowStorage, log: Logger = silentLogger): Promise<History> {
    let entries: HistoryEntry[] = [];
    let readable = true;
    try {
      entries = (await plans.get<HistoryEntry[]>(DOCUMENT))?.map(redactEntry) ?? [];
    } catch (error) {
      readable = false;
      const advice = 'No history is saved until this file is moved aside and the workflow restarted';
      log.warn({ problem: messageOf(error) }, advice);
    }
    const save = async (added: HistoryEntry[]): Promise<void> => {
      entries = keptEntries([...entries, ...added]);
      if (readable) await space.persist('the history', () => plans.put(DOCUMENT, entries));
    };
    return new History({ entries: () => entries, save }, log);
  }

  /** Resolves once the entry is stored, and never rejects. */
  add(entry: Omit<HistoryEntry, 'at'>): Promise<void> {
    this.unsaved.push(dated(entry));
    return this.flush();
  }

  /** For what the scaler does, which can be every second: it is saved a little later, with whatever follows it. */
  note(entry: Omit<HistoryEntry, 'at'>): void {
    this.unsaved.push(dated(entry));
    this.timer ??= setTimeout(() => this.flush(), SAVE_NOTES_MS).unref();
  }

  /** `before` is the plan that the last run ended with. Edits made to the file since then are listed. */
  started(plan: Plan, before?: Plan): Promise<void> {
    const summary = before ? ['restarted', ...diffPlans(before, plan)] : ['first start'];
    return this.add({ action: 'start', outcome: 'applied', summary, revision: plan.revision });
  }

  async flush(): Promise<void> {
    clearTimeout(this.timer);
    this.timer = undefined;
    if (this.unsaved.length === 0) return;
    await this.store
      .save(this.unsaved.splice(0))
      .catch((error) => this.log.warn({ problem: messageOf(error) }, 'The history cannot be saved'));
  }

  /** The last `limit` entries, oldest first. */
  list(limit = Infinity): HistoryEntry[] {
    const entries = keptEntries([...this.store.entries(), ...this.unsaved]);
    return structuredClone(entries.slice(Math.max(entries.length - limit, 0)));
  }
}

/** Leaves out the oldest entries of each kind that has too many. */
export function keptEntries(
  entries: HistoryEntry[],
  changes = MAX_CHANGES,
  ofEachScalerAction = MAX_OF_EACH_SCALER_ACTION,
): HistoryEntry[] {
  const room = [changes, ...SCALER_ACTIONS.map(() => ofEachScalerAction)];
  return entries
    .toReversed()
    .filter(({ action }) => room[SCALER_ACTIONS.indexOf(action) + 1]-- > 0)
    .reverse();
}

/** An entry as it is stored: with its time, with no secret, and with its reason bounded. */
export function dated(entry: Omit<HistoryEntry, 'at'>): HistoryEntry {
  const { reason, ...rest } = redactEntry(entry);
  return { at: Date.now(), ...rest, ...(reason && { reason: reason.slice(0, MAX_REASON_LENGTH) }) };
}
