/** Finds a key that is too much for the one replica that can ever hold it. */
import type { HotKey } from '../../runtime/public/scaling.js';
import type { ServiceLoad } from './load.js';

const LEAST_SHARE = 0.25;
/** Replicas that the key alone would keep busy. It cools at less than it heats at, so that it is reported once. */
const HOT_ABOVE = 0.9;
const COOL_BELOW = 0.6;
/** Cheaper records would not be spread over replicas whatever their keys. */
const LEAST_MS = 0.05;
/** A share from a sample wanders, and the pool's limit should not wander with it. */
const SHARE_MOVED = 0.15;

export function hotKeyOf({ topKey, rate, cost }: ServiceLoad, before: HotKey | undefined): HotKey | undefined {
  if (!topKey || !cost) return before;
  const ms = cost.cpuMs + cost.waitMs;
  const busy = (topKey.share * rate * ms) / 1000;
  if (!before) return ms >= LEAST_MS && topKey.share >= LEAST_SHARE && busy > HOT_ABOVE ? topKey : undefined;
  if (busy < COOL_BELOW || topKey.share < LEAST_SHARE / 2) return undefined;
  return topKey.key === before.key && Math.abs(topKey.share - before.share) < SHARE_MOVED ? before : topKey;
}

/** With this many, the other keys go as fast as the hot one lets them. */
export function replicasBeside({ share }: HotKey): number {
  return Math.ceil(1 / share);
}

export function describeHotKey(hot: HotKey): string {
  const part = `${Math.round(hot.share * 100)}% of the records`;
  return `The key ${JSON.stringify(hot.key)} has ${part} and fills the one replica that can hold it, so the pool stops at ${replicasBeside(hot)}.`;
}
