/** The rule: a worker's death costs one record, or if a version keeps causing them, that version. Both are stored. */
import type { DocumentStore } from '../../storage/contracts.js';
import type { DiskSpace } from '../../storage/disk.js';
import type { Plan } from '../../workflow/plan.js';
import type { Skip } from '../engine/turn-tracker.js';

const DOCUMENT = 'skips';
export const STRIKES = 3;
export const STRIKE_MEMORY_MS = 600_000;

export const IN_QUARANTINE = 'the version is in quarantine, and its records are dead letters until it is replaced';
export const quarantineReason = (why: string): string =>
  `this version is in quarantine, having stopped ${STRIKES} workers: ${why}`;

/** Whether it is about code that the plan runs. */
export function concerns({ node, codeRevision }: Skip, { deployments, ids }: Plan): boolean {
  return Object.entries(deployments).some(
    ([name, running]) => ids[name] === node && running.codeRevision === codeRevision,
  );
}

export interface Accusation {
  service: string;
  /** Left out if the service is known and the record is not. */
  record?: { seq: number; id: string };
  why: string;
}

interface Strike {
  node: number;
  codeRevision: number;
  /** The supervisor's number for a run of deaths at the same entries, which count as one. */
  incident: number;
  at: number;
}

export class Verdicts {
  private strikes: Strike[] = [];

  private constructor(
    private readonly documents: DocumentStore,
    private readonly space: DiskSpace,
    private skips: Skip[],
  ) {}

  static async open(documents: DocumentStore, space: DiskSpace): Promise<Verdicts> {
    return new Verdicts(documents, space, (await documents.get<Skip[]>(DOCUMENT)) ?? []);
  }

  of(plan: Plan): Skip[] {
    return this.skips.filter((skip) => concerns(skip, plan));
  }

  quarantineOf(plan: Plan, service: string): Skip | undefined {
    return this.of(plan).find((skip) => skip.node === plan.ids[service] && skip.id === undefined);
  }

  /** Counts an incident against the service's version, and says whether that is one too many. */
  strike(plan: Plan, service: string, incident: number): boolean {
    const [node, { codeRevision }] = [plan.ids[service], plan.deployments[service]];
    const now = performance.now();
    const others = this.strikes.filter((old) => now - old.at < STRIKE_MEMORY_MS && old.incident !== incident);
    this.strikes = [...others, { node, codeRevision, incident, at: now }];
    return this.strikes.filter((one) => one.node === node && one.codeRevision === codeRevision).length >= STRIKES;
  }

  /**
   * Stores what replay must leave out, and says what that is. `unfinished` is the first entry that has never passed the
   * graph, and `replayed` the first that will be run again.
   */
  async convict(
    plan: Plan,
    { service, record, why }: Accusation,
    { incident, unfinished, replayed }: { incident: number; unfinished: number; replayed: number },
  ): Promise<string> {
    const version = { node: plan.ids[service], codeRevision: plan.deployments[service].codeRevision };
    let verdict = 'its worker was replaced';
    const quarantined = this.quarantineOf(plan, service) !== undefined;
    if (this.strike(plan, service, incident) || quarantined) {
      // If it struck from quarantine, the cause is a timer that an earlier record starts.
      const seq = quarantined ? replayed : Math.min(record?.seq ?? unfinished, unfinished);
      this.skips.push({ ...version, seq, why: quarantineReason(why) });
      verdict = IN_QUARANTINE;
    } else if (record) {
      this.skips.push({ ...version, ...record, why });
      verdict = `the record ${record.id} is a dead letter`;
    }
    await this.space.persist('the list of skipped records', () => this.documents.put(DOCUMENT, this.skips));
    return verdict;
  }

  async prune(checkpointSeq: number, plans: Plan[]): Promise<void> {
    const current = new Set(plans.flatMap((plan) => this.of(plan)));
    const kept = this.skips.filter((skip) => current.has(skip) && (skip.id === undefined || skip.seq > checkpointSeq));
    if (kept.length === this.skips.length) return;
    this.skips = kept;
    await this.documents.put(DOCUMENT, kept);
  }
}
