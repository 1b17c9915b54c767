/**
 * A version that overtakes a stuck branch starts from the checkpoint, so it first meets records whose results have left.
 * If it fails those, their part of the state would be lost for good. So nothing is stored until it is past them.
 */

import type { Plan } from '../../workflow/plan.js';
import type { Regression } from '../changes/rollback.js';
import type { Tally } from '../engine/outcome.js';

type Totals = Record<number, Tally>;

export class Takeover {
  /** Once it has `failed`, the branch waits for the rollback. */
  state: 'replaying' | 'failed' | 'over' = 'replaying';
  private readonly allowed: number;

  /** `through` is the last entry whose results have left. `letters` of those since the checkpoint were dead letters. */
  constructor(
    readonly through: number,
    atCheckpoint: Totals,
    letters: number,
  ) {
    this.allowed = lettersIn(atCheckpoint) + letters;
  }

  /** Takes how far the branch has come under `plan`, which overtakes `before`. Gives the versions to roll back. */
  review({ seq, totals }: { seq: number; totals: Totals }, before: Plan, plan: Plan): Regression[] {
    if (this.state !== 'replaying') return [];
    const failures = lettersIn(totals) - this.allowed;
    const suspects = Object.entries(plan.deployments).filter(
      ([name, { codeRevision, previous }]) => previous && codeRevision !== before.deployments[name].codeRevision,
    );
    if (failures > 0 && suspects.length > 0) {
      this.state = 'failed';
      return suspects.map(([service, { codeRevision, version }]) => {
        const reason = `version ${version} failed on records that the version before it had handled`;
        return { service, codeRevision, reason };
      });
    }
    if (seq >= this.through) this.state = 'over';
    return [];
  }
}

const lettersIn = (totals: Totals): number =>
  Object.values(totals)
    .flatMap(({ deadLetters }) => Object.values(deadLetters))
    .reduce((sum, count) => sum + count, 0);
