/** Beyond this many messages, a sender loses little by waiting for the journal's next ordinary sync. */
const SMALL_WINDOW = 1000;

/**
 * Guesses how many messages a sender leaves unacknowledged before it stops to wait. MQTT does not tell the receiver,
 * and brokers may stay far below the Receive Maximum, so the guess is the most seen so far.
 */
export class SenderWindow {
  peak = 0;
  private unacknowledged = 0;

  received(): void {
    this.peak = Math.max(this.peak, ++this.unacknowledged);
  }

  acknowledged(count: number): void {
    this.unacknowledged -= count;
  }

  /** The sender is probably waiting for us. */
  get exhausted(): boolean {
    return this.unacknowledged > 0 && this.unacknowledged === this.peak && this.peak <= SMALL_WINDOW;
  }
}
