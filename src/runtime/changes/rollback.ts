/** Returning a service to its previous version: on request, or when a new version fails its probation. */

import { ContraflowError, formatPlace, messageOf } from '../../base/errors.js';
import { setCode } from '../../workflow/edits.js';
import { type Deployment, isOnProbation, isRecent, type Plan } from '../../workflow/plan.js';
import { named } from '../../workflow/suggest.js';
import type { DeadLetter } from '../engine/dead-letter.js';
import { emptyTally, type Tally } from '../engine/outcome.js';
import type { Skip } from '../engine/turn-tracker.js';
import type { RollbackOptions } from '../public/changes.js';
import { type Change, type ChangeHost, makeChange } from './change.js';

const WINDOW_MS = 2000;
const WINDOW_RECORDS = 100;
const LEAST_FAILURES = 10;
/** Dead letters that are the code's fault, unlike late records. */
const FAULTS = ['error', 'migration', 'timeout', 'untracked', 'uncaught', 'watchdog'];

interface Counts {
  records: number;
  failures: number;
}

interface Watch {
  codeRevision: number;
  /** The share of records that failed before this version, and in this version's last full window. */
  baseline: number;
  lately: number;
  windowStart: Counts;
  windowAt: number;
  seen: Counts;
  /** `early`: it has yet to pass a full window. `over`: it failed, passed, or was never on probation. */
  probation: 'early' | 'running' | 'over';
}

interface Version {
  service: string;
  codeRevision: number;
}

export interface Regression extends Version {
  reason: string;
}

const shareOf = ({ records, failures }: Counts, since: Counts = { records: 0, failures: 0 }): number =>
  Math.min(1, (failures - since.failures) / Math.max(1, records - since.records));
const percent = (share: number): string => `${Math.round(1000 * share) / 10}%`;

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

/** Takes back a version that fails its probation or is in quarantine. It tries once for each version. */
export class AutoRollback {
  private probation = new Probation();
  private readonly tried = new Map<string, number>();

  /** `lastFailureOf` finds a dead letter of a service, as an example for the reason. */
  constructor(
    private readonly run: ChangeHost,
    private readonly lastFailureOf: (service: string) => Promise<DeadLetter | undefined>,
  ) {}

  /** Call it when the totals have fallen back, as they do in a recovery. */
  forgetTotals(): void {
    this.probation = new Probation();
  }

  /** Takes the totals so far, with the plan that they last rose under and the records that it skips. */
  observe(plan: Plan, totals: Record<number, Tally>, retrying: boolean, skips: Skip[]): void {
    const { regression, passed } = this.probation.observe(plan, totals, retrying);
    if (regression) void this.reject(regression);
    for (const version of passed) void this.endProbation(version);
    for (const { node, id, codeRevision, why } of skips) {
      const service = Object.keys(plan.deployments).find((name) => plan.ids[name] === node) as string;
      const quarantined = { service, codeRevision, reason: why };
      if (id === undefined && plan.deployments[service].previous && this.isFirstTry(quarantined))
        void this.takeBack(quarantined);
    }
  }

  /** Resolves once the version is rolled back, or that has failed. */
  async reject(regression: Regression): Promise<void> {
    if (this.isFirstTry(regression)) await this.takeBack(regression, this.lastFailureOf(regression.service));
    // An earlier try may be under way.
    else await this.run.plans.exclusively(async () => {});
  }

  private isFirstTry({ service, codeRevision }: Version): boolean {
    const isFirst = this.tried.get(service) !== codeRevision;
    this.tried.set(service, codeRevision);
    return isFirst;
  }

  private isRunning({ service, codeRevision }: Version): boolean {
    return this.run.plans.latest.deployments[service]?.codeRevision === codeRevision;
  }

