/** The embedded broker's retained messages, within a budget. */
import { inMib, MAX_RETAINED_BYTES } from '../base/limits.js';
import { covers, isValidTopic } from './broker-filters.js';
import type { ClientLog } from './broker-log.js';
import { AFTER_TRIM, hasExpired, type Message, ofHeaviestUser } from './broker-message.js';
import type { Change } from './broker-store.js';

export class RetainedMessages {
  /** By topic, with the one that has gone longest without an update first. */
  private readonly messages = new Map<string, Message>();
  private bytes = 0;

  constructor(
    private readonly record: (change: Change) => void,
    private readonly log: ClientLog,
  ) {}

  /** An empty payload clears the topic. */
  set(message: Message): void {
    this.bytes -= this.messages.get(message.topic)?.size ?? 0;
    this.messages.delete(message.topic);
    if (message.payload.length > 0) {
      this.messages.set(message.topic, message);
      this.bytes += message.size;
    }
    this.record({ type: 'retain', message });
  }

  matching(filter: string): Message[] {
    const candidates = isValidTopic(filter) ? [this.messages.get(filter) ?? []].flat() : [...this.messages.values()];
    return candidates.filter((message) => covers(filter, message.topic) && !hasExpired(message));
  }

  makeRoom(): void {
    if (this.bytes <= MAX_RETAINED_BYTES) return;
    const isOver = (): boolean => this.bytes > MAX_RETAINED_BYTES * AFTER_TRIM;
    while (isOver()) {
      const messages = ofHeaviestUser(this.messages.values(), ({ size }) => size);
      for (const message of messages) if (isOver()) this.set({ ...message, payload: Buffer.alloc(0) });
      this.log.warn(
        { user: messages[0].user },
        `The embedded broker drops the oldest retained messages, since they take more than the limit of ${inMib(MAX_RETAINED_BYTES)}`,
      );
    }
  }

  *snapshot(): Generator<Change> {
    for (const message of this.messages.values()) yield { type: 'retain', message };
  }
}
