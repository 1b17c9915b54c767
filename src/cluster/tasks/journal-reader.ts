/** Reads the journal topic as a log of entries, and accounts for what Kafka's retention took from it. */

import { NumberSet } from '../../base/number-set.js';
import type { Deleted, Following } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/session.js';
import type { Outgoing } from '../../kafka/writers.js';
import { type Cut, count, emptyTally } from '../../runtime/index.js';
import type { EntryRange, LogReader } from '../../storage/contracts.js';
import { EntryCursor, EntryKind, entryEnd, type Tick } from '../../storage/entries.js';
import type { Traced } from '../../telemetry/tracing.js';
import { isFiniteSource, isPosted } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import type { Attempt } from '../attempt.js';
import type { NodeContext } from '../context.js';
import {
  PIECE_BYTES,
  REQUEST_HEADER,
  type RequestMark,
  type SequencerSummary,
  TRACED_HEADER,
  unstamped,
} from '../formats.js';
import { EXPIRED, gapsOf, reportGap } from '../gaps.js';

const READ_AHEAD_BYTES = 16_000_000;
/** A claim whose request was never stored leaves a gap between runs. */
const MAX_REQUEST_RUNS = 1000;

export type JournalPosition = Pick<SequencerSummary, 'seq' | 'offset' | 'skip' | 'requests' | 'repeats'>;

/** The entries of one Kafka message. */
interface Chunk {
  offset: number;
  first: number;
  count: number;
  bytes: Buffer;
  /** How many of the message's bytes lie before `bytes`. */
  skip: number;
  /** What Kafka deleted just before it, and the requests that are known once it is passed. */
  deleted?: Deleted;
  known: Pick<JournalPosition, 'requests' | 'repeats'>;
}

/** A message holds a run of entries, so a position is an offset and a count of bytes. It reads on from one. */
export class KafkaLogReader implements LogReader {
  readable: number;
  private readonly chunks: Chunk[] = [];
  private buffered = 0;
  private expected: number;
  private known: Chunk['known'];
  private readonly following: Following;

  constructor(
    private readonly context: NodeContext,
    attempt: Attempt,
    /** `passTo` moves it on. */
    private readonly position: JournalPosition,
    private readonly traced: (...entry: Traced[number]) => void = () => {},
  ) {
    const { seq, offset, requests, repeats } = position;
    this.readable = seq - 1;
    this.expected = offset;
    this.known = { requests, repeats };
    const from = { topic: context.topics.journal, partition: 0, offset };
    this.following = context.follower.follow(from, (message) => this.take(message), attempt.fail);
    attempt.defer(this.following.stop);
  }

  /** Kafka has deleted some of what it has yet to pass. */
  get hasGap(): boolean {
    return this.chunks.some(({ deleted }) => deleted);
  }

  async read(from: number): Promise<EntryRange> {
    const parts: Buffer[] = [];
    let [next, size] = [from, 0];
    for (const chunk of this.chunks) {
      if (size >= PIECE_BYTES) break;
      if (chunk.first + chunk.count <= next) continue;
      parts.push(chunk.bytes.subarray(startOf(chunk, next)));
      size += chunk.bytes.length;
      next = chunk.first + chunk.count;
    }
    return { first: from, count: next - from, bytes: Buffer.concat(parts) };
  }

  /** Lets go of the entries before `seq`. Gives the reports of any gaps among them, to be committed with the position. */
  passTo(seq: number): Outgoing[] {
    const { chunks, position } = this;
    const reports: Outgoing[] = [];
    position.seq = seq;
    for (let [chunk] = chunks; chunk && chunk.first + Math.min(1, chunk.count) <= seq; [chunk] = chunks) {
      const held = `messages that were never processed, which their sources count as skipped (${EXPIRED})`;
      if (chunk.deleted) reports.push(...reportGap(this.context, { ...chunk.deleted, node: 'journal', held }));
      chunk.deleted = undefined;
      const isWhole = chunk.first + chunk.count <= seq;
      const place = isWhole
        ? { offset: chunk.offset + 1, skip: 0 }
        : { offset: chunk.offset, skip: chunk.skip + startOf(chunk, seq) };
      Object.assign(position, place, chunk.known);
      if (!isWhole) break;
      this.buffered -= chunk.bytes.length;
      chunks.shift();
    }
    if (this.buffered < READ_AHEAD_BYTES / 2) this.following.pause(false);
    return reports;
  }

  private take(message: KafkaMessage): void {
    const { context, position, expected } = this;
    const { topic, partition, offset } = message;
    const resumes = position.skip > 0 && expected === position.offset;
    // A position within a message shows that it was one, and not a transaction's mark.
    const rest = resumes && offset > expected ? { topic, partition, first: expected, last: offset - 1 } : undefined;
    const deleted = context.follower.deletedBefore(message, expected) ?? rest;
    this.expected = offset + 1;

    const whole = unstamped(message);
    const request = headerOf<RequestMark>(message, REQUEST_HEADER);
    const skip = resumes && !deleted ? position.skip : request && this.isRepeat(request) ? whole.length : 0;
    const traced = headerOf<Traced>(message, TRACED_HEADER);
    const first = this.readable + 1;
    for (let at = skip; at < whole.length; at = entryEnd(whole, at)) {
      this.readable++;
      const trace = traced?.find(([start]) => start === at);
      if (trace) this.traced(this.readable, trace[1], trace[2]);
    }
    const bytes = whole.subarray(skip);
    this.chunks.push({ offset, first, count: this.readable + 1 - first, bytes, skip, deleted, known: this.known });
    this.buffered += bytes.length;
    if (this.buffered > READ_AHEAD_BYTES) this.following.pause(true);
    context.changed.notify();
  }

