/** Whether a run over files came to nothing, which its counts alone would let pass for success. */
import type { Plan } from '../../workflow/plan.js';
import { emptyTally, type Tally } from '../engine/outcome.js';
import type { BarrenNode, RunVerdict } from '../handles.js';
import { tallyOf } from './measurements.js';

type Totals = Record<number, Tally>;
type Counts = { taken: number; out: number; failed: number };

function countsOf({ in: taken, out, deadLetters }: Tally = emptyTally()): Counts {
  return { taken, out, failed: Object.values(deadLetters).reduce((sum, count) => sum + count, 0) };
}

/** `before` is what the totals were when the run began. */
export function verdictOf(plan: Plan, totals: Totals, before: Totals): RunVerdict {
  const [sources, services] = [Object.keys(plan.spec.sources), Object.keys(plan.spec.services)];
  const inThisRun = (name: string): Counts => {
    const [now, then] = [countsOf(totals[plan.ids[name]]), countsOf(before[plan.ids[name]])];
    return { taken: now.taken - then.taken, out: now.out - then.out, failed: now.failed - then.failed };
  };
  const ever = (name: string): Counts => countsOf(totals[plan.ids[name]]);
  const gave = (name: string): boolean => tallyOf(plan, { totals }, name).out > 0;

  const barren = [...sources, ...services].flatMap((node): BarrenNode[] => {
    // Running again mends nothing, so a node that was given nothing new is judged by its past.
    const { taken, out, failed } = inThisRun(node).taken > 0 ? inThisRun(node) : ever(node);
    const isSource = sources.includes(node);
    // A service may well take records and emit none.
    if (out === 0 && failed > 0 && (isSource || failed >= taken)) return [{ node, why: 'failed' }];
    return isSource && !gave(node) ? [{ node, why: taken > 0 ? 'skipped' : 'empty' }] : [];
  });
  return {
    failed: barren.some(({ why }) => why === 'failed') || !sources.some(gave),
    barren,
    nothingNew:
      sources.some((name) => ever(name).taken > 0) &&
      [...sources, ...services].every((name) => inThisRun(name).taken === 0),
  };
}
