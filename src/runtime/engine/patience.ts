/** A service's calls to the outside world: which of them are slow, and how long a change lets them run. */

import { messageOf } from '../../base/errors.js';
import type { CallPatience, OpenCall } from '../../operators/ambient.js';

/** How long a call may run, at the least, before it is taken to hang. */
const REPLACED_MS = 3000;
const STAYING_MS = 30_000;
const AFTER_A_TIMEOUT_MS = 1000;
const TIMES_THE_SLOWEST = 3;
const MEMORY = 0.95;

/** Holds for the whole thread. While a change waits, it names the services that the change replaces or removes. */
export const urgency: { replaced: string[] | undefined } = { replaced: undefined };

/** The call that a service has waited for the longest. */
export interface Delay {
  service: string;
  waitedMs: number;
  failures: number;
  error?: string;
}

/** A change waits for calls that are slow, and not for calls that hang. One version's replicas share what they learn. */
export class Patience implements CallPatience {
  readonly slowCalls = new Set<OpenCall>();
  private slowestMs = 0;

  constructor(private readonly service: string) {}

  get isReplaced(): boolean {
    return urgency.replaced?.includes(this.service) ?? false;
  }

  get delay(): Delay | undefined {
    const [oldest] = this.slowCalls;
    if (!oldest) return undefined;
    const { began, failures, error } = oldest;
    const waitedMs = performance.now() - began;
    return { service: this.service, waitedMs, failures, ...(failures > 0 && { error: withCause(error) }) };
  }

  answered(tookMs: number): void {
    this.slowestMs = Math.max(this.slowestMs * MEMORY, tookMs);
  }

  limitMs(afterTimeout: boolean): number {
    if (!urgency.replaced) return Infinity;
    const least = afterTimeout ? AFTER_A_TIMEOUT_MS : this.isReplaced ? REPLACED_MS : STAYING_MS;
    return Math.max(least, TIMES_THE_SLOWEST * this.slowestMs);
  }
}

/** `fetch` says only that it failed. */
function withCause(error: unknown): string {
  const cause = error instanceof Error ? error.cause : undefined;
  return cause === undefined ? messageOf(error) : `${messageOf(error)}: ${messageOf(cause)}`;
}
