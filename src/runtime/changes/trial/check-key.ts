import { ContraflowError, type Problem } from '../../../errors.js';
import { readStateRows } from '../../../storage/state-rows.js';
import type { Plan } from '../../../workflow/plan.js';
import { BROADCAST_GROUP } from '../../engine/key-groups.js';
import { placeInCode } from '../../modules/place-in-code.js';
import type { StateCopy } from '../../worker/state-reading.js';
import type { KeyComparison } from '../../worker/trial-protocol.js';
import type { ChangeHost } from '../change-host.js';
import type { SpareWorker } from '../spare-worker.js';
import { Candidate } from './candidate.js';
import { SAMPLE_SIZE, TrialSession, VersionBarred, VersionBroke } from './session.js';

/** Throws if records would no longer find the state that is kept for them. Gives warnings. */
export async function checkKey(
  run: ChangeHost,
  previous: Plan,
  next: Plan,
  service: string,
  spare: SpareWorker,
): Promise<Problem[]> {
  const candidate = new Candidate(run, previous, next, service);
  if (!candidate.keepsState || previous.deployments[service].states.length === 0) return [];
  const [setup, feeds] = await Promise.all([candidate.setup(), candidate.recent()]);
  let keys: KeyComparison;
  try {
    keys = await TrialSession.with(spare, { ...setup, keysOnly: true }, async (session) => {
      await session.ask((thread) => thread.call('feedTrial', [feeds, SAMPLE_SIZE]));
      return session.ask((thread) => thread.call('compareKeys', []));
    });
  } catch (error) {
    if (error instanceof VersionBarred) {
      const { reason, place, hint } = error.notTried;
      return [
        {
          message: `the keys of the two versions of "${service}" were not compared, because one of them does not load in a trial: ${reason}`,
          place,
          hint,
        },
      ];
    }
    if (!(error instanceof VersionBroke)) throw error;
    if (error.side === 'new') throw error.refusal();
    return [{ ...error.problem, hint: 'The keys of the two versions were not compared.' }];
  }

  const unproven = keys.compared === 0 && (!keys.sameText || keys.paramsMatter);
  if (!(keys.changed || unproven) || !holdsKeys(await candidate.copyState([], 100))) return [];
  const place = placeInCode(setup.bundles[setup.new.bundle], /(?<=^\s*)key[:(,]/, /\bkey[:(,]/);
  if (keys.changed) {
    const example = `a record that had the key "${keys.changed.old}" now has "${keys.changed.new}"`;
    const message = `the key of "${service}" has changed, so its state cannot carry over: ${example}`;
    const hint = 'Keep the key as it was, or pass --reset-state to drop the state.';
    throw new ContraflowError('CHANGE_REFUSED', { message, place, hint });
  }
  const cause = keys.sameText ? 'reads params that have changed' : 'is written differently';
  const message = `the key of "${service}" ${cause}, and no recent record shows that it gives the same keys`;
  const proof = keys.reachedOut
    ? 'first deploy the running key with `trial: true`, since it reaches the outside world'
    : 'deploy it once records have arrived, apart from any change to its inputs';
  const hint = `If it does, ${proof}. If not, pass --reset-state to drop the state.`;
  throw new ContraflowError('CHANGE_REFUSED', { message, place, hint });
}

function holdsKeys(copies: StateCopy[]): boolean {
  return copies.some(({ rows }) =>
    [...readStateRows(rows)].some(({ group, value }) => group !== BROADCAST_GROUP && value.length > 0),
  );
}
