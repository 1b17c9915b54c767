/** A compacted topic as a map of JSON values, which every node keeps a copy of. */

import { randomUUID } from 'node:crypto';
import type { Condition } from '../base/waiting.js';
import { BEGINNING, type Follower, type Following } from '../kafka/follower.js';
import type { KafkaMessage } from '../kafka/session.js';
import type { Outgoing, Writer } from '../kafka/writers.js';
import { jsonValue, readJson } from './formats.js';

const BARRIER = 'barrier';
const CATCH_UP_MS = 30_000;

export interface Row<T> {
  key: string;
  offset: number;
  value: T;
}

export class Table {
  /** Rises with every message, for those who cache what they derive. */
  version = 0;
  private readonly rows = new Map<string, { message: KafkaMessage; value?: unknown }>();
  private readonly barriers = new Set<string>();
  private readonly listeners: ((key: string) => void)[] = [];
  private readonly following: Following;

  constructor(
    readonly topic: string,
    follower: Follower,
    private readonly writer: Writer,
    private readonly changed: Condition,
    failed: (error: unknown) => void,
  ) {
    this.following = follower.follow(
      { topic, partition: 0, offset: BEGINNING },
      (message) => this.take(message),
      failed,
    );
  }

  /** The listener is told each key that is written or deleted from here on. */
  watch(listener: (key: string) => void): void {
    this.listeners.push(listener);
  }

  close(): void {
    this.following.stop();
  }

  /** The value is shared: never alter it. */
  get<T>(key: string): T | undefined {
    const row = this.rows.get(key);
    if (row) row.value ??= readJson(row.message);
    return row?.value as T | undefined;
  }

  keys(prefix: string): string[] {
    return [...this.rows.keys()].filter((key) => key.startsWith(prefix));
  }

  /** In the order in which they were written. */
  list<T>(prefix: string): Row<T>[] {
    return this.keys(prefix).map((key) => ({
      key,
      offset: this.rows.get(key)?.message.offset as number,
      value: this.get<T>(key) as T,
    }));
  }

  /** For a transaction. `undefined` deletes the key. */
  message(key: string, value: unknown): Outgoing {
    return { topic: this.topic, partition: 0, key, value: value === undefined ? null : jsonValue(value) };
  }

  async put(key: string, value: unknown): Promise<void> {
    await this.writer.send(this.message(key, value));
  }

  /** Resolves once this copy holds all that was committed before the call, or once `isMoot` holds. */
  async catchUp(isMoot = (): boolean => false): Promise<void> {
    const mark = randomUUID();
    this.barriers.add(mark);
    try {
      // A deletion, so that compaction clears it away, under a key of its own, so that no other barrier replaces it.
      await this.put(`${BARRIER}/${mark}`, undefined);
      await this.changed.until(() => !this.barriers.has(mark) || isMoot(), CATCH_UP_MS);
      if (this.barriers.has(mark) && !isMoot()) throw new Error(`the topic ${this.topic} could not be read to its end`);
    } finally {
      this.barriers.delete(mark);
    }
  }

  private take(message: KafkaMessage): void {
    const key = String(message.key);
    if (key.startsWith(BARRIER)) this.barriers.delete(key.slice(BARRIER.length + 1));
    else {
      this.rows.delete(key);
      if (message.value) this.rows.set(key, { message });
      this.version++;
      for (const listener of this.listeners) listener(key);
    }
    this.changed.notify();
  }
}
