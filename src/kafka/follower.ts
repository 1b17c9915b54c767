/** One consumer that reads many partitions, each for its own listener. Only committed messages are seen. */
import type { KafkaConnectionSpec } from '../workflow/spec.js';
import type { Consumer, KafkaMessage, Position, Session } from './session.js';
import { CALL_MS, consumerSession, reached } from './session.js';

export const BEGINNING = -2;

const BATCH = 2000;
const QUICKEST_POLL_MS = 2;
const SLOWEST_POLL_MS = 20;

export interface Following {
  /** A few messages may still arrive after a pause. */
  pause(paused: boolean): void;
  stop(): void;
}

/** Offsets of one partition, both included. */
export interface Deleted {
  topic: string;
  partition: number;
  first: number;
  last: number;
}

interface Entry {
  listener(message: KafkaMessage): void;
  failed(error: unknown): void;
}

const keyOf = ({ topic, partition }: Position): string => `${partition} ${topic}`;

/** It polls, because the library's flowing mode ends at the first error and tells nobody. */
export class Follower {
  private readonly entries = new Map<string, Entry>();
  /** They wait for the poll under way, whose messages belong to the assignment before them. */
  private edits: (() => void)[] = [];
  private closed = false;
  private readonly polling: Promise<void>;

  private constructor(private readonly session: Session<Consumer>) {
    this.polling = this.poll();
  }

  static async open(connection: KafkaConnectionSpec, group: string): Promise<Follower> {
    const defaults = { 'fetch.wait.max.ms': 100, 'fetch.queue.backoff.ms': 5, 'queued.max.messages.kbytes': 8192 };
    const needed = {
      'group.id': group,
      'isolation.level': 'read_committed',
      'enable.auto.commit': false,
      'auto.offset.reset': 'earliest',
    };
    const tuned = { defaults: { ...defaults, 'fetch.error.backoff.ms': 50 }, needed };
    return new Follower(await reached(consumerSession(connection, tuned, CALL_MS)));
  }

  /** A later call for the same partition takes it over. A listener that throws is stopped, and `failed` is told. */
  follow(from: Required<Position>, listener: Entry['listener'], failed: Entry['failed']): Following {
    const [{ entries }, consumer] = [this, this.session.client];
    const key = keyOf(from);
    const place = [{ topic: from.topic, partition: from.partition }];
    let live = true;
    let held = false;
    const edit = (work: () => void): void =>
      void this.edits.push(() => {
        try {
          work();
        } catch (error) {
          failed(error);
        }
      });
    const stop = (): void => {
      live = false;
      edit(() => entries.get(key) === entry && entries.delete(key) && consumer.incrementalUnassign(place));
    };
    const entry: Entry = {
      listener: (message) => live && listener(message),
      failed(error) {
        stop();
        failed(error);
      },
    };
    edit(() => {
      if (entries.has(key)) consumer.incrementalUnassign(place);
      entries.set(key, entry);
      // A pause outlives its assignment.
      consumer.resume(place);
      consumer.incrementalAssign([from]);
    });
    const pause = (paused: boolean): void => {
      if (paused === held) return;
      held = paused;
      edit(() => entries.get(key) === entry && (paused ? consumer.pause(place) : consumer.resume(place)));
    };
    return { pause, stop };
  }

  /** `high` stops at the first open transaction. */
  async range(topic: string, partition: number): Promise<{ low: number; high: number }> {
    const { lowOffset, highOffset } = await this.session.range(topic, partition);
    return { low: lowOffset, high: highOffset };
  }

  /** What Kafka has deleted from that position on. Reading would skip it in silence. */
  async deletedFrom({ topic, partition, offset }: Required<Position>): Promise<Deleted | undefined> {
    const { low } = await this.range(topic, partition);
    return low > offset ? { topic, partition, first: offset, last: low - 1 } : undefined;
  }

  /** The same for the offsets that a message has skipped, by what came with it. Transactions leave holes too. */
  deletedBefore({ topic, partition, offset }: KafkaMessage, expected: number): Deleted | undefined {
    // What follows a message may be only the mark that ended its transaction.
    if (offset <= expected + 1) return undefined;
    const end = Math.min(offset, this.session.client.getWatermarkOffsets(topic, partition).lowOffset);
    return end > expected + 1 ? { topic, partition, first: expected, last: end - 1 } : undefined;
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.polling;
    await this.session.close();
  }

  private async poll(): Promise<void> {
    const { session } = this;
    for (let waitMs = 0; !this.closed; ) {
      for (const edit of this.edits.splice(0)) edit();
      // The library retries by itself whatever can be retried.
      const messages = await session
        .call<KafkaMessage[]>((done) => session.client.consume(BATCH, done))
        .catch(() => []);
      for (const message of messages) {
        const entry = this.entries.get(keyOf(message));
        try {
          entry?.listener(message);
        } catch (error) {
          entry?.failed(error);
        }
      }
      waitMs = messages.length > 0 ? QUICKEST_POLL_MS : Math.min(SLOWEST_POLL_MS, waitMs + 1);
      if (messages.length < BATCH) await new Promise((resolve) => setTimeout(resolve, waitMs));
    }
  }
}
