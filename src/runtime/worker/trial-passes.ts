/** The sample is older than the state, so no single pass over it is fair. Each pass here answers one question. */
import type { Problem } from '../../errors.js';
import type { Batch } from '../engine/batch.js';
import type { Pair, Score, Versions } from './trial-pair.js';
import type { Findings } from './trial-protocol.js';
import { sameProblem } from './trial-version.js';

const PASS_MS = 1000;
const TIMERS_PER_KEY = 3;
const FEW_FAILURES = 3;
const CLEAR_SHARE = 0.05;

export type PairFactory = (versions: Versions) => Pair;

const deadline = (): number => performance.now() + PASS_MS;

/** Gives the passes that were run, the one to report first. */
export async function runPasses(
  versions: Versions,
  pair: PairFactory,
  sample: Batch,
  rows: Uint8Array[],
): Promise<Pair[]> {
  const withoutKeys = (of: Versions): Pair => {
    const made = pair(of);
    made.load(rows, 'broadcast');
    return made;
  };
  const onCopy = pair(versions);
  onCopy.load(rows);
  const hasState = onCopy.new.state.size > 0;
  onCopy.migrate([...onCopy.new.state.keys()], deadline());
  if (versions.new.faults.length > 0) return [onCopy];
  const tried = await onCopy.run(sample, deadline());
  await onCopy.fire(Infinity, TIMERS_PER_KEY, deadline());
  const failures = onCopy.recordScore.onlyNew;
  // A version that used up its time has been exercised.
  if (!hasState || sample.length === 0 || (tried < sample.length && failures === 0)) return [onCopy];

  // To the copy, the sample may be duplicates that never reach the new code.
  const onEmpty = withoutKeys(versions);
  const fresh = await onEmpty.run(sample, deadline());
  await onEmpty.fire(Infinity, TIMERS_PER_KEY, deadline());
  if (failures > onEmpty.recordScore.onlyNew) {
    await excuseRepeats(onCopy.recordScore, withoutKeys({ new: versions.new }), sample.slice(0, fresh));
  }
  const telling = onCopy.recordScore.onlyNew === failures && onCopy.report().new.outputs > 0;
  const passes = telling ? [onCopy, onEmpty] : [onEmpty, onCopy];
  if (!versions.old || fresh < sample.length) return passes;

  // Only a swap half-way shows the new code unseen records on state that the old code wrote.
  const half = sample.length >> 1;
  const [before, after] = [withoutKeys(versions), pair(versions)];
  const reached = await before.run(sample.slice(0, half), deadline());
  const written = before.old?.state;
  if (written) after.load([written.copy(written.keys())]);
  await after.run(sample.slice(reached, sample.length), deadline());
  return [...passes, after];
}

/** Takes out the failures that the version also has when it meets records twice on state of its own. */
async function excuseRepeats(score: Score, control: Pair, sample: Batch): Promise<void> {
  const count = await control.run(sample, deadline());
  const atFirst = structuredClone(control.recordScore.problems);
  await control.run(sample.slice(0, count), deadline());
  const repeats = control.recordScore.problems.filter((one) => !atFirst.some((other) => sameProblem(one, other)));
  const atLine = (a: Problem, b: Problem): boolean =>
    a.place?.file === b.place?.file && a.place?.line === b.place?.line;
  const kept = score.problems.filter((problem) => !repeats.some((repeat) => atLine(problem, repeat)));
  if (kept.length === score.problems.length) return;
  score.problems = kept;
  score.onlyNew = kept.reduce((sum, problem) => sum + problem.count, 0);
}

export function judge(passes: Pair[]): Findings {
  const [{ old, new: run }] = passes;
  const report = passes[0].report();
  const scores = passes
    .flatMap((pass) => [
      { score: pass.recordScore, unit: 'recent records' },
      { score: pass.timerScore, unit: 'timers' },
    ])
    .filter(({ score }) => score.onlyNew > 0)
    .sort((a, b) => b.score.onlyNew / b.score.cases - a.score.onlyNew / a.score.cases);
  const describe = ({ score, unit }: (typeof scores)[number]): Problem[] => {
    const { message, place } = score.problems.reduce((most, other) => (other.count > most.count ? other : most));
    const against = old ? ' that the running version handles' : '';
    const failed = `the new version of "${report.service}" fails on ${score.onlyNew} of ${score.cases} ${unit}`;
    return [{ message: `${failed}${against}: ${message}`, place }];
  };
  const clear = scores.find(({ score }) => isClearlyWorse(score, old !== undefined));
  const faults = run.version.faults.map(({ message, place, hint }) => ({ message, place, hint }));
  return {
    report,
    refusals: [...faults, ...(clear ? describe(clear) : [])],
    warnings: !clear && scores.length > 0 ? describe(scores[0]) : [],
  };
}

/** With no old version to compare, a minority of failures may be the feed's fault. */
function isClearlyWorse({ cases, onlyNew, onlyOld }: Score, compared: boolean): boolean {
  const excess = onlyNew - onlyOld;
  return excess > cases / 2 || (compared && excess >= FEW_FAILURES && excess >= cases * CLEAR_SHARE);
}
