/** Lists and retries the dead letters in their outbox, with about a megabyte of them in memory at a time. */
import { ContraflowError } from '../../base/errors.js';
import { NumberSet } from '../../base/number-set.js';
import type { Outbox } from '../../storage/contracts.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { Plan } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import { type DeadLetter, parseDeadLetter } from '../engine/dead-letter.js';
import type { DeadLetterFilter, LetterInspection, StoredDeadLetter } from './inspection-types.js';
import { type RetryEntry, retryEntryOf } from './retry-entry.js';

export const DEFAULT_LIMIT = 100;

export function matches(letter: DeadLetter, { node, reason }: DeadLetterFilter): boolean {
  return (node ?? letter.node) === letter.node && (reason ?? letter.reason) === letter.reason;
}

export type NumberedLetter = Omit<StoredDeadLetter, 'retried'>;

/** The workflow that takes retries, as it stands at each call. */
export interface RetryTarget {
  plan(): Plan;
  retried(): NumberSet;
  /** Marks the letters at once, and resolves when the entries are on disk. */
  send(entries: RetryEntry[], letters: NumberSet): Promise<void>;
}

export class LetterShelf {
  constructor(private readonly outbox: Outbox) {}

  /** Those of the numbers that exist, or all. Only a letter on disk is sure to keep its number in a crash. */
  async stored(numbers: number[] | undefined): Promise<NumberSet> {
    const odd = numbers?.find((number) => !Number.isSafeInteger(number) || number < 1);
    if (odd !== undefined) throw new ContraflowError('BAD_REQUEST', `dead letters count from 1; ${odd} is not one`);
    if (!this.outbox.stalled) await this.outbox.sync();
    const kept = new NumberSet([[this.outbox.cursor.delivered + 1, this.outbox.synced]]);
    return numbers ? NumberSet.of(numbers.filter((number) => kept.has(number))) : kept;
  }

  async list(
    { limit = DEFAULT_LIMIT, ...filter }: DeadLetterFilter & { limit?: number },
    retried: NumberSet,
  ): Promise<{ total: number; letters: StoredDeadLetter[] }> {
    if (!(limit >= 0 && Math.floor(limit) === limit)) {
      throw new ContraflowError('BAD_REQUEST', `limit must be a whole number from 0, not ${limit}`);
    }
    const stored = await this.stored(filter.numbers);
    const candidates = filter.includeRetried ? stored : stored.without(retried);
    const allMatch = filter.node === undefined && filter.reason === undefined;
    const newest: NumberedLetter[] = [];
    let matched = 0;
    for await (const page of this.pages(allMatch ? candidates.highest(limit) : candidates, filter)) {
      matched += page.length;
      for (const letter of page) newest.push(letter);
      newest.splice(0, newest.length - limit);
    }
    const letters = newest.map((letter) => ({ ...letter, retried: retried.has(letter.number) }));
    return { total: allMatch ? candidates.size : matched, letters };
  }

  async retry(filter: DeadLetterFilter, target: RetryTarget): ReturnType<LetterInspection['retryDeadLetters']> {
    const stored = await this.stored(filter.numbers);
    const left = [...new Set(filter.numbers)]
      .filter((number) => !stored.has(number))
      .map((number) => ({ number, why: 'there is no dead letter with this number' }));
    const reportsRetried = filter.numbers !== undefined || filter.includeRetried;
    let retried = 0;
    for await (const page of this.pages(reportsRetried ? stored : stored.without(target.retried()), filter)) {
      // Nothing is awaited between the check and the mark, so two calls cannot both take a letter.
      const plan = target.plan();
      const topology = topologyOf(plan);
      const entries: RetryEntry[] = [];
      const numbers: number[] = [];
      for (const { number, ...letter } of page) {
        const entry = target.retried().has(number) ? 'it was already retried' : retryEntryOf(letter, plan, topology);
        if (typeof entry === 'string') left.push({ number, why: entry });
        else {
          entries.push(entry);
          numbers.push(number);
        }
      }
      if (entries.length > 0) await target.send(entries, NumberSet.of(numbers));
      retried += entries.length;
    }
    return { retried, left: left.sort((a, b) => a.number - b.number) };
  }

  /** The letters with these numbers that match, oldest first. */
  async *pages(numbers: NumberSet, filter: DeadLetterFilter): AsyncGenerator<NumberedLetter[]> {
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
        const letter = parseDeadLetter(records[number - firstRead].payload.toString());
        if (matches(letter, filter)) page.push({ number, ...letter });
      }
    }
    if (page.length > 0) yield page;
  }
}
