/** Requests a second. */
export const DEFAULT_RATE_LIMIT = 10_000;

/** A token bucket for each kind of caller, which holds one second's worth. The kinds must be few. */
export class RateLimit {
  private readonly buckets = new Map<string, { left: number; at: number }>();

  constructor(readonly perSecond: number) {}

  admits(caller: string, now: number = performance.now()): boolean {
    const { perSecond } = this;
    const { left, at } = this.buckets.get(caller) ?? { left: perSecond, at: now };
    const available = Math.min(perSecond, left + ((now - at) * perSecond) / 1000);
    this.buckets.set(caller, { left: available >= 1 ? available - 1 : available, at: now });
    return available >= 1;
  }
}
