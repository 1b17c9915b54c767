/** Listing and retrying dead letters, wherever they are stored. Only a page of them is in memory at a time. */

import { ContraflowError } from '../../base/errors.js';
import { NumberSet } from '../../base/number-set.js';
import { DEAD_LETTER_OUTBOX } from '../../storage/contracts.js';
import { openDataDirectory } from '../../storage/data-directory.js';
import { EntryKind } from '../../storage/entries.js';
import { withTemporaryCopy } from '../../storage/layout.js';
import type { Outbox } from '../../storage/outbox.js';
import type { OutputRecord } from '../../storage/output-records.js';
import { PlanDocuments } from '../../storage/plan-documents.js';
import { isFiniteSource, topicFiltersOf } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import { nextRevision, revisionOf } from '../../workflow/source-revisions.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { topicMatcher } from '../../workflow/topics.js';
import { type Topology, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import { lastHopNode } from '../engine/batch.js';
import { type DeadLetter, jsonWithRecord, MADE_BY_SERVICE, parseDeadLetter } from '../engine/dead-letter.js';
import { ENCODED_INPUT, type Retry, STAGED_INPUT, type StagedRecord } from '../engine/decode.js';
import type { StoredPlan } from '../executor/plan-log.js';
import { type RetryEntry, readJournalTail, Stamper } from '../io/journal.js';
import type { DeadLetterFilter, LetterInspection, StoredDeadLetter } from '../public/handles.js';

const DEFAULT_LIMIT = 100;

export type NumberedLetter = Omit<StoredDeadLetter, 'retried'>;

export interface LetterQuery extends Pick<DeadLetterFilter, 'numbers' | 'includeRetried'> {
  /** The caller needs only so many of the newest, and the store may skip the others. */
  newest?: number;
}

/** Of the letters that are stored. */
export interface LetterCounts {
  retried: number;
  discarded: number;
}

/** A discard is a retry with nothing to send. To tell the two apart, it also marks the letter's number negated. */
const mirrored = ({ runs }: NumberSet): NumberSet => new NumberSet(runs.map(([first, last]) => [-last, -first]));

/** Counts the marks on the letters after that number. */
export function letterCounts(marks: NumberSet, after: number): LetterCounts {
  const stored = (numbers: NumberSet): number => numbers.without(new NumberSet([[-Infinity, after]])).size;
  const discarded = stored(mirrored(marks));
  return { retried: stored(marks) - discarded, discarded };
}

/** The outbox of dead letters on one machine, or their topic in a cluster, with the journal that takes retries. */
export interface LetterStore {
  /** Visits pages of letters, oldest first, and says how many letters the query covers. */
  read(query: LetterQuery, visit: (page: NumberedLetter[]) => Promise<void> | void): Promise<number>;
  /** The marks on letters that were retried or discarded. */
  retried(): NumberSet;
  /** Journals the entries together with a mark on their letters. No later visit finds those unmarked. */
  resend(entries: RetryEntry[], letters: NumberSet): Promise<void>;
  /** Says how many it deleted. */
  purge(): Promise<number>;
}

export class DeadLetters {
  constructor(
    private readonly store: LetterStore,
    private readonly plan: () => Plan,
  ) {}

  async list({
    limit = DEFAULT_LIMIT,
    ...filter
  }: DeadLetterFilter & { limit?: number } = {}): ReturnType<LetterInspection['deadLetters']> {
    if (!(limit >= 0 && Math.floor(limit) === limit)) {
      throw new ContraflowError('BAD_REQUEST', `limit must be a whole number from 0, not ${limit}`);
    }
    checkNumbers(filter);
    const retried = this.store.retried();
    const discarded = mirrored(retried);
    const readsDiscarded = filter.includeRetried && retried.runs[0]?.[0] < 0;
    const allMatch = filter.node === undefined && filter.reason === undefined && !readsDiscarded;
    const newest: NumberedLetter[] = [];
    let matched = 0;
    const covered = await this.store.read({ ...filter, ...(allMatch && { newest: limit }) }, (page) => {
      for (const letter of page.filter((it) => matches(it, filter) && !discarded.has(it.number))) {
        matched++;
        newest.push(letter);
      }
      newest.splice(0, newest.length - limit);
    });
    const letters = newest.map((letter) => ({ ...letter, retried: retried.has(letter.number) }));
    return { total: allMatch ? covered : matched, letters };
  }

  async retry(filter: DeadLetterFilter = {}): ReturnType<LetterInspection['retryDeadLetters']> {
    checkNumbers(filter);
    const left = new Map(filter.numbers?.map((number) => [number, 'there is no dead letter with this number']));
    const includeRetried = filter.numbers !== undefined || filter.includeRetried;
    let retried = 0;
    await this.store.read({ numbers: filter.numbers, includeRetried }, async (page) => {
      // Nothing is awaited between the check and the mark, so two calls cannot both take a letter.
      const [plan, before] = [this.plan(), this.store.retried()];
      const topology = topologyOf(plan);
      const entries = new Map<number, RetryEntry>();
      for (const { number, ...letter } of page) {
        if (before.has(-number)) continue;
        left.delete(number);
        if (!matches(letter, filter)) continue;
        const entry = before.has(number) ? 'it was already retried' : retryEntryOf(letter, plan, topology);
        if (typeof entry === 'string') left.set(number, entry);
        else entries.set(number, entry);
      }
      retried += entries.size;
      if (entries.size > 0) await this.store.resend([...entries.values()], NumberSet.of([...entries.keys()]));
    });
    return { retried, left: [...left].map(([number, why]) => ({ number, why })).sort((a, b) => a.number - b.number) };
  }

  async discard(which: number[] | { through: number }): Promise<{ discarded: number }> {
    const [numbers, through] = Array.isArray(which) ? [which, Infinity] : [undefined, which.through];
    checkNumbers({ numbers: numbers ?? [through] });
    let discarded = 0;
    await this.store.read({ numbers }, async (page) => {
      const chosen = page.map(({ number }) => number).filter((number) => number <= through);
      const waiting = NumberSet.of(chosen).without(this.store.retried());
      discarded += waiting.size;
      if (waiting.size > 0) await this.store.resend([], waiting.with(mirrored(waiting).runs));
    });
    return { discarded };
  }

  async purge(): ReturnType<LetterInspection['purgeDeadLetters']> {
    return { purged: await this.store.purge() };
  }
}

/** Retried or not. `number` is as it was typed. */
export async function oneLetter(letters: LetterInspection, number: string): Promise<StoredDeadLetter> {
  const filter = { numbers: [Number(number)], includeRetried: true };
  const found = /^\d+$/.test(number) ? await letters.deadLetters(filter) : undefined;
  if (!found?.letters.length) throw new ContraflowError('NOT_FOUND', `no dead letter has the number ${number}`);
  return found.letters[0];
}

function checkNumbers({ numbers }: DeadLetterFilter): void {
  const odd = numbers?.find((number) => !Number.isSafeInteger(number) || number < 1);
  if (odd !== undefined) throw new ContraflowError('BAD_REQUEST', `dead letters count from 1; ${odd} is not one`);
}

function matches(letter: DeadLetter, { node, reason }: DeadLetterFilter): boolean {
  return (node ?? letter.node) === letter.node && (reason ?? letter.reason) === letter.reason;
}

/** Gives the journal entry that tries the letter again, or why there can be none. */
export function retryEntryOf(letter: DeadLetter, plan: Plan, topology: Topology): RetryEntry | string {
  const { spec, ids } = plan;
  if (letter.reason === 'source-removed' && !Object.hasOwn(spec.sources, letter.node)) {
    return `its source was removed; add a source named "${letter.node}" first`;
  }
  const node = Object.hasOwn(ids, letter.node) ? topology.get(ids[letter.node]) : undefined;
  if (!node) return `"${letter.node}" is no longer in the workflow`;
  if (letter.noRetry) return letter.noRetry;
  if (letter.reason === 'untracked') return MADE_BY_SERVICE;

  const { message } = letter;
  if (message && node.kind === 'source') {
    if (!takesTopic(spec.sources[node.name], message.topic)) return `"${node.name}" does not read its topic`;
    const payload = Buffer.from(message.payload, message.encoding);
    // A capture has its own clock, which the present time would move far ahead.
    const arrival = isFiniteSource(spec.sources[node.name]) ? letter.time : undefined;
    const raw = {
      topic: message.topic,
      payload,
      arrival,
      file: letter.place?.file,
      line: letter.place?.line,
      revision: revisionOf(plan, node.id),
    };
    return { kind: EntryKind.message, node: node.id, message: raw };
  }
  if (message && node.kind === 'sink') {
    const record = message.encoding === 'utf8' ? jsonObject(message.payload) : undefined;
    return record
      ? recordEntry(node, '', letter.time, record)
      : recordEntry(node, ENCODED_INPUT, letter.time, { message });
  }
  if (message) return `"${node.name}" is now a service, which takes no raw messages`;
  // The record that came by an input may itself be `undefined`.
  if (letter.record === undefined && letter.input === undefined) return 'it holds no record';
  if (node.kind === 'sink') return recordEntry(node, '', letter.time, letter.record);

  const target = node.kind === 'source' ? stepOf(letter, topology) : node;
  if (!target) return `"${node.name}" no longer has the step at which it failed`;
  if (letter.stage) {
    const { key = '', input = '', stage, record } = letter;
    return recordEntry(target, STAGED_INPUT, letter.time, { key, input, stage, record } satisfies StagedRecord);
  }
  // Under the name that it came by, even if that edge has gone: another input's name would misdescribe it.
  return recordEntry(target, letter.input ?? '', letter.time, letter.record);
}

/** A message on another topic would be skipped, and its letter gone. */
function takesTopic(source: SourceSpec, topic: string): boolean {
  const patterns = topicFiltersOf(source);
  return patterns.length === 0 || topicMatcher(patterns)(topic) !== undefined;
}

function recordEntry({ id, name }: TopologyNode, input: string, time: number, record: unknown): RetryEntry {
  const retry: Retry = { node: name, input, time, record };
  return { kind: EntryKind.retry, node: id, message: { payload: jsonWithRecord(retry) } };
}

/** A source's steps share its name. The last hop of a letter's id tells them apart. */
function stepOf({ id, node }: DeadLetter, topology: Topology): TopologyNode | undefined {
  const step = topology.get(lastHopNode(id));
  return step?.name === node && step.kind !== 'source' ? step : undefined;
}

/** A refused message that still reads as a record is encoded anew, so that a corrected topic applies to it. */
function jsonObject(text: string): unknown {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === 'object' ? value : undefined;
  } catch {
    return undefined;
  }
}

/** The dead letters in a data directory, whether their workflow is running or not. */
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
        return storage.journal.sync();
      };
      const store = new OutboxLetters(outbox, () => retried, resend);
      // A workflow with no plan never ran, so it has no letter that would need one.
      const answer = await use(new DeadLetters(store, () => plans.at(-1)?.plan as Plan));
      // Files that have ended bring no further tick, and services would hold these records back for ever.
      if (resent && lastTick && Object.values(lastTick.sources).every(({ activity }) => activity === 'ended')) {
        stamper.tick(lastTick.sources, lastTick.turn);
        await storage.journal.sync();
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
