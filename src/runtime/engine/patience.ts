/** The rule: a change waits for calls that are slow, and not for calls that hang. */
import type { CallPatience } from '../../operators/ambient.js';

/** How long a call may run, at the least, before it is taken to hang. */
const REPLACED_MS = 3000;
const STAYING_MS = 30_000;
const AFTER_A_TIMEOUT_MS = 1000;
const TIMES_THE_SLOWEST = 3;
const MEMORY = 0.95;

/** Holds for the whole thread. While a change waits, it names the services that the change replaces or removes. */
export const urgency: { replaced: string[] | undefined } = { replaced: undefined };

/** One version's replicas share it, so that each knows how slow a call can be. */
export class Patience implements CallPatience {
  private slowestMs = 0;

  constructor(private readonly service: string) {}

  answered(tookMs: number): void {
    this.slowestMs = Math.max(this.slowestMs * MEMORY, tookMs);
  }

  limitMs(afterTimeout: boolean): number {
    const { replaced } = urgency;
    if (!replaced) return Infinity;
    const least = afterTimeout ? AFTER_A_TIMEOUT_MS : replaced.includes(this.service) ? REPLACED_MS : STAYING_MS;
    return Math.max(least, TIMES_THE_SLOWEST * this.slowestMs);
  }
}
