/** Kafka does not tell how many messages it deleted. Uncounted, they would pass for a backlog that never ends. */
import { count, emptyTally } from '../../runtime/engine/outcome.js';
import type { Attempt } from '../attempt.js';
import type { NodeContext } from '../context.js';
import type { SequencerSummary } from '../formats.js';
import { EXPIRED, gapsOf } from '../gaps.js';

const RECOUNT_MS = 1000;

/**
 * Once the sequencer has passed the journal's end, a message that had arrived before and was not taken is lost. Those
 * that came in between hide as many, so the count is repeated, and is exact after any quiet moment.
 */
export async function recountAfterGaps(
  context: NodeContext,
  totals: SequencerSummary['totals'],
  attempt: Attempt,
): Promise<void> {
  const { progress, follower, topics } = context;
  for (;;) {
    await attempt.until(() => false, RECOUNT_MS);
    if (gapsOf(context).count === 0) continue;
    const { arrived } = progress;
    const range = await follower.range(topics.journal, 0).catch(() => undefined);
    if (!range) continue;
    await attempt.until(() => (progress.sequencer?.offset ?? 0) >= range.high);
    for (const id in arrived) {
      const { in: taken, skipped } = progress.sequencer?.totals[id] ?? emptyTally();
      totals[id] ??= emptyTally();
      const uncommitted = (totals[id].skipped[EXPIRED] ?? 0) - (skipped[EXPIRED] ?? 0);
      const lost = arrived[id] - taken - uncommitted;
      if (lost <= 0) continue;
      totals[id].in += lost;
      count(totals[id].skipped, EXPIRED, lost);
    }
  }
}
