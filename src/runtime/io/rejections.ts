/** Records that a destination refuses: telling a bad record from an outage, and keeping the bad ones as dead letters. */

import { isUtf8 } from 'node:buffer';
import { backoffDelay } from '../../base/backoff.js';
import { redact } from '../../base/redaction.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { Outbox } from '../../storage/outbox.js';
import { type OutputRecord, writeOutputRecord } from '../../storage/output-records.js';
import { type DeadLetter, deadLetterJson } from '../engine/dead-letter.js';

export const REJECTED = 'rejected';
const PAUSES = { firstMs: 250, longestMs: 5000 };
/** A record with none behind it is bad if the one before was accepted this recently, and it is refused for this long. */
const RECENT_MS = 5000;
const ALONE_MS = 10_000;
/** When the input has ended no record will come to tell, so a run this short, after accepted records, is bad. */
const LAST_RECORDS = 10;

export interface Rejection {
  record: OutputRecord;
  error: string;
  /** The sink knows that the record is at fault, so no other need show it. */
  forGood?: boolean;
}

export function rejectionJson(node: string, { record, error }: Rejection): string {
  return deadLetterJson({
    id: record.id,
    node,
    reason: REJECTED,
    error: redact(error),
    time: Date.now(),
    ...contentOf(record),
  });
}

/** Resolves once they are on disk. */
export function keepRejections(deadLetters: Outbox, node: string, rejections: Rejection[]): Promise<void> {
  const out = new ByteWriter();
  for (const rejection of rejections) writeOutputRecord(out, rejection.record.id, '', rejectionJson(node, rejection));
  // They come from no journal entry, so the mark that replay goes by stays where it is.
  deadLetters.append(deadLetters.through, { count: rejections.length, bytes: out.bytes() });
  return deadLetters.sync();
}

/** JSON with no topic is kept as a record, and anything else as the message that was sent. */
function contentOf({ route, payload }: OutputRecord): Pick<DeadLetter, 'record' | 'message'> {
  try {
    if (route === '') return { record: JSON.parse(payload.toString()) };
  } catch {
    // It is in another format.
  }
  const encoding = isUtf8(payload) ? 'utf8' : 'base64';
  return { message: { topic: route, payload: payload.toString(encoding), encoding } };
}

/** A sink and its outbox, for the life of one sink object. */
interface Destination {
  /** How many records the outbox has ever held. */
  available(): number;
  /** No more will come, and the destination has accepted some. */
  atEnd(): boolean;
  /** The sink was retired, or the outbox has dropped the run's first record. */
  interrupted(): boolean;
  read(from: number): Promise<OutputRecord[]>;
  /** Sends it alone. Gives nothing if it is accepted. */
  offer(record: OutputRecord, position: number): Promise<Rejection | undefined>;
  /** `down` is false while the record is more likely at fault. */
  waiting(problem: string, down: boolean): void;
  until(holds: () => boolean, limitMs: number): Promise<void>;
}

export type Diagnosis =
  /** It has accepted the run's first record after all. */
  | { kind: 'mended' }
  /** It works, so a record before `end` that it refuses once more is bad. It has the one at `end` if `endDelivered`. */
  | { kind: 'working'; end: number; endDelivered: boolean };

/**
 * Records in a row that a destination has refused, with none accepted since. Either they are bad, or it refuses
 * everything and is down. No answer says which, so the first is tried again and again, and between tries those behind
 * the run are offered one at a time. They are offered in order, so that none overtakes a good record.
 */
export class RefusedRun {
  private readonly began = performance.now();
  private readonly afterRecent: boolean;
  private pauses = 0;
  private ahead: { from: number; records: OutputRecord[] } = { from: 0, records: [] };

  constructor(
    /** The positions in the outbox of the first record, and of the one after the last. */
    readonly first: number,
    private end: number,
    private rejection: Rejection,
    /** When the destination last accepted a record, on the monotonic clock. */
    acceptedAt: number,
    /** How many more are offered before the next pause. It doubles, so that a run of any length is passed. */
    private offers: number,
  ) {
    this.afterRecent = this.began - acceptedAt < RECENT_MS;
  }

  /** Gives nothing if it is interrupted. It may then be called again. */
  async judge(destination: Destination): Promise<Diagnosis | undefined> {
    while (!destination.interrupted()) {
      if (this.pauses > 0) {
        const again = await destination.offer(this.rejection.record, this.first);
        if (!again) return { kind: 'mended' };
        this.rejection = again;
        if (this.isSurelyBad(destination)) return { kind: 'working', end: this.end, endDelivered: false };
      }
      if (await this.offerMore(destination)) return { kind: 'working', end: this.end, endDelivered: true };
      if (!destination.interrupted()) await this.pause(destination);
    }
    return undefined;
  }

  private get length(): number {
    return this.end - this.first;
  }

  private isSurelyBad({ available, atEnd }: Destination): boolean {
    if (this.end < available()) return false;
    if (atEnd()) return this.length <= LAST_RECORDS;
    return this.length === 1 && this.afterRecent && performance.now() - this.began >= ALONE_MS;
  }

  /** Says whether the record at `end` was accepted. */
  private async offerMore(destination: Destination): Promise<boolean> {
    for (let left = this.offers; left > 0; left--, this.end++) {
      if (this.end >= destination.available() || destination.interrupted()) return false;
      if (this.end >= this.ahead.from + this.ahead.records.length) {
        this.ahead = { from: this.end, records: await destination.read(this.end) };
        if (destination.interrupted()) return false;
      }
      if (!(await destination.offer(this.ahead.records[this.end - this.ahead.from], this.end))) return true;
    }
    this.offers *= 2;
    return false;
  }

  private pause(destination: Destination): Promise<void> {
    const { error } = this.rejection;
    const alone = this.length === 1;
    const problem = alone
      ? `A record was refused, and waits until the next shows whether the destination takes any: ${error}`
      : `The destination refuses every record: ${error}`;
    destination.waiting(problem, !(alone && this.afterRecent));
    // One bad record must not delay the next.
    return destination.until(
      () => destination.interrupted() || (alone && destination.available() > this.end),
      backoffDelay(PAUSES, ++this.pauses),
    );
  }
}
