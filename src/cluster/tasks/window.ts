/** How much work a sequencer keeps in flight. */

const TARGET_MS = 1000;
const MAX_MESSAGES = 100_000;
const MAX_EPOCHS = 256;
/** A window that left in one round would also finish in one, and the replicas would idle until the next came. */
const ROUNDS_A_WINDOW = 4;

/**
 * Keeps about a second of work in flight, and enough to feed every replica. The rest waits in the journal. It goes by
 * how long epochs take, since most of that time is Kafka's, and no service's cost shows it.
 */
export class Window {
  private limit = 0;
  private messages = 0;
  private readonly epochs: { epoch: number; messages: number; crowded: boolean; sentAt: number; inFlight: number }[] =
    [];
  /** The quickest that an epoch with messages has been lately: what hops and one record cost with no queue. */
  private baseMs = Infinity;
  /** The late epoch that last made the window smaller. */
  private cut = { at: 0, tookMs: Infinity, inFlight: 0, inVain: false };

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
    this.messages += messages;
    this.epochs.push({ epoch, messages, crowded, sentAt: now, inFlight: this.messages });
  }

  finished(through: number, now: number): void {
    while (this.epochs.length > 0 && this.epochs[0].epoch <= through) {
      const { messages, crowded, sentAt, inFlight } = this.epochs.shift() as Window['epochs'][number];
      this.messages -= messages;
      if (messages === 0) continue;
      const tookMs = now - sentAt;
      this.baseMs = Math.min(this.baseMs, tookMs);
      if (tookMs <= this.baseMs + Math.max(TARGET_MS, this.baseMs)) {
        if (sentAt > this.cut.at) this.cut.inFlight = 0;
        if (crowded) this.limit = Math.min(MAX_MESSAGES, Math.max(this.limit, 2 * this.floor()) + messages);
      } else if (sentAt > this.cut.at) {
        // If two cuts in a row made it no quicker, the delay is not a queue's: a hop or a service has become slower for good.
        const inVain = inFlight <= 0.8 * this.cut.inFlight && tookMs >= 0.95 * this.cut.tookMs;
        if (inVain) this.baseMs *= 1.25;
        if ((inVain && this.cut.inVain) || inFlight <= 2 * this.floor())
          this.baseMs = Math.max(this.baseMs, tookMs - TARGET_MS / 2);
        this.limit = Math.floor(this.limit * 0.7);
        this.cut = { at: now, tookMs, inFlight, inVain };
      }
    }
  }
}
