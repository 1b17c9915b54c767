import { formatPlace } from '../../base/errors.js';
import type { Deployment, Plan } from '../../workflow/plan.js';
import type { DeadLetter } from '../engine/dead-letter.js';
import { emptyTally, type Tally } from '../engine/outcome.js';
import type { Skip } from '../engine/turn-tracker.js';

const PROBATION_MS = 600_000;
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

export interface Version {
  service: string;
  codeRevision: number;
}

export interface Regression extends Version {
  reason: string;
}

const shareOf = ({ records, failures }: Counts, since: Counts = { records: 0, failures: 0 }): number =>
  Math.min(1, (failures - since.failures) / Math.max(1, records - since.records));
const percent = (share: number): string => `${Math.round(1000 * share) / 10}%`;

export function isOnProbation(deployment: Deployment): boolean {
  return deployment.keeps !== undefined || isRecent(deployment);
}

function isRecent({ deployedAt }: Deployment): boolean {
  return deployedAt !== undefined && Date.now() - deployedAt < PROBATION_MS;
}

/** Adds the place and the error of one of the version's failures to the reason. */
export function withExample(regression: Regression, letter: DeadLetter | undefined): Regression {
  if (!letter) return regression;
  const place = letter.place ? `${formatPlace(letter.place)}: ` : '';
  return { ...regression, reason: `${regression.reason}: ${place}${letter.error}` };
}

/** The versions in quarantine that have one to return to. */
export function quarantined(plan: Plan, skips: Skip[]): Regression[] {
  return skips.flatMap(({ node, id, codeRevision, why }) => {
    const service = Object.keys(plan.deployments).find((name) => plan.ids[name] === node) as string;
    return id === undefined && plan.deployments[service].previous ? [{ service, codeRevision, reason: why }] : [];
  });
}

/** Compares a new version's failures with its predecessor's, until it has run for a while and on enough records. */
export class Probation {
  private readonly watches = new Map<number, Watch>();
  private readonly passed: Version[] = [];

  /** Takes the totals after each epoch, with the plan that the epoch ran under. Names each version once at most. */
  observe(plan: Plan, totals: Record<number, Tally>, retrying: boolean): Regression | undefined {
    const now = performance.now();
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
        if (deployment.keeps) this.passed.push({ service, codeRevision });
      }
      const jumped = share > Math.min(2 * baseline + 0.05, (1 + baseline) / 2);
      if (watch.probation !== 'over' && jumped && seen.failures - windowStart.failures >= LEAST_FAILURES) {
        watch.probation = 'over';
        const reason = `version ${version} failed on ${percent(share)} of its records, against ${percent(baseline)} before`;
        return { service, codeRevision, reason };
      }
      if (now - watch.windowAt >= WINDOW_MS && seen.records - windowStart.records >= WINDOW_RECORDS) {
        Object.assign(watch, { lately: share, windowStart: seen, windowAt: now });
        if (watch.probation === 'early') watch.probation = 'running';
      }
    }
    return undefined;
  }

  /** The versions that have passed since the last call, and for which earlier values are kept. */
  takePassed(): Version[] {
    return this.passed.splice(0);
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
