/** Exponential backoff: how long to wait before the next attempt at something that keeps failing. */

import { setTimeout as sleep } from 'node:timers/promises';

export interface BackoffPolicy {
  readonly firstMs: number;
  readonly longestMs: number;
  /** What each further failure multiplies the delay by. The default is 2. */
  readonly factor?: number;
  /** The share of a delay, from 0 to 1, that chance may take off, so that clients that failed together retry apart. */
  readonly jitter?: number;
}

/** The delay after this many failures in a row, for callers that count failures themselves. */
export function backoffDelay(policy: BackoffPolicy, failures: number, random = Math.random()): number {
  if (failures < 1) return 0;
  const { firstMs, longestMs, factor = 2, jitter = 0 } = policy;
  return Math.min(longestMs, firstMs * factor ** (failures - 1)) * (1 - jitter + jitter * random);
}

/** Counts the failures since the last reset. */
export class Backoff {
  private readonly policy: BackoffPolicy;
  private failures = 0;

  constructor(policy: BackoffPolicy) {
    this.policy = policy;
  }

  /** Counts a failure, and returns the delay before the next attempt. */
  next(): number {
    return backoffDelay(this.policy, ++this.failures);
  }

  /** Counts a failure and waits out its delay. An abort ends the wait early, without an error. */
  async wait(signal?: AbortSignal): Promise<void> {
    await sleep(this.next(), undefined, { signal }).catch(() => {});
  }

  reset(): void {
    this.failures = 0;
  }
}
