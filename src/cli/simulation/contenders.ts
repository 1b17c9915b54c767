/** The schedulers that the command line names, each with its params. */
import { ContraflowError } from '../../base/errors.js';
import { openScheduler } from '../../scaler/open-scheduler.js';
import { SCHEDULER_NAMES } from '../../scaler/schedulers/built-in.js';
import type { Contender } from '../../scaler/simulator/compare.js';
import { isRecord } from '../../workflow/field-reader.js';
import { isSchedulerModule } from '../../workflow/scheduling.js';
import { suggestOrList } from '../../workflow/suggest.js';

/** These draw nothing at random, so one plan serves every seed. */
const UNSEEDED = ['adaptive', 'baseline', 'fair-share', 'threshold'];

export async function contendersOf(
  given = SCHEDULER_NAMES,
  params: Record<string, unknown> = {},
): Promise<Contender[]> {
  const names = [...new Set(given.flatMap((name) => (name === 'all' ? SCHEDULER_NAMES : [name])))];
  const unknown = names.find((name) => !isSchedulerModule(name) && !SCHEDULER_NAMES.includes(name));
  if (unknown !== undefined) {
    const hint = suggestOrList(unknown, SCHEDULER_NAMES);
    throw new ContraflowError('BAD_REQUEST', { message: `there is no scheduler "${unknown}"`, hint });
  }
  const byName = names.length === 1 && !isRecord(params[names[0]]) ? { [names[0]]: params } : params;
  const stray = Object.keys(byName).find((name) => !names.includes(name) || !isRecord(byName[name]));
  if (stray !== undefined) {
    throw new ContraflowError('BAD_REQUEST', {
      message: `"${stray}" in --params is not a chosen scheduler with its params`,
      hint: `With several schedulers, write --params '{"threshold": {"upper": 4}}'.`,
    });
  }
  const contenders = names.map((name): Contender => {
    const open: Contender['open'] = (seed) =>
      openScheduler(name, { params: byName[name] as Record<string, unknown> | undefined, seed });
    if (isSchedulerModule(name)) return { name, open };
    return { name, open, planKey: (seed) => (UNSEEDED.includes(name) ? 0 : seed) };
  });
  // Bad params or a broken module should not wait for their turn in a long comparison.
  for (const { open } of contenders) await (await open(1)).close?.();
  return contenders;
}
