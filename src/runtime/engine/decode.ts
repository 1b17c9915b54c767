/** Turns journal entries into records: messages by their source's decoder, and retried dead letters as they are. */

import { isUtf8 } from 'node:buffer';
import { messageOf } from '../../base/errors.js';
import type { Codecs, DecodeOutput, Decoder, MessageParts } from '../../formats/codec.js';
import { EntryCursor, EntryKind, type JournalledMessage } from '../../storage/entries.js';
import { fileOf } from '../../workflow/connectors.js';
import type { EarlierSource, Plan } from '../../workflow/plan.js';
import { nextRevision, REVISIONS, revisionOf } from '../../workflow/source-revisions.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { addressed, type Topology, wayTo } from '../../workflow/topology.js';
import { type EarlyRecord, type EpochTimes, type EventTimes, earlyId, sampleTimes } from '../time/senders.js';
import { Batch, hopBase } from './batch.js';
import { type DeadLetter, parseWithRecord } from './dead-letter.js';
import { NarrowRecord } from './narrow-record.js';
import { countSkip, noteWarning, Outcome } from './outcome.js';
import { tracker } from './turn-tracker.js';

class TooFarAhead extends Error {}

interface Failure {
  reason: 'decode' | 'future' | 'source-removed';
  error: string;
}

/** Past this many bad parts of one message, the rest share a letter for each reason. */
const MOST_PART_LETTERS = 1000;

/** One source's share of an epoch. */
export class DecodedSource implements DecodeOutput {
  readonly outcome = new Outcome();
  private readonly early: EarlyRecord[] = [];
  private readonly batch: Batch = this.outcome.output();
  private readonly hop: number;
  /** The settings under which the message in hand arrived. */
  private received: DecodingSource | undefined;
  private seq = 0;
  private arrival = 0;
  private firstRow = 0;
  private partLetters = 0;
  /** Counted only if the message or part in hand decodes to its end. */
  private readonly skips: string[] = [];

  constructor(
    private readonly id: number,
    private readonly source: DecodingSource | undefined,
    private readonly refused: ReadonlySet<string> | undefined,
    /** The only fields that its readers want, if they can say. */
    private readonly wanted?: ReadonlySet<string>,
  ) {
    this.hop = hopBase({ id, depth: 0 });
  }

  get eventTimes(): EventTimes | undefined {
    return this.source && this.batch.length > 0 ? sampleTimes(this.batch, this.source.spec, this.early) : undefined;
  }

  take(message: EntryCursor, seq: number, received = this.source): void {
    const { fault } = message;
    this.received = received;
    this.seq = seq;
    this.arrival = message.arrival;
    this.firstRow = this.batch.length;
    this.partLetters = 0;
    if (!this.source || !received)
      this.reject(message, { reason: 'source-removed', error: 'its source was removed while it waited' });
    else if (fault !== undefined) this.reject(message, { reason: 'decode', error: fault });
    else {
      const wanted = received === this.source && received.decode.narrows ? this.wanted : undefined;
      const failure = this.decode(received.decode, message, message, '', wanted);
      if (failure) this.reject(message, failure);
    }
  }

  record(value: unknown, time: number): void {
    const ahead = time - this.arrival;
    if (!(ahead <= (this.received as DecodingSource).spec.maxAhead)) {
      if (!Number.isFinite(time) || this.refused?.has(earlyId(this.seq, time))) {
        throw new TooFarAhead(
          `its time is ${Math.round(ahead / 1000)} s ahead of its arrival, and more than the source's maxAhead ahead of most other senders`,
        );
      }
      this.early.push({ row: this.batch.length, seq: this.seq });
    }
    const index = this.batch.length - this.firstRow;
    this.batch.step(this.seq).step(this.hop + index);
    this.batch.push(value, time);
  }

  skip(reason: string): void {
    this.skips.push(reason);
  }

  warn(message: string, subject?: string): void {
    noteWarning(this.outcome.tally, message, subject);
  }

