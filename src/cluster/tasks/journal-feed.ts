import type { Deleted, Following } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/library.js';
import type { Outgoing } from '../../kafka/writers.js';
import { type Cut, cutEntries } from '../../runtime/executor/epochs.js';
import { EntryCursor } from '../../storage/entries.js';
import type { Traced } from '../../telemetry/tracing.js';
import type { Attempt } from '../attempt.js';
import type { NodeContext } from '../context.js';
import { PIECE_BYTES, type RequestMark, type SequencerSummary, TRACED_HEADER, unstamped } from '../formats.js';
import { EXPIRED, reportGap } from '../gaps.js';
import { isRepeat, requestMarkOf } from './repeats.js';

const READ_AHEAD_BYTES = 16_000_000;

/** The journal topic as entries. A message holds a run of them, so a position is an offset and a count of bytes. */
export class JournalFeed {
  private readonly chunks: {
    offset: number;
    bytes: Buffer;
    traced: Traced;
    deleted?: Deleted;
    request?: RequestMark;
  }[] = [];
  private buffered = 0;
  private readonly reports: Outgoing[] = [];
  private readonly following: Following;

  constructor(
    private readonly context: NodeContext,
    attempt: Attempt,
    /** It is moved on as entries are cut. */
    private readonly position: Pick<SequencerSummary, 'offset' | 'skip' | 'requests' | 'repeats'>,
  ) {
    const { follower, topics, changed } = context;
    let expected = position.offset;
    // A position within a message shows that it was one, and not a transaction's mark.
    const restOf = ({ topic, partition, offset }: KafkaMessage): Deleted | undefined =>
      position.skip > 0 && expected === position.offset && offset > expected
        ? { topic, partition, first: expected, last: offset - 1 }
        : undefined;
    const take = (message: KafkaMessage): void => {
      const deleted = follower.deletedBefore(message, expected) ?? restOf(message);
      expected = message.offset + 1;
      const bytes = unstamped(message);
      const header = message.headers?.find((it) => TRACED_HEADER in it)?.[TRACED_HEADER];
      this.chunks.push({
        offset: message.offset,
        bytes,
        request: requestMarkOf(message),
        traced: header ? JSON.parse(header.toString()) : [],
        deleted,
      });
      this.buffered += bytes.length;
      if (this.buffered > READ_AHEAD_BYTES) this.following.pause(true);
      changed.notify();
    };
    this.following = follower.follow(
      { topic: topics.journal, partition: 0, offset: position.offset },
      take,
      attempt.fail,
    );
    attempt.defer(this.following.stop);
  }

  get hasEntries(): boolean {
    return this.chunks.length > 0;
  }

  /** Of the gaps that cutting has passed. They are committed with the position. */
  takeReports(): Outgoing[] {
    return this.reports.splice(0);
  }

  /** Up to a tick, so many messages, or about a megabyte. */
  cut(first: number, maxMessages: number): Cut {
    const parts: Cut[] = [];
    const traced: Traced = [];
    const { position, chunks } = this;
    let [next, messages, size] = [first, 0, 0];
    while (chunks.length > 0 && messages < maxMessages && size < PIECE_BYTES && !parts.at(-1)?.tick) {
      const { offset, bytes, deleted, request } = chunks[0];
      if (deleted) {
        const held = `messages that were never processed, which their sources count as skipped (${EXPIRED})`;
        this.reports.push(...reportGap(this.context, { ...deleted, node: 'journal', held }));
        chunks[0].deleted = undefined;
        position.skip = 0;
      }
      if (request && position.skip === 0 && isRepeat(position, request)) position.skip = bytes.length;
      const part = cutEntries(bytes.subarray(position.skip), next, maxMessages - messages, Infinity);
      parts.push(part);
      traced.push(...tracedIn(part, chunks[0].traced, position.skip));
      [next, messages, size] = [part.last + 1, messages + part.messages, size + part.entries.length];
      Object.assign(position, { offset, skip: position.skip + part.entries.length });
      if (position.skip < bytes.length) continue;
      Object.assign(position, { offset: offset + 1, skip: 0 });
      this.buffered -= bytes.length;
      chunks.shift();
    }
    if (this.buffered < READ_AHEAD_BYTES / 2) this.following.pause(false);
    const letters = parts.flatMap((part) => part.retries?.letters ?? []);
    const entries = new Uint8Array(Buffer.concat(parts.map((part) => part.entries)));
    const retries = parts.some((part) => part.retries) ? { nodes: new Set<number>(), letters } : undefined;
    const arrivals = parts.flatMap((part) => part.arrivals ?? []);
    return { first, last: next - 1, messages, entries, tick: parts.at(-1)?.tick, retries, arrivals, traced };
  }
}

/** From byte offsets in a message, of which `part` begins at `skip`, to places in the journal. */
function tracedIn(part: Cut, byOffset: Traced, skip: number): Traced {
  const cursor = new EntryCursor(part.entries);
  let seq = part.first - 1;
  return byOffset
    .filter(([offset]) => offset >= skip && offset < skip + part.entries.length)
    .map(([offset, ...rest]) => {
      while (cursor.end <= offset - skip && cursor.next()) seq++;
      return [seq, ...rest];
    });
}
