/** How much of a span the workflow's history covers. */
import { duration } from '../format.js';
import type { Live } from '../live.js';

const HOUR = 3_600_000;
/** The page's clock may differ from the runtime's, and history moves on while a request is under way. */
const MARGIN_MS = 60_000;

export const SPANS = [
  { ms: HOUR, text: 'the last hour' },
  { ms: 6 * HOUR, text: 'the last 6 hours' },
  { ms: 24 * HOUR, text: 'the last 24 hours' },
];

export interface Reach {
  /** As the API takes it. */
  since: string;
  /** Set if history holds less than was wanted. */
  shortfall?: string;
}

/** Gives nothing if no history is kept. */
export function reachOf({ status, now }: Live, wantedMs: number): Reach | undefined {
  const oldest = (status.storage as { history?: { since: number } }).history?.since;
  if (oldest === undefined) return undefined;
  const heldMs = now - oldest;
  if (heldMs >= wantedMs + MARGIN_MS) return { since: `${wantedMs / HOUR}h` };
  return {
    since: new Date(oldest).toISOString(),
    ...(heldMs < wantedMs && { shortfall: `History reaches back only ${duration(heldMs)}.` }),
  };
}