  /** Decodes an entry, or the part of it that `place` names. Gives the failure of one that has no parts. */
  private decode(
    decoder: Decoder,
    entry: EntryCursor,
    message: JournalledMessage,
    place: string,
    wanted?: ReadonlySet<string>,
  ): Failure | undefined {
    const { early, batch, skips } = this;
    const rows = batch.length;
    const earlyRows = early.length;
    try {
      decoder(message, this, wanted);
      if (wanted && batch.length === rows + 1)
        batch.markNarrow(rows, new NarrowRecord(batch.narrowValue(rows), decoder, entry.bytes, entry.start));
      if (skips.length > 0) for (const reason of skips.splice(0)) countSkip(this.outcome.tally, reason);
      return undefined;
    } catch (error) {
      batch.truncate(rows);
      early.length = earlyRows;
      skips.length = 0;
      // An error may list the record's fields.
      if (wanted) return this.decode(decoder, entry, message, place);
      const parts = decoder.split?.(message);
      if (!parts)
        return { reason: error instanceof TooFarAhead ? 'future' : 'decode', error: place + messageOf(error) };
      this.decodeParts(decoder, entry, parts, place);
      return undefined;
    }
  }

  /** A bad part's letter holds a message of that part alone, so its retry repeats no other. */
  private decodeParts(decoder: Decoder, entry: EntryCursor, parts: MessageParts, place: string): void {
    const shared = new Map<string, { first: Failure; indexes: number[] }>();
    const [{ arrival, retained }, topic] = [entry, entry.topic()];
    for (let index = 0; index < parts.count; index++) {
      tracker.beat();
      const payload = parts.payload([index]);
      const part = { arrival, retained, topic: () => topic, payload: () => payload, text: () => payload.toString() };
      const failure = this.decode(decoder, entry, part, `${place}${parts.noun} ${index + 1} of ${parts.count}: `);
      if (!failure) continue;
      if (this.partLetters++ < MOST_PART_LETTERS) this.reject(entry, failure, payload);
      else if (shared.has(failure.reason)) shared.get(failure.reason)?.indexes.push(index);
      else shared.set(failure.reason, { first: failure, indexes: [index] });
    }
    for (const { first, indexes } of shared.values()) {
      const more = indexes.length > 1 ? `; this letter holds ${indexes.length - 1} more that failed` : '';
      this.reject(entry, { ...first, error: first.error + more }, parts.payload(indexes));
    }
  }

  private reject(message: EntryCursor, { reason, error }: Failure, bytes = message.payload()): void {
    const file = this.received && fileOf('sources', this.received.spec);
    const encoding = isUtf8(bytes) ? 'utf8' : 'base64';
    const topic = message.fault === undefined ? message.topic() : '';
    this.outcome.reject({
      id: `${this.seq}`,
      node: this.received?.name ?? `#${this.id}`,
      reason,
      error,
      place: file === undefined ? undefined : { file: message.file ?? file, line: message.line || undefined },
      time: message.arrival,
      message: { topic, payload: bytes.toString(encoding), encoding },
      ...(message.fault !== undefined && { noRetry: 'its source could not make a whole message of it' }),
    });
  }
}

/**
 * Decodes a range of the journal. Every source gets an outcome, by id, even if it had no message. Early records pass
 * at first; if the clock then refuses some, the range is decoded again with their ids.
 */
export function decodeEntries(
  entries: Uint8Array,
  first: number,
  decoders: Decoders,
  retries?: RetriedRecords,
  refused?: ReadonlySet<string>,
  wantedOf?: (source: number) => ReadonlySet<string> | undefined,
): Map<number, DecodedSource> {
  const began = performance.now();
  const decoded = new Map<number, DecodedSource>();
  for (const [id, source] of decoders.sources) decoded.set(id, new DecodedSource(id, source, refused, wantedOf?.(id)));
  const shareOf = (id: number): DecodedSource => {
    let share = decoded.get(id);
    if (!share) {
      share = new DecodedSource(id, undefined, refused);
      decoded.set(id, share);
    }
    return share;
  };
  const cursor = new EntryCursor(entries);
  let messages = 0;
  for (let seq = first; cursor.next(); seq++) {
    if (cursor.kind === EntryKind.retry) retries?.take(cursor, seq);
    if (cursor.kind !== EntryKind.message) continue;
    const id = cursor.source;
    const counted = shareOf(id);
    const earlier = decoders.earlier(id, cursor.revision);
    // It is counted where it arrived, even if another source takes it.
    counted.outcome.tally.in++;
    (earlier?.heir === undefined ? counted : shareOf(earlier.heir)).take(cursor, seq, earlier);
    messages++;
  }
  for (const [id, { decode }] of decoders.sources) {
    const census = decode.census?.();
    if (census) shareOf(id).outcome.tally.census = census;
  }
  const msPerMessage = (performance.now() - began) / Math.max(1, messages);
  for (const { outcome } of decoded.values()) {
    outcome.tally.out = outcome.output().length;
    outcome.tally.cpuMs = msPerMessage * outcome.tally.in;
  }
  return decoded;
}

