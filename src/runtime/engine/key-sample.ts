const MOST = 8;

/** A few of the keys that passed since it was last emptied, each record having had the same chance. */
export class KeySample {
  private keys: string[] = [];
  private seen = 0;
  private random = 1;

  note(key: string): void {
    if (this.seen++ < MOST) {
      this.keys.push(key);
      return;
    }
    // A generator of its own, since a service's tests may count on the sequence of a mocked `Math.random`.
    this.random = (Math.imul(this.random, 1664525) + 1013904223) | 0;
    const place = ((this.random >>> 8) / 2 ** 24) * this.seen;
    if (place < MOST) this.keys[Math.floor(place)] = key;
  }

  take(): string[] | undefined {
    if (this.seen === 0) return undefined;
    const { keys } = this;
    this.keys = [];
    this.seen = 0;
    return keys;
  }
}
