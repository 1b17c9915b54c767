import { ContraflowError, type Problem } from '../../../errors.js';
import type { Plan } from '../../../workflow/plan.js';
import type { TrialReport } from '../../change-types.js';
import type { Findings, TrialSetup } from '../../worker/trial-protocol.js';
import type { ChangeHost } from '../change-host.js';
import type { SpareWorker } from '../spare-worker.js';
import { Candidate } from './candidate.js';
import { SAMPLE_SIZE, TrialSession, VersionBroke } from './session.js';

const OTHER_KEYS = 1000;

/** Runs a service's next version beside the running one on recent input, and throws if it would do harm. */
export async function tryService(
  run: ChangeHost,
  previous: Plan,
  next: Plan,
  service: string,
  spare: SpareWorker,
): Promise<{ report: TrialReport; warnings: Problem[] }> {
  const candidate = new Candidate(run, previous, next, service);
  const [setup, feeds] = await Promise.all([candidate.setup(), candidate.recent()]);
  const silent = feeds.filter(({ batches }) => batches.every(({ rows }) => rows.length === 0));
  const untried = (input: string, why: string): Problem => ({
    message: `"${service}" was not tried on records from "${input}", which ${why}`,
  });
  const warnings = [
    ...candidate.changedInputs.map((input) => untried(input, 'this change adds or alters')),
    ...silent.map(({ edge }) => untried(edge.input, 'has emitted nothing lately')),
  ];

  const attempt = (versions: TrialSetup): Promise<Findings | undefined> =>
    TrialSession.with(spare, versions, async (session) => {
      if (!session.allowed) return undefined;
      const keys = await session.ask((thread) => thread.call('feedTrial', [feeds, SAMPLE_SIZE]));
      const rows = await candidate.copyState(keys, OTHER_KEYS);
      return session.ask((thread) => thread.call('runTrial', [rows]));
    });
  const findings = await attempt(setup)
    .catch((error) => {
      if (!(error instanceof VersionBroke) || error.side === 'new') throw error;
      // The new version may be the very fix for this.
      warnings.push({ ...error.problem, hint: 'The new version was tried alone.' });
      return attempt({ ...setup, old: undefined });
    })
    .catch((error) => {
      throw error instanceof VersionBroke ? error.refusal() : error;
    });
  if (!findings) return { report: candidate.emptyReport(), warnings: [] };
  if (findings.refusals.length > 0) throw new ContraflowError('CHANGE_REFUSED', findings.refusals);
  return { report: findings.report, warnings: [...warnings, ...findings.warnings] };
}
