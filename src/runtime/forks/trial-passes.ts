/** The replay gives the report. The other passes look only for failures on state that the running version wrote. */
import type { Problem } from '../../base/errors.js';
import { Batch } from '../engine/batch.js';
import type { Pair, Score, Versions } from './trial-pair.js';
import type { Findings } from './trial-protocol.js';
import { deadline, replay, type Sample, TIMERS_PER_KEY } from './trial-replay.js';
import { sameProblem } from './trial-version.js';

const FEW_FAILURES = 3;
const CLEAR_SHARE = 0.05;

export type PairFactory = (versions: Versions) => Pair;

/** Gives the passes that were run, the one to report first. */
export async function runPasses(versions: Versions, pair: PairFactory, sample: Sample): Promise<Pair[]> {
  const { newest, rows } = sample;
  const withoutKeys = (of: Versions): Pair => {
    const made = pair(of);
    made.load(rows, 'broadcast');
    return made;
  };
  const today = pair(versions);
  today.load(rows);
  today.migrate([...today.new.state.keys()], deadline());
  if (versions.new.faults.length > 0) return [today];

  const replayed = pair(versions);
  await replay(replayed, sample);
  if (today.new.state.size === 0) return [replayed];

  // A version that used up its time has been exercised.
  const again = replayed.records < newest.length ? new Batch() : newest;
  const tried = await today.run(again, deadline());
  await today.fire(Infinity, TIMERS_PER_KEY, deadline());
  if (today.recordScore.onlyNew > 0) {
    await excuseRepeats(today.recordScore, withoutKeys({ new: versions.new }), again.slice(0, tried));
  }
  if (!versions.old) return [replayed, today];

  // To today's state, the records may be duplicates that never reach the new code.
  const [before, after] = [withoutKeys(versions), pair(versions)];
  const reached = await before.run(again.slice(0, again.length >> 1), deadline());
  const written = before.old?.state;
  if (written) after.load([written.copy(written.keys())]);
  await after.run(again.slice(reached, again.length), deadline());
  return [replayed, today, after];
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
