import { ContraflowError, messageOf } from '../../base/errors.js';
import { setCode } from '../../workflow/edits.js';
import { named } from '../../workflow/suggest.js';
import type { ChangeResult, RollbackOptions } from '../public/changes.js';
import { type Change, makeChange } from './change.js';
import type { ChangeHost } from './change-host.js';
import type { Version } from './probation.js';

export function rollbackChange(service: string, { resetState, dryRun, ifRevision }: RollbackOptions): Change {
  return {
    action: 'rollback',
    intent: `roll back service ${service}`,
    dryRun,
    ifRevision,
    rollBack: [service],
    resetState: resetState ? [service] : [],
    edit({ blueprint }, running) {
      const { previous, version } = named('service', service, running.deployments);
      if (!previous) {
        throw new ContraflowError('CHANGE_REFUSED', {
          message: `"${service}" has no version before ${version} to return to`,
          hint: 'A rollback undoes the last deploy, once. Deploy the version that you want.',
        });
      }
      setCode(blueprint, service, previous);
    },
  };
}

/** The runtime's own rollback. Call it inside `run.exclusively`. */
export function rollBack(run: ChangeHost, service: string, reason: string): Promise<ChangeResult> {
  const { previous, table } = named('service', service, run.plans.latest.deployments);
  // After a reset, all the state there is was written by the failing version.
  const change = rollbackChange(service, { resetState: previous?.table !== table });
  return makeChange(run, { ...change, action: 'auto-rollback', reason });
}

/** Lets go of the values that were kept for a rollback of this version. It never rejects. */
export async function endProbation(run: ChangeHost, { service, codeRevision }: Version): Promise<void> {
  const change = { action: 'probation', intent: `end the probation of service ${service}`, proved: [service] };
  await run
    .exclusively(async () => {
      if (run.plans.latest.deployments[service]?.codeRevision === codeRevision)
        await makeChange(run, { ...change, edit() {} });
    })
    .catch((error) => run.log.warn({ service, problem: messageOf(error) }, 'The probation could not be ended'));
}
