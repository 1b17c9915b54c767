import { type Duration, toMilliseconds } from '../base/quantities.js';
import type { TurnScope } from './ambient.js';

export interface StateOptions {
  /** Forgets a key's state this long, in event time, after it was last written. Left out: never. */
  ttl?: Duration;
}

export function timeToLive({ ttl }: StateOptions): number {
  return ttl === undefined ? Infinity : toMilliseconds(ttl);
}

export function expiryOf(turn: TurnScope, ttl: number): number {
  return Math.max(turn.time, turn.fired) + ttl;
}