  /** Records wait in the journal meanwhile, instead of failing. */
  private async takeBack(regression: Regression, example?: Promise<DeadLetter | undefined>): Promise<void> {
    const { run } = this;
    const { service } = regression;
    await run.plans
      .paused(async () => {
        if (!this.isRunning(regression)) return;
        const letter = await example;
        const parts = [regression.reason, letter?.place && formatPlace(letter.place), letter?.error];
        const reason = parts.filter((part) => part !== undefined).join(': ');
        run.log.warn({ service, reason }, 'Rolling back');
        const { previous, table } = run.plans.latest.deployments[service];
        // After a reset, all the state there is was written by the failing version.
        const change = rollbackChange(service, { resetState: previous?.table !== table });
        await makeChange(run, { ...change, action: 'auto-rollback', reason, isUrgent: true });
      })
      .catch((error) => run.log.error({ service, problem: messageOf(error) }, 'The version could not be rolled back'));
  }

  /** Lets go of the values that were kept for a rollback of this version. */
  private async endProbation(version: Version): Promise<void> {
    const { run } = this;
    const { service } = version;
    const change = {
      action: 'probation',
      intent: `end the probation of service ${service}`,
      proved: [service],
      edit() {},
    };
    await run.plans
      .exclusively(async () => this.isRunning(version) && makeChange(run, change))
      .catch((error) => run.log.warn({ service, problem: messageOf(error) }, 'The probation could not be ended'));
  }
}

/** Compares a new version's failures with its predecessor's, until it has run for a while and on enough records. */
class Probation {
  private readonly watches = new Map<number, Watch>();

  /** Takes the totals after each epoch, with the plan that the epoch ran under. Names each version once at most. */
  observe(
    plan: Plan,
    totals: Record<number, Tally>,
    retrying: boolean,
  ): { regression?: Regression; passed: Version[] } {
    const now = performance.now();
    const passed: Version[] = [];
    for (const [service, deployment] of Object.entries(plan.deployments)) {
      const { codeRevision, version } = deployment;
      const tally = totals[plan.ids[service]] ?? emptyTally();
      const seen = { records: tally.in, failures: FAULTS.reduce((sum, why) => sum + (tally.deadLetters[why] ?? 0), 0) };
      const watch = this.watchOf(plan.ids[service], deployment, seen, now);
      // Retried records were picked for having failed, so they are no fair sample of the input.
      if (retrying) {
        watch.windowStart = {
          records: watch.windowStart.records + seen.records - watch.seen.records,
          failures: watch.windowStart.failures + seen.failures - watch.seen.failures,
        };
      }
      watch.seen = seen;
      const { baseline, windowStart } = watch;
      const share = shareOf(seen, windowStart);
      if (watch.probation === 'running' && !isRecent(deployment)) {
        watch.probation = 'over';
        // Only a version for which earlier values are kept has anything to let go of.
        if (deployment.keeps) passed.push({ service, codeRevision });
      }
      const jumped = share > Math.min(2 * baseline + 0.05, (1 + baseline) / 2);
      if (watch.probation !== 'over' && jumped && seen.failures - windowStart.failures >= LEAST_FAILURES) {
        watch.probation = 'over';
        const reason = `version ${version} failed on ${percent(share)} of its records, against ${percent(baseline)} before`;
        return { regression: { service, codeRevision, reason }, passed };
      }
      if (now - watch.windowAt >= WINDOW_MS && seen.records - windowStart.records >= WINDOW_RECORDS) {
        Object.assign(watch, { lately: share, windowStart: seen, windowAt: now });
        if (watch.probation === 'early') watch.probation = 'running';
      }
    }
    return { passed };
  }

  private watchOf(node: number, deployment: Deployment, seen: Counts, now: number): Watch {
    const { codeRevision } = deployment;
    const old = this.watches.get(node);
    if (old?.codeRevision === codeRevision) return old;
    // The worst of the three, so that a partial fix is not rolled back to the version that it fixes.
    const baseline = old ? Math.max(shareOf(old.seen), old.lately, shareOf(old.seen, old.windowStart)) : shareOf(seen);
    const start = old?.seen ?? seen;
    const probation = isOnProbation(deployment) ? 'early' : 'over';
    const watch: Watch = {
      codeRevision,
      baseline,
      lately: 0,
      windowStart: start,
      windowAt: now,
      seen: start,
      probation,
    };
    this.watches.set(node, watch);
    return watch;
  }
}
