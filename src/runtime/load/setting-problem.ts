/** A worker knows which setting is at fault, but only whoever read the workflow file knows its line. */
import { ContraflowError, type Problem } from '../../base/errors.js';
import type { Path } from '../../workflow/graph.js';
import type { ParsedWorkflow } from '../../workflow/parse.js';

export interface SettingProblem extends Problem {
  setting?: Path;
}

/** For `catch`: throws the error again, with each fault of a setting at its place in the workflow file. */
export function placedBy(placeOf: ParsedWorkflow['placeOf'] | undefined): (error: unknown) => never {
  return (error) => {
    if (!placeOf || !(error instanceof ContraflowError)) throw error;
    const problems: SettingProblem[] = error.problems;
    if (!problems.some(({ setting }) => setting)) throw error;
    throw new ContraflowError(
      error.code,
      problems.map(({ setting, ...problem }) => (setting ? { ...problem, place: placeOf(setting) } : problem)),
    );
  };
}
