/**
 * The rule: of the requests with one `Idempotency-Key`, the first to write a claim to the requests topic decides its
 * body, and that claim's offset is the request's number. The sequencer passes each number once.
 */
import { MAX_REMEMBERED_REQUESTS } from '../../base/limits.js';
import { keyReused, type RequestKey } from '../../runtime/io/once/request-keys.js';
import type { NodeContext } from '../context.js';
import { jsonValue, readJson } from '../formats.js';

const READ_MS = 10_000;
const FORGET_EVERY = 1024;

export interface Claim {
  number: number;
  /** The offset of this node's own claim, if another came first. */
  lost?: number;
}

export class Claims {
  /** By key, oldest first. */
  private readonly first = new Map<string, { number: number; body: string }>();
  /** By key, the offsets of this node's claims that are not yet read back. */
  private readonly making = new Map<string, Promise<number>>();
  /** The last offset read, once this node follows the topic. */
  private read: number | undefined;

  constructor(private readonly context: NodeContext) {}

  /** Throws if the key came with another body. */
  async claim({ key, body }: RequestKey): Promise<Claim> {
    let own: number | undefined;
    if (!this.first.has(key)) {
      const making = this.making.get(key) ?? this.make({ key, body }).finally(() => this.making.delete(key));
      this.making.set(key, making);
      own = await making;
    }
    const first = this.first.get(key);
    if (!first) throw new Error(`the topic ${this.context.topics.requests} could not be read to its end`);
    if (first.body !== body) throw keyReused();
    return { number: first.number, lost: own === first.number ? undefined : own };
  }

  private async make({ key, body }: RequestKey): Promise<number> {
    const { writer, topics, changed } = this.context;
    const offset = await writer.send({ topic: topics.requests, partition: 0, key, value: jsonValue(body) });
    if (this.read === undefined) this.follow(Math.max(0, offset - MAX_REMEMBERED_REQUESTS));
    await changed.until(() => (this.read ?? -1) >= offset, READ_MS);
    return offset;
  }

  private follow(offset: number): void {
    const { follower, topics, changed } = this.context;
    this.read = -1;
    follower.follow(
      { topic: topics.requests, partition: 0, offset },
      (message) => {
        const key = String(message.key);
        if (!this.first.has(key)) this.first.set(key, { number: message.offset, body: readJson(message) });
        if (message.offset % FORGET_EVERY === 0) this.forgetBefore(message.offset - MAX_REMEMBERED_REQUESTS);
        this.read = message.offset;
        changed.notify();
      },
      () => {
        this.read = undefined;
      },
    );
  }

  private forgetBefore(offset: number): void {
    for (const [key, { number }] of this.first) {
      if (number >= offset) return;
      this.first.delete(key);
    }
  }
}
