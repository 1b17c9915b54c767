/** The dead letters in a data directory, whether their workflow is running or not. */

import { NumberSet } from '../../base/number-set.js';
import { DEAD_LETTER_OUTBOX } from '../../storage/contracts.js';
import { openDataDirectory } from '../../storage/data-directory.js';
import { EntryKind } from '../../storage/entries.js';
import { withTemporaryCopy } from '../../storage/layout.js';
import type { Outbox } from '../../storage/outbox.js';
import type { OutputRecord } from '../../storage/output-records.js';
import { PlanDocuments } from '../../storage/plan-documents.js';
import type { Plan } from '../../workflow/plan.js';
import { nextRevision } from '../../workflow/source-revisions.js';
import { parseDeadLetter } from '../engine/dead-letter.js';
import type { StoredPlan } from '../executor/plan-log.js';
import { type RetryEntry, readJournalTail, Stamper } from '../io/journal.js';
import type { DeadLetterFilter, LetterInspection } from '../public/handles.js';
import { DeadLetters, type LetterQuery, type LetterStore, type NumberedLetter } from './dead-letters.js';

export class OutboxLetters implements LetterStore {
  constructor(
    private readonly outbox: Outbox,
    readonly retried: LetterStore['retried'],
    readonly resend: LetterStore['resend'],
  ) {}

  async read(query: LetterQuery, visit: (page: NumberedLetter[]) => Promise<void> | void): Promise<number> {
    const { outbox } = this;
    // Only a letter on disk is sure to keep its number in a crash.
    if (!outbox.stalled) await outbox.sync();
    const kept = new NumberSet([[outbox.cursor.delivered + 1, outbox.synced]]);
    const stored = query.numbers ? NumberSet.of(query.numbers.filter((number) => kept.has(number))) : kept;
    const covered = query.includeRetried ? stored : stored.without(this.retried());
    for await (const page of this.pages(covered.highest(query.newest ?? Infinity))) await visit(page);
    return covered.size;
  }

  async purge(): Promise<number> {
    if (!this.outbox.stalled) await this.outbox.sync();
    return this.outbox.purge();
  }

  /** A page holds the wanted letters of one read of the outbox, which is about a megabyte. */
  private async *pages(numbers: NumberSet): AsyncGenerator<NumberedLetter[]> {
    let records: OutputRecord[] = [];
    let firstRead = 1;
    let page: NumberedLetter[] = [];
    for (const [first, last] of numbers.runs) {
      for (let number = first; number <= last; number++) {
        if (number >= firstRead + records.length) {
          if (page.length > 0) yield page;
          page = [];
          // It may have been dropped or purged since the listing began.
          if (number <= this.outbox.cursor.delivered) continue;
          records = await this.outbox.read(number - 1);
          firstRead = number;
        }
        page.push({ number, ...parseDeadLetter(records[number - firstRead].payload.toString()) });
      }
    }
    if (page.length > 0) yield page;
  }
}

/** For a workflow that is not running. Retries wait in the journal for the next start. */
export class StoppedLetters implements LetterInspection {
  constructor(
    private readonly dataDir: string,
    private readonly workflow: string,
  ) {}

  deadLetters(filter?: DeadLetterFilter & { limit?: number }): ReturnType<LetterInspection['deadLetters']> {
    return withTemporaryCopy(this.dataDir, this.workflow, (copy) =>
      this.opened(copy, (letters) => letters.list(filter)),
    );
  }

  retryDeadLetters(filter?: DeadLetterFilter): ReturnType<LetterInspection['retryDeadLetters']> {
    return this.opened(this.dataDir, (letters) => letters.retry(filter));
  }

  purgeDeadLetters(): ReturnType<LetterInspection['purgeDeadLetters']> {
    return this.opened(this.dataDir, (letters) => letters.purge());
  }

  private async opened<T>(dataDir: string, use: (letters: DeadLetters) => Promise<T>): Promise<T> {
    const directory = await openDataDirectory(dataDir);
    try {
      // A failed write also rejects the call that waits for it.
      const storage = await directory.workflow(this.workflow, () => {});
      // The plans come before any letter is read, since this is how its secrets become known.
      const plans = await new PlanDocuments<StoredPlan>(storage.plans, directory.keys).read();
      const outbox = await storage.outbox(DEAD_LETTER_OUTBOX);
      const { lastTick, retried } = await readJournalTail(storage, await storage.checkpoints.latest());
      const stamper = new Stamper(storage.journal, lastTick);
      let resent = false;
      const resend: LetterStore['resend'] = (entries, letters) => {
        resent = true;
        stamper.retries(entries.map(forNextStart), letters);
        return storage.journal.sync(true);
      };
      const store = new OutboxLetters(outbox, () => retried, resend);
      // A workflow with no plan never ran, so it has no letter that would need one.
      const answer = await use(new DeadLetters(store, () => plans.at(-1)?.plan as Plan));
      // Files that have ended bring no further tick, and services would hold these records back for ever.
      if (resent && lastTick && Object.values(lastTick.sources).every(({ activity }) => activity === 'ended')) {
        stamper.tick(lastTick.sources, lastTick.turn);
        await storage.journal.sync(true);
      }
      return answer;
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
