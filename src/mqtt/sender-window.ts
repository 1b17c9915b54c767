/** Beyond this many messages, a sender loses little by waiting for the journal's next ordinary sync. */
const SMALL_WINDOW = 1000;
/** A sender with a window below this may stand idle while it is not read, unless it has long left that unused. */
const NARROW_WINDOW = 64;
const CALM_MESSAGES = 200;
/** A sender that goes on this soon after an acknowledgement was probably waiting for it. */
const PROMPT_MS = 5;
/** So was one that has this many unanswered, however far away it is. */
const BURST = 8;

/**
 * Guesses how many messages a sender leaves unacknowledged before it stops to wait. MQTT does not tell the receiver,
 * and brokers may stay far below the Receive Maximum, so the guess is the most seen so far.
 */
export class SenderWindow {
  private peak = 0;
  private unacknowledged = 0;
  private sinceFull = Infinity;
  private answeredAt: number | undefined;
  private prompt = false;

  received(): void {
    if (this.answeredAt !== undefined) this.prompt = performance.now() - this.answeredAt < PROMPT_MS;
    this.answeredAt = undefined;
    this.peak = Math.max(this.peak, ++this.unacknowledged);
    this.sinceFull = this.unacknowledged === this.peak ? 0 : this.sinceFull + 1;
  }

  acknowledged(count: number): void {
    this.unacknowledged -= count;
    this.answeredAt ??= performance.now();
  }

  /** The sender would probably go on sending while it is not read. */
  get hasRoom(): boolean {
    return !this.full && (this.peak >= NARROW_WINDOW || this.sinceFull >= CALM_MESSAGES);
  }

  /** The sender is probably waiting for us. A device that reports now and then is not, or each would cost a sync. */
  get exhausted(): boolean {
    return this.full && (this.prompt || this.peak >= BURST);
  }

  private get full(): boolean {
    return this.unacknowledged > 0 && this.unacknowledged === this.peak && this.peak <= SMALL_WINDOW;
  }
}
