/** How much of a span the workflow's history covers. */
import { duration } from '../format.js';
import type { Live } from '../live.js';

const HOUR = 3_600_000;
/** History moves on between a preview and its change. */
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
  const { history } = status.storage;
  if (!history) return undefined;
  const heldMs = now - history.since;
  const isAccepted = history.whole || heldMs >= wantedMs + MARGIN_MS;
  return {
    // The oldest moment itself counts as deleted.
    since: isAccepted ? `${wantedMs / HOUR}h` : new Date(history.since + 1).toISOString(),
    ...(heldMs < wantedMs && { shortfall: `History reaches back only ${duration(heldMs)}.` }),
  };
}
