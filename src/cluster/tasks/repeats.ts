/** Two nodes may both journal a request with one `Idempotency-Key`. The sequencer passes the first and drops the rest. */

import { NumberSet } from '../../base/number-set.js';
import type { KafkaMessage } from '../../kafka/library.js';
import { REQUEST_HEADER, type RequestMark, type SequencerSummary } from '../formats.js';

/** A claim whose request was never stored leaves a gap between runs. */
const MAX_RUNS = 1000;

export function requestMarkOf(message: KafkaMessage): RequestMark | undefined {
  const header = message.headers?.find((it) => REQUEST_HEADER in it)?.[REQUEST_HEADER];
  return header === undefined ? undefined : (JSON.parse(header.toString()) as RequestMark);
}

/** Notes the request in the summary, and says whether it was there already. */
export function isRepeat(summary: Pick<SequencerSummary, 'requests' | 'repeats'>, mark: RequestMark): boolean {
  const passed = new NumberSet(summary.requests);
  // A lost claim's offset is never a request's number, so it only closes a gap.
  summary.requests = passed.with(NumberSet.of([mark.number, mark.lost ?? mark.number]).runs).runs.slice(-MAX_RUNS);
  if (!passed.has(mark.number)) return false;
  summary.repeats = { ...summary.repeats, [mark.source]: (summary.repeats?.[mark.source] ?? 0) + mark.messages };
  return true;
}
