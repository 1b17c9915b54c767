/**
 * While a session holds a new filter and an old one that it overlaps, the broker may send a message once for each. That
 * lasts from the first SUBACK to the last UNSUBACK, and the copies come one after the other.
 */
export class CopyFilter {
  private overlapping = false;
  private previous: { topic: Buffer; payload: Buffer } | undefined;

  constructor(
    private readonly matchesOld: (topic: string) => unknown,
    private unsubscribes: number,
  ) {}

  subscribed(): void {
    this.overlapping = true;
  }

  /** Says whether that was the last of the old filters. */
  unsubscribed(): boolean {
    return --this.unsubscribes === 0;
  }

  isCopy(topic: Buffer, payload: Buffer): boolean {
    if (!this.overlapping) return false;
    const copy = this.previous?.topic.equals(topic) === true && this.previous.payload.equals(payload);
    const mayBeCopied = !copy && this.matchesOld(topic.toString());
    this.previous = mayBeCopied ? { topic: Buffer.from(topic), payload: Buffer.from(payload) } : undefined;
    return copy;
  }
}
