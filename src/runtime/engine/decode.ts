import { isUtf8 } from 'node:buffer';
import { messageOf } from '../../errors.js';
import { EntryCursor, EntryKind } from '../../storage/entries.js';
import type { SourceSpec } from '../../workflow/spec.js';
import type { DecodeOutput, Decoder } from '../connectors.js';
import type { Batch } from './batch.js';
import { countSkip, Outcome } from './outcome.js';
import { hopBase } from './path.js';
import type { RetriedRecords } from './retry.js';

export interface DecodingSource {
  name: string;
  spec: SourceSpec;
  decode: Decoder;
}

class TooFarAhead extends Error {}

/** One source's share of an epoch. */
export class DecodedSource implements DecodeOutput {
  readonly outcome = new Outcome();
  /** The newest event time among its records. */
  newest = -Infinity;
  private readonly batch: Batch = this.outcome.output();
  private readonly hop: number;
  private seq = 0;
  private arrival = 0;
  private firstRow = 0;

  constructor(
    private readonly id: number,
    private readonly source: DecodingSource | undefined,
  ) {
    this.hop = hopBase({ id, depth: 0 });
  }

  take(message: EntryCursor, seq: number): void {
    const { newest, source } = this;
    this.outcome.tally.in++;
    if (!source) {
      this.reject(message, seq, 'source-removed', 'its source was removed while it waited');
      return;
    }
    if (message.fault !== undefined) {
      this.reject(message, seq, 'decode', message.fault);
      return;
    }
    this.seq = seq;
    this.arrival = message.arrival;
    this.firstRow = this.batch.length;
    try {
      source.decode(message, this);
    } catch (error) {
      this.batch.truncate(this.firstRow);
      this.newest = newest;
      this.reject(message, seq, error instanceof TooFarAhead ? 'future' : 'decode', messageOf(error));
    }
  }

  record(value: unknown, time: number): void {
    const ahead = time - this.arrival;
    if (!(ahead <= (this.source as DecodingSource).spec.maxAhead)) {
      throw new TooFarAhead(
        `its time is ${Math.round(ahead / 1000)} s ahead of its arrival, which is more than the source's maxAhead`,
      );
    }
    if (time > this.newest) this.newest = time;
    const index = this.batch.length - this.firstRow;
    this.batch.step(this.seq).step(this.hop + index);
    this.batch.push(value, time);
  }

  skip(reason: string): void {
    countSkip(this.outcome.tally, reason);
  }

  private reject(message: EntryCursor, seq: number, reason: string, error: string): void {
    const spec = this.source?.spec;
    const bytes = message.payload();
    const encoding = isUtf8(bytes) ? 'utf8' : 'base64';
    const topic = message.fault === undefined ? message.topic() : '';
    this.outcome.reject({
      id: `${seq}`,
      node: this.source?.name ?? `#${this.id}`,
      reason,
      error,
      place: spec?.type === 'file' ? { file: spec.path, line: message.line || undefined } : undefined,
      time: message.arrival,
      message: { topic, payload: bytes.toString(encoding), encoding },
      ...(message.fault !== undefined && { noRetry: 'its source could not make a whole message of it' }),
    });
  }
}

/** Decodes a range of the journal. Every source gets an outcome, by id, even if it had no message. */
export function decodeEntries(
  entries: Uint8Array,
  first: number,
  sources: Map<number, DecodingSource>,
  retries?: RetriedRecords,
): Map<number, DecodedSource> {
  const began = performance.now();
  const decoded = new Map<number, DecodedSource>();
  for (const [id, source] of sources) decoded.set(id, new DecodedSource(id, source));
  const cursor = new EntryCursor(entries);
  let messages = 0;
  for (let seq = first; cursor.next(); seq++) {
    if (cursor.kind === EntryKind.retry) retries?.take(cursor, seq);
    if (cursor.kind !== EntryKind.message) continue;
    let source = decoded.get(cursor.source);
    if (!source) {
      source = new DecodedSource(cursor.source, undefined);
      decoded.set(cursor.source, source);
    }
    source.take(cursor, seq);
    messages++;
  }
  const msPerMessage = (performance.now() - began) / Math.max(1, messages);
  for (const { outcome } of decoded.values()) {
    outcome.tally.out = outcome.output().length;
    outcome.tally.cpuMs = msPerMessage * outcome.tally.in;
  }
  return decoded;
}

/** The newest event time of each source that gave a record. */
export function newestOf(decoded: Map<number, DecodedSource>): Record<number, number> {
  const times: Record<number, number> = {};
  for (const [id, { newest }] of decoded) if (newest > -Infinity) times[id] = newest;
  return times;
}
