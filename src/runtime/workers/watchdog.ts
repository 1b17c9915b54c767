/**
 * Works out what killed a worker. A death costs one record, or if a version keeps causing them, that version. Either
 * is stored as a skip, so that every replay and every node leaves it out too.
 */

import { formatPlace, messageOf } from '../../base/errors.js';
import type { DocumentStore } from '../../storage/contracts.js';
import type { DiskSpace } from '../../storage/disk.js';
import { isOnProbation, type Plan } from '../../workflow/plan.js';
import { Phase, type Skip } from '../engine/turn-tracker.js';
import type { Death } from '../executor/worker-group.js';
import type { Bundle } from '../modules/bundle.js';
import { locateError, SCRIPT_PREFIX, scriptName } from '../modules/locate.js';

const STRIKES = 3;
const STRIKE_MEMORY_MS = 600_000;

export interface SkipStore {
  /** Those that concern the code that the plan runs. */
  skipsFor(plan: Plan): Skip[];
  ruleOut(skip: Skip): Promise<void>;
}

/** A run of deaths at the same entries. It counts as one strike against a version. */
export interface Incident {
  id: number | string;
  deaths: number;
  /** The first entry that has never passed the graph, and the first that will be run again. */
  unfinished: number;
  replayed: number;
}

export interface Ruling {
  summary: string;
  reason: string;
  /** A service was found at fault, and whether its version is in quarantine. */
  convicted: boolean;
  quarantined: boolean;
}

interface Suspect {
  service: string;
  /** Left out if the service is known and the record is not. */
  record?: { seq: number; id: string };
  why: string;
  /** `proven` convicts at once. `likely` counts against the version, and convicts it if that keeps happening. */
  evidence: 'proven' | 'likely' | 'weak';
}

export class Watchdog {
  private strikes: { node: number; codeRevision: number; incident: Incident['id']; at: number }[] = [];

  constructor(
    private readonly store: SkipStore,
    private readonly bundle: (hash: string) => Promise<Bundle>,
  ) {}

  /** Resolves once any skip is stored. */
  async judge(plan: Plan | undefined, death: Death, incident: Incident): Promise<Ruling> {
    const suspect = plan && (await this.suspect(plan, death, incident));
    const reason = suspect?.why ?? messageOf(death.error);
    const acquittal = { summary: 'a worker was replaced', reason, convicted: false, quarantined: false };
    if (!plan || !suspect || suspect.evidence === 'weak') return acquittal;

    const { service, record, why, evidence } = suspect;
    const version = { node: plan.ids[service], codeRevision: plan.deployments[service].codeRevision };
    const inQuarantine = this.store.skipsFor(plan).some(({ node, id }) => node === version.node && id === undefined);
    if (evidence === 'likely' && inQuarantine) return acquittal;
    const quarantined = this.strike(version, incident) || inQuarantine;
    if (evidence === 'likely' && !quarantined) return acquittal;

    let outcome = 'its worker was replaced';
    if (quarantined) {
      // If it struck from quarantine, the cause is a timer that an earlier record starts.
      const seq = inQuarantine ? incident.replayed : incident.unfinished;
      await this.store.ruleOut({
        ...version,
        seq,
        why: `this version is in quarantine, having stopped ${STRIKES} workers: ${why}`,
      });
      outcome = 'the version is in quarantine, and its records are dead letters until it is replaced';
    } else if (record) {
      await this.store.ruleOut({ ...version, ...record, why });
      outcome = `the record ${record.id} is a dead letter`;
    }
    return { summary: `service ${service}: ${outcome}`, reason, convicted: true, quarantined };
  }

  /** Counts an incident against the version, and says whether that is one too many. */
  private strike({ node, codeRevision }: Pick<Skip, 'node' | 'codeRevision'>, { id }: Incident): boolean {
    const now = performance.now();
    const others = this.strikes.filter((old) => now - old.at < STRIKE_MEMORY_MS && old.incident !== id);
    this.strikes = [...others, { node, codeRevision, incident: id, at: now }];
    return this.strikes.filter((one) => one.node === node && one.codeRevision === codeRevision).length >= STRIKES;
  }

  private async suspect(plan: Plan, death: Death, { deaths, unfinished }: Incident): Promise<Suspect | undefined> {
    const { error, reading, stack } = death;
    const turn = reading?.turn;
    const inTurn = reading?.phase === Phase.inTurn;
    const services = Object.keys(plan.deployments);
    const ranLast = services.find((name) => plan.ids[name] === turn?.node);
    const bundles = await Promise.all(services.map((name) => this.bundle(plan.deployments[name].bundle)));
    const onStack = services.filter((_, index) => stack?.includes(scriptName(bundles[index])));
    // A timer of a version that has since been replaced, which ends with its worker.
    if (onStack.length === 0 && stack?.includes(SCRIPT_PREFIX) && !inTurn) return undefined;
    const service = onStack.length === 0 || onStack.includes(ranLast ?? '') ? ranLast : onStack[0];
    if (service === undefined) return undefined;

    const place = locateError({ stack }, bundles[services.indexOf(service)]);
    const why = `${place ? `${formatPlace(place)}: ` : ''}${messageOf(error)}`;
    const record = turn && service === ranLast && turn.seq >= unfinished ? { seq: turn.seq, id: turn.id } : undefined;
    // A stall within a turn is that record's doing. A crash or a growth in memory may be chance, so it must happen twice.
    const caught = inTurn && (death.stalled === 'time' || (deaths >= 2 && record !== undefined));
    if (caught || deaths >= 3) return { service, record, why, evidence: 'proven' };

    // A loop in a timer, or a leak across records, never strikes at the same record twice.
    const deployment = plan.deployments[service];
    const leaks = !death.stalled && inTurn && deployment.previous !== undefined && isOnProbation(deployment);
    const loops = death.stalled === 'time' && onStack.length > 0;
    return { service, why, evidence: leaks || loops ? 'likely' : 'weak' };
  }
}

/** Whether the skip is about code that the plan runs. */
export function concerns({ node, codeRevision }: Skip, { deployments, ids }: Plan): boolean {
  return Object.entries(deployments).some(
    ([name, running]) => ids[name] === node && running.codeRevision === codeRevision,
  );
}

const DOCUMENT = 'skips';

/** The skips of one machine. */
export class DiskSkips implements SkipStore {
  private constructor(
    private readonly documents: DocumentStore,
    private readonly space: DiskSpace,
    private skips: Skip[],
  ) {}

  static async open(documents: DocumentStore, space: DiskSpace): Promise<DiskSkips> {
    return new DiskSkips(documents, space, (await documents.get<Skip[]>(DOCUMENT)) ?? []);
  }

  skipsFor(plan: Plan): Skip[] {
    return this.skips.filter((skip) => concerns(skip, plan));
  }

  async ruleOut(skip: Skip): Promise<void> {
    this.skips.push(skip);
    await this.space.persist('the list of skipped records', () => this.documents.put(DOCUMENT, this.skips));
  }

  async prune(checkpointSeq: number, plans: Plan[]): Promise<void> {
    const current = new Set(plans.flatMap((plan) => this.skipsFor(plan)));
    const kept = this.skips.filter((skip) => current.has(skip) && (skip.id === undefined || skip.seq > checkpointSeq));
    if (kept.length === this.skips.length) return;
    this.skips = kept;
    await this.documents.put(DOCUMENT, kept);
  }
}
