/** The rule: keep about a second of work in flight, and enough to feed every replica. The rest waits in the journal. */

const TARGET_MS = 1000;
const MAX_MESSAGES = 100_000;
const MAX_EPOCHS = 256;
/** A window that left in one round would also finish in one, and the replicas would idle until the next came. */
const ROUNDS_A_WINDOW = 4;

/** The epochs that the sequencer has sent and not every task has finished. */
export class Window {
  private limit = 0;
  private messages = 0;
  private readonly epochs: { epoch: number; messages: number; crowded: boolean; sentAt: number }[] = [];
  /** The quickest that an epoch with messages has been lately: what hops and one record cost with no queue. */
  private baseMs = Infinity;
  private cutAt = 0;

  /** `floor` is how many messages the replicas could work on at once. */
  constructor(private readonly floor: () => number) {}

  /** How many messages the next round may hold. */
  get room(): number {
    const limit = Math.max(this.limit, 2 * this.floor());
    if (this.isFull) return 0;
    return Math.max(0, Math.min(limit - this.messages, Math.ceil(limit / ROUNDS_A_WINDOW)));
  }

  get isFull(): boolean {
    return this.epochs.length >= MAX_EPOCHS;
  }

  /** `crowded`: more was waiting, so a larger window would be used. */
  sent(epoch: number, messages: number, crowded: boolean, now: number): void {
    this.epochs.push({ epoch, messages, crowded, sentAt: now });
    this.messages += messages;
  }

  finished(through: number, now: number): void {
    while (this.epochs.length > 0 && this.epochs[0].epoch <= through) {
      const { messages, crowded, sentAt } = this.epochs.shift() as Window['epochs'][number];
      this.messages -= messages;
      if (messages === 0) continue;
      const tookMs = now - sentAt;
      this.baseMs = Math.min(this.baseMs, tookMs);
      if (tookMs <= TARGET_MS + this.baseMs) {
        if (crowded) this.limit = Math.min(MAX_MESSAGES, Math.max(this.limit, 2 * this.floor()) + messages);
      } else if (sentAt > this.cutAt) {
        this.limit = Math.floor(this.limit * 0.7);
        // A service may have become slower for good.
        this.baseMs *= 1.25;
        this.cutAt = now;
      }
    }
  }
}
