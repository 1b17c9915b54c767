/** The dead letters of a workflow that is not running. */
import { DEAD_LETTER_OUTBOX, type Outbox } from '../../storage/contracts.js';
import { openDataDirectory, type WorkflowStorage } from '../../storage/data-directory.js';
import { EntryKind } from '../../storage/entries.js';
import { withTemporaryCopy } from '../../storage/layout.js';
import { PlanDocuments } from '../../storage/plan-documents.js';
import type { Plan } from '../../workflow/plan.js';
import { nextRevision } from '../../workflow/source-revisions.js';
import type { StoredPlan } from '../executor/plan-log.js';
import { type JournalTail, readJournalTail, Stamper } from '../io/journal.js';
import type { DeadLetterFilter, LetterInspection } from '../public/handles.js';
import { OutboxLetters, type RetryEntry } from './dead-letters.js';

interface Opened {
  storage: WorkflowStorage;
  plan: Plan;
  outbox: Outbox;
  tail: JournalTail;
}

export class StoppedLetters implements LetterInspection {
  constructor(
    private readonly dataDir: string,
    private readonly workflow: string,
  ) {}

  deadLetters(filter: DeadLetterFilter & { limit?: number } = {}): ReturnType<LetterInspection['deadLetters']> {
    return withTemporaryCopy(this.dataDir, this.workflow, (standIn) =>
      this.opened(standIn, ({ outbox, tail }) => new OutboxLetters(outbox).list(filter, tail.retried)),
    );
  }

  /** They wait in the journal for the next start. */
  retryDeadLetters(filter: DeadLetterFilter = {}): ReturnType<LetterInspection['retryDeadLetters']> {
    return this.opened(this.dataDir, async ({ storage: { journal }, plan, outbox, tail }) => {
      const { lastTick } = tail;
      const stamper = new Stamper(journal, lastTick);
      const answer = await new OutboxLetters(outbox).retry(filter, {
        plan: () => plan,
        retried: () => tail.retried,
        send: (entries, letters) => {
          stamper.retries(entries.map(forNextStart), letters);
          return journal.sync(true);
        },
      });
      // Files that have ended bring no further tick, and services would hold these records back for ever.
      if (
        answer.retried > 0 &&
        lastTick &&
        Object.values(lastTick.sources).every(({ activity }) => activity === 'ended')
      ) {
        stamper.tick(lastTick.sources, lastTick.turn);
        await journal.sync(true);
      }
      return answer;
    });
  }

  purgeDeadLetters(): ReturnType<LetterInspection['purgeDeadLetters']> {
    return this.opened(this.dataDir, async ({ outbox }) => ({ purged: await outbox.purge() }));
  }

  private async opened<T>(dataDir: string, use: (opened: Opened) => Promise<T>): Promise<T> {
    const directory = await openDataDirectory(dataDir);
    try {
      // A failed write also rejects the call that waits for it.
      const storage = await directory.workflow(this.workflow, () => {});
      // Before any letter is read, since this is how its secrets become known.
      const plans = await new PlanDocuments<StoredPlan>(storage.plans, directory.keys).read();
      const outbox = await storage.outbox(DEAD_LETTER_OUTBOX);
      const tail = await readJournalTail(storage, await storage.checkpoints.latest());
      // A workflow with no plan never ran, so it has no letter that would need one.
      return await use({ storage, plan: plans.at(-1)?.plan as Plan, outbox, tail });
    } finally {
      await directory.close();
    }
  }
}

/**
 * The stored settings are those that failed. A mended workflow file gives its source the next revision, and if it is
 * not mended, a revision that no plan knows is decoded as the present one.
 */
function forNextStart(entry: RetryEntry): RetryEntry {
  if (entry.kind !== EntryKind.message) return entry;
  return { ...entry, message: { ...entry.message, revision: nextRevision(entry.message.revision ?? 0) } };
}
