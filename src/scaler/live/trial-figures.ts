/** What a version will cost and emit live, from how it did in its trial. */
import type { TrialReport, VersionFigures } from '../../runtime/public/changes.js';
import type { Cost } from './load.js';

/** A trial runs cold code one record at a time, so a smaller difference between two versions says nothing. */
const NOISE_MS = 0.2;

export interface Figures {
  cost?: Cost;
  selectivity: number;
}

/** The running version was tried too, so the way its trial differs from its live figures corrects the new one's. */
export function expectedOf({ records, old, new: next }: TrialReport, live: Figures | undefined): Figures | undefined {
  if (records === 0) return undefined;
  const tried = costIn(next);
  if (!old || !live?.cost) return { cost: tried, selectivity: next.outputs / records };
  const before = costIn(old);
  return {
    cost: {
      cpuMs: corrected(live.cost.cpuMs, before.cpuMs, tried.cpuMs),
      waitMs: corrected(live.cost.waitMs, before.waitMs, tried.waitMs),
    },
    selectivity: old.outputs > 0 ? (live.selectivity * next.outputs) / old.outputs : next.outputs / records,
  };
}

function costIn({ microsecondsPerRecord, waitMsPerRecord = 0 }: VersionFigures): Cost {
  return { cpuMs: microsecondsPerRecord / 1000, waitMs: waitMsPerRecord };
}

function corrected(live: number, before: number, after: number): number {
  if (Math.abs(after - before) < NOISE_MS) return live;
  return after > before ? live + after - before : (live * after) / before;
}