  /** Two nodes may both journal a request with one `Idempotency-Key`. The first passes, and the rest are dropped. */
  private isRepeat({ number, lost = number, source, messages }: RequestMark): boolean {
    const { requests, repeats } = this.known;
    const passed = new NumberSet(requests);
    const isRepeat = passed.has(number);
    this.known = {
      // A lost claim's offset is never a request's number, so it only closes a gap.
      requests: passed.with(NumberSet.of([number, lost]).runs).runs.slice(-MAX_REQUEST_RUNS),
      repeats: isRepeat ? { ...repeats, [source]: (repeats?.[source] ?? 0) + messages } : repeats,
    };
    return isRepeat;
  }
}

function startOf({ first, bytes }: Chunk, seq: number): number {
  let at = 0;
  for (let entry = first; entry < seq; entry++) at = entryEnd(bytes, at);
  return at;
}

function headerOf<T>({ headers }: KafkaMessage, name: string): T | undefined {
  const header = headers?.find((it) => name in it)?.[name];
  return header === undefined ? undefined : (JSON.parse(header.toString()) as T);
}

/** Kafka does not tell how many messages it deleted. Uncounted, they would pass for a backlog that never ends. */

const RECOUNT_MS = 1000;

/**
 * Once the sequencer has passed the journal's end, a message that had arrived before and was not taken is lost. Those
 * that came in between hide as many, so the count is repeated, and is exact after any quiet moment.
 */
export async function recountAfterGaps(
  context: NodeContext,
  totals: SequencerSummary['totals'],
  attempt: Attempt,
): Promise<void> {
  const { progress, follower, topics } = context;
  for (;;) {
    await attempt.until(() => false, RECOUNT_MS);
    if (gapsOf(context).count === 0) continue;
    const { arrived } = progress;
    const range = await follower.range(topics.journal, 0).catch(() => undefined);
    if (!range) continue;
    await attempt.until(() => (progress.sequencer?.offset ?? 0) >= range.high);
    for (const id in arrived) {
      const { in: taken, skipped } = progress.sequencer?.totals[id] ?? emptyTally();
      totals[id] ??= emptyTally();
      const uncommitted = (totals[id].skipped[EXPIRED] ?? 0) - (skipped[EXPIRED] ?? 0);
      const lost = arrived[id] - taken - uncommitted;
      if (lost <= 0) continue;
      totals[id].in += lost;
      count(totals[id].skipped, EXPIRED, lost);
    }
  }
}

/** Twice the time between a quiet reader's ticks. */
const QUIET_TICK_MS = 2000;

/** Makes a journal that many nodes have written read as if one machine had written it. */
export class TickMerger {
  /** The sources that sent messages since the last tick. */
  private readonly heard = new Set<number>();

  constructor(private readonly known: Pick<SequencerSummary, 'sources' | 'wall'>) {}

  /** Alters the cut, which must be the next one. */
  merge(cut: Cut, plan: Plan): void {
    const { known, heard } = this;
    const live = new Set(
      Object.keys(plan.spec.sources).flatMap((name) => (isFiniteSource(plan.spec.sources[name]) ? [] : plan.ids[name])),
    );
    for (const entry = new EntryCursor(cut.entries); entry.next(); ) {
      if (entry.kind !== EntryKind.message || !live.has(entry.source)) continue;
      heard.add(entry.source);
      // Any node may write a message just behind a tick that it has not seen, and on arrival time that would be late.
      if (entry.arrival < known.wall) entry.arrival = known.wall;
    }
    if (!cut.tick) return;
    cut.tick = mergedTick(known, cut.tick, heard, plan);
    heard.clear();
  }
}

/**
 * Each zone's reader ticks for its own sources, and any node may take HTTP requests. This gives the tick that a single
 * reader of them all would have written. `heard` are the sources that sent messages since the last tick.
 */
export function mergedTick(
  known: Pick<SequencerSummary, 'sources' | 'wall'>,
  tick: Tick,
  heard: Set<number>,
  plan: Plan,
): Tick {
  const wall = Math.max(known.wall, tick.wall);
  const sources: SequencerSummary['sources'] = {};
  const merged: Tick = { wall, sources: {}, ...(tick.tables && { tables: tick.tables }) };
  for (const [name, spec] of Object.entries(plan.spec.sources)) {
    const { idleTimeout } = spec;
    const id = plan.ids[name];
    const before = known.sources[id] ?? { activity: 'active', toldAt: wall, heardAt: wall };
    const told = tick.sources[id];
    const source = {
      ...before,
      ...(told && { activity: told.activity, toldAt: wall }),
      ...(heard.has(id) && { heardAt: wall }),
    };
    sources[id] = source;
    let { activity } = source;
    if (isPosted(spec)) activity = wall - source.heardAt < idleTimeout ? 'active' : 'idle';
    // A site that is cut off must not hold the others' windows open. A file's reader is silent only while it waits.
    else if (!isFiniteSource(spec) && wall - source.toldAt > idleTimeout + QUIET_TICK_MS) activity = 'offline';
    merged.sources[id] = told?.unlinked ? { activity, unlinked: true } : { activity };
  }
  Object.assign(known, { sources, wall });
  return merged;
}
