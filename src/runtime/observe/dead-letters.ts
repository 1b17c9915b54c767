/** Lists and retries the dead letters in their outbox, with about a megabyte of them in memory at a time. */
import { ContraflowError } from '../../base/errors.js';
import { NumberSet } from '../../base/number-set.js';
import type { Outbox } from '../../storage/contracts.js';
import { EntryKind, type RawMessage } from '../../storage/entries.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { Plan } from '../../workflow/plan.js';
import { revisionOf } from '../../workflow/source-revisions.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { topicMatcher } from '../../workflow/topics.js';
import { type Topology, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import { type DeadLetter, jsonWithRecord, MADE_BY_SERVICE, parseDeadLetter } from '../engine/dead-letter.js';
import { ENCODED_INPUT, type Retry, STAGED_INPUT, type StagedRecord } from '../engine/retry.js';
import type { DeadLetterFilter, LetterInspection, StoredDeadLetter } from '../public/handles.js';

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

export class OutboxLetters {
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

/** From a dead letter to the journal entry that tries it again. */

export interface RetryEntry {
  kind: typeof EntryKind.message | typeof EntryKind.retry;
  node: number;
  message: RawMessage;
}

/** Gives the entry, or why there can be none. */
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
    const arrival = spec.sources[node.name].type === 'file' ? letter.time : undefined;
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
  const patterns = source.type === 'mqtt' || source.type === 'file' ? source.topic : undefined;
  return !patterns || topicMatcher(patterns)(topic) !== undefined;
}

function recordEntry({ id, name }: TopologyNode, input: string, time: number, record: unknown): RetryEntry {
  const retry: Retry = { node: name, input, time, record };
  return { kind: EntryKind.retry, node: id, message: { payload: jsonWithRecord(retry) } };
}

/** A source's steps share its name. The last hop of a letter's id tells them apart. */
function stepOf({ id, node }: DeadLetter, topology: Topology): TopologyNode | undefined {
  const step = topology.get(Number(/-(\d+)\.\d+$/.exec(id)?.[1]));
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