export function eventTimesOf(decoded: Map<number, DecodedSource>): EpochTimes {
  const times: EpochTimes = {};
  for (const [id, { eventTimes }] of decoded) if (eventTimes) times[id] = eventTimes;
  return times;
}

export interface DecodingSource {
  name: string;
  spec: SourceSpec;
  decode: Decoder;
}

export interface EarlierDecoding extends DecodingSource {
  /** The id of the source whose readers get its records. Left out: there is none. */
  heir: number | undefined;
}

/** A plan's decoders: one for each source, and one for each earlier revision of which a message turns up. */
export class Decoders {
  /** By id. */
  readonly sources: Map<number, DecodingSource>;
  private readonly replaced = new Map<number, { source: EarlierSource; decoding?: EarlierDecoding }>();

  constructor(
    private readonly plan: Plan,
    private readonly codecs: Codecs,
  ) {
    const sources = Object.entries(plan.spec.sources);
    this.sources = new Map(
      sources.map(([name, spec]) => [plan.ids[name], { name, spec, decode: codecs.decoder(spec) }]),
    );
    for (const source of plan.earlierSources ?? []) {
      const isBack = this.sources.has(source.id) && revisionOf(plan, source.id) === source.revision;
      if (!isBack) this.replaced.set(source.id * REVISIONS + source.revision, { source });
    }
    // A retry made while stopped names the next revision, which a source that was then renamed or removed never got.
    for (const source of (plan.earlierSources ?? []).filter(({ id }) => !this.sources.has(id))) {
      const next = source.id * REVISIONS + nextRevision(source.revision);
      if (!this.replaced.has(next)) this.replaced.set(next, { source });
    }
  }

  /** It gives nothing for a source's present revision. */
  earlier(id: number, revision: number): EarlierDecoding | undefined {
    const found = this.replaced.size > 0 ? this.replaced.get(id * REVISIONS + revision) : undefined;
    if (!found || found.decoding) return found?.decoding;
    const { name, settings: spec } = found.source;
    const heir = Object.hasOwn(this.plan.spec.sources, name) ? this.plan.ids[name] : undefined;
    found.decoding = { name, spec, heir, decode: this.codecs.decoder(spec) };
    return found.decoding;
  }
}

/**
 * Retry entries. One that names a node holds a record for it. One under the source `RETRIES` lists the dead letters
 * that the entries written with it came from, so a letter is marked if and only if its retry is on disk.
 */

/** Retried records are counted like the messages of a source, under an id that no node has. */
export const RETRIES = 0;

/** The input by which a sink takes a dead letter's `message`, to send as it is. No edge can have this name. */
export const ENCODED_INPUT = '\0encoded';

/** The input by which a service takes a `StagedRecord`. */
export const STAGED_INPUT = '\0staged';

export type StagedRecord = Required<Pick<DeadLetter, 'key' | 'input' | 'stage' | 'record'>>;

/** The payload of a retry entry, as `jsonWithRecord` writes it. */
export interface Retry {
  /** The node's name, for the dead letter that this becomes if the node has gone. */
  node: string;
  input: string;
  time: number;
  record: unknown;
}

export function listsRetriedLetters(entry: EntryCursor): boolean {
  return entry.kind === EntryKind.retry && entry.source === RETRIES;
}

/** The retried records of an epoch. */
export class RetriedRecords {
  readonly outcome = new Outcome();
  /** By the id of the node that they are for, one for each input. */
  readonly batches = new Map<number, Batch[]>();

  constructor(private readonly topology: Topology) {}

  take(entry: EntryCursor, seq: number): void {
    if (listsRetriedLetters(entry)) return;
    const { node, input, time, record } = parseWithRecord<Retry>(entry.text());
    this.outcome.tally.in++;
    const to = wayTo(this.topology, entry.source);
    if (to === undefined) {
      const content = input === ENCODED_INPUT || input === STAGED_INPUT ? (record as object) : { input, record };
      const error = `"${node}" was removed while this retry waited`;
      this.outcome.reject({ id: `${seq}`, node, reason: 'node-removed', error, time, ...content });
      return;
    }
    const name = to === entry.source ? input : addressed(entry.source, input);
    const batches = this.batches.get(entry.source) ?? [];
    const batch = batches.find((other) => other.input === name) ?? new Batch().named(name);
    if (batch.length === 0) this.batches.set(entry.source, [...batches, batch]);
    batch.step(seq).push(record, time);
  }
}
