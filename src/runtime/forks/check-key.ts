import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { BROADCAST_GROUP } from '../../base/key-groups.js';
import { readStateRows } from '../../storage/state-rows.js';
import type { Plan } from '../../workflow/plan.js';
import type { StateCopy } from '../executor/recorder.js';
import type { BundleStore } from '../modules/bundle.js';
import { placeInCode } from '../modules/locate.js';
import { Candidate, type ForkHost, keepsState, trialSetup } from './candidate.js';
import { SAMPLE_SIZE, TrialSession, VersionBarred, VersionBroke } from './session.js';
import type { SpareWorker } from './spare-worker.js';
import type { Feed, KeyComparison, TrialSetup } from './trial-protocol.js';

/** Throws if records would no longer find the state that is kept for them. Gives warnings. */
export async function checkKey(
  run: ForkHost,
  previous: Plan,
  next: Plan,
  service: string,
  spare: SpareWorker,
): Promise<Problem[]> {
  if (!carriesState(previous, next, service)) return [];
  const candidate = new Candidate(run, previous, next, service);
  const [setup, feeds] = await Promise.all([candidate.setup(), candidate.recent()]);
  const keys = await compareKeys(setup, feeds, spare);
  if (Array.isArray(keys)) return keys;
  if (!(keys.changed || isUnproven(keys)) || !holdsKeys(await candidate.copyState([], 100))) return [];
  if (keys.changed) {
    const example = `a record that had the key "${keys.changed.old}" now has "${keys.changed.new}"`;
    const hint = 'Keep the key as it was, or pass --reset-state to drop the state.';
    throw refusal(setup, `has changed, so its state cannot carry over: ${example}`, hint);
  }
  const proof = keys.reachedOut
    ? 'first deploy the running key with `trial: true`, since it reaches the outside world'
    : 'deploy it once records have arrived, apart from any change to its inputs';
  const hint = `If it does, ${proof}. If not, pass --reset-state to drop the state.`;
  throw refusal(setup, `${doubtOf(keys)}, and no recent record shows that it gives the same keys`, hint);
}

/** The same for an edit that is found at a start, when there are no records to compare the keys on. */
export async function checkKeyAtStart(
  bundleStore: BundleStore,
  previous: Plan,
  next: Plan,
  service: string,
  spare: SpareWorker,
): Promise<Problem[]> {
  if (!carriesState(previous, next, service)) return [];
  const [was, is] = [previous, next].map(({ spec }) => spec.services[service]);
  // A release keeps the keys of its own services.
  if (is.use !== undefined && is.use === was.use && isDeepStrictEqual(is.params, was.params)) return [];
  const setup = await trialSetup(bundleStore, previous, next, service);
  const keys = await compareKeys(setup, [], spare);
  if (Array.isArray(keys)) return keys;
  if (!isUnproven(keys)) return [];
  const hint = 'Deploy it to the running workflow, with --reset-state if its keys differ, or use a new --data-dir.';
  throw refusal(setup, `${doubtOf(keys)}, so it may not find the stored state`, hint);
}

function carriesState(previous: Plan, next: Plan, service: string): boolean {
  return keepsState(previous, next, service) && previous.deployments[service].states.length > 0;
}

/** Gives warnings instead if the keys cannot be compared. */
async function compareKeys(setup: TrialSetup, feeds: Feed[], spare: SpareWorker): Promise<KeyComparison | Problem[]> {
  try {
    return await TrialSession.with(spare, { ...setup, keysOnly: true }, async (session) => {
      await session.ask((thread) => thread.call('feedTrial', [feeds, SAMPLE_SIZE]));
      return session.ask((thread) => thread.call('compareKeys', []));
    });
  } catch (error) {
    if (error instanceof VersionBarred) {
      const { reason, place, hint } = error.notTried;
      const message = `the keys of the two versions of "${setup.service}" were not compared, because one of them does not load in a trial: ${reason}`;
      return [{ message, place, hint }];
    }
    if (!(error instanceof VersionBroke)) throw error;
    if (error.side === 'new') throw error.refusal();
    return [{ ...error.problem, hint: 'The keys of the two versions were not compared.' }];
  }
}

function isUnproven({ compared, sameText, paramsMatter }: KeyComparison): boolean {
  return compared === 0 && (!sameText || paramsMatter);
}

function doubtOf({ sameText }: KeyComparison): string {
  return sameText ? 'reads params that have changed' : 'is written differently';
}

function refusal({ service, bundles, new: { bundle } }: TrialSetup, fault: string, hint: string): ContraflowError {
  const place = placeInCode(bundles[bundle], /(?<=^\s*)key[:(,]/, /\bkey[:(,]/);
  return new ContraflowError('CHANGE_REFUSED', { message: `the key of "${service}" ${fault}`, place, hint });
}

function holdsKeys(copies: StateCopy[]): boolean {
  return copies.some(({ rows }) =>
    [...readStateRows(rows)].some(({ group, value }) => group !== BROADCAST_GROUP && value.length > 0),
  );
}
