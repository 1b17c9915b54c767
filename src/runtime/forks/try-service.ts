import { ContraflowError, type Problem } from '../../base/errors.js';
import type { Plan } from '../../workflow/plan.js';
import type { NotTried, TrialReport } from '../public/changes.js';
import { Candidate, type ForkHost } from './candidate.js';
import { SAMPLE_SIZE, TrialSession, VersionBarred, VersionBroke } from './session.js';
import type { SpareWorker } from './spare-worker.js';
import type { Findings, TrialSetup } from './trial-protocol.js';

const OTHER_KEYS = 1000;
const ALONE = 'The new version was tried alone.';

/** Runs a service's next version beside the running one on recent input, and throws if it would do harm. */
export async function tryService(
  run: ForkHost,
  previous: Plan,
  next: Plan,
  service: string,
  spare: SpareWorker,
): Promise<{ report: TrialReport; warnings: Problem[] }> {
  const candidate = new Candidate(run, previous, next, service);
  const [setup, feeds, recordings] = await Promise.all([candidate.setup(), candidate.recent(), candidate.recordings()]);
  const silent = feeds.filter(({ batches }) => batches.every(({ rows }) => rows.length === 0));
  const untried = (input: string, why: string): Problem => ({
    message: `"${service}" was not tried on records from "${input}", which ${why}`,
  });
  const warnings = [
    ...candidate.changedInputs.map((input) => untried(input, 'this change adds or alters')),
    ...silent.map(({ edge }) => untried(edge.input, 'has emitted nothing lately')),
  ];

  const attempt = (versions: TrialSetup): Promise<Findings> =>
    TrialSession.with(spare, versions, async (session) => {
      const keys = await session.ask((thread) => thread.call('feedTrial', [feeds, SAMPLE_SIZE]));
      const copies = await candidate.copyState(keys, OTHER_KEYS);
      return session.run((thread) => thread.call('runTrial', [copies, recordings]));
    });
  const leftOut: Pick<TrialReport, 'notTried'> = {};
  try {
    const findings = await attempt(setup).catch((error) => {
      // The new version may be the very fix for this.
      if (error instanceof VersionBroke && error.side === 'old') warnings.push({ ...error.problem, hint: ALONE });
      else if (error instanceof VersionBarred && error.notTried.side === 'old') {
        leftOut.notTried = { ...error.notTried, hint: ALONE };
        warnings.push(warningOf(service, leftOut.notTried));
      } else throw error;
      return attempt({ ...setup, old: undefined });
    });
    if (findings.refusals.length > 0) throw new ContraflowError('CHANGE_REFUSED', findings.refusals);
    return { report: { ...findings.report, ...leftOut }, warnings: [...warnings, ...findings.warnings] };
  } catch (error) {
    if (!(error instanceof VersionBarred)) throw error instanceof VersionBroke ? error.refusal() : error;
    const { notTried } = error;
    return { report: { ...candidate.emptyReport(), notTried }, warnings: [warningOf(service, notTried)] };
  }
}

function warningOf(service: string, { side, reason, place, hint }: NotTried): Problem {
  const version = side === 'old' ? 'running' : 'new';
  return { message: `the ${version} version of "${service}" was not tried, because ${reason}`, place, hint };
}
