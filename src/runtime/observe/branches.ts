/** Tells which branches are behind, by how much and why: in the status, and once for each episode in the log. */

import type { Problem } from '../../base/errors.js';
import { MAX_FINDING_LENGTH } from '../../base/limits.js';
import { counted, figure, timeText } from '../../base/quantities.js';
import { redactStored } from '../../base/redaction.js';
import type { Logger } from '../../telemetry/logger.js';
import { abandonedServices, branchOf, findBranch, TRUNK } from '../../workflow/branches.js';
import type { Branch, Plan } from '../../workflow/plan.js';
import type { Tally } from '../engine/outcome.js';
import type { Delay } from '../engine/patience.js';
import type { BranchStatus, ServiceStatus, WorkflowStatus } from '../public/handles.js';

/** A branch is reported as behind from this lag on, and has caught up below half of it. */
const BEHIND_MS = 3000;
const REMINDER_MS = 600_000;
const REVIEWS_TO_TELL = 3;

type Totals = Record<number, Tally>;
type Status = Omit<WorkflowStatus, 'scheduling'>;

export interface BranchReading extends Pick<BranchStatus, 'revision' | 'lagMs' | 'backlog'> {
  /** As it is in the plan that it runs. */
  branch: Branch;
  /** The revision up to which new versions have overtaken its backlog. */
  overtaken: number;
  /** How many records it has taken from its logs. */
  taken: number;
  /** The budget that holds it back. */
  held?: string;
}

const waitingIn = (log: number, totals: Totals): number =>
  Math.max(0, (totals[log]?.out ?? 0) - (totals[log]?.in ?? 0));

/** Over the logs that the branch has in any of these plans. */
export function countsOf(id: number, plans: Plan[], totals: Totals): Pick<BranchReading, 'taken' | 'backlog'> {
  const logs = new Set(plans.flatMap((plan) => Object.values(findBranch(plan, id)?.logs ?? {})));
  const sum = (count: (log: number) => number): number => [...logs].reduce((sum, log) => sum + count(log), 0);
  return { taken: sum((log) => totals[log]?.in ?? 0), backlog: sum((log) => waitingIn(log, totals)) };
}

/** About how many records wait in a log for this very service. The edges into a branch are taken to carry alike. */
export function loggedFor(plan: Plan, service: string, totals: Totals): number {
  const { members = [], logs = {} } = findBranch(plan, branchOf(plan, service)) ?? {};
  const writersOf = (name: string): number[] =>
    (plan.spec.services[name] ?? plan.spec.sinks[name]).from.map(({ node }) => branchOf(plan, node));
  const all = members.flatMap(writersOf);
  const shareOf = (writer: number): number =>
    writer in logs ? waitingIn(logs[writer], totals) / all.filter((other) => other === writer).length : 0;
  return writersOf(service).reduce((sum, writer) => sum + shareOf(writer), 0);
}

/** For the result of a change that a branch has yet to reach. */
export function lateRemark({ branch, lagMs, backlog, overtaken }: BranchReading, { revision }: Plan): string {
  return overtaken >= revision
    ? `${branch.members[0]}: the new version takes over the ${counted(backlog, 'record')} that wait for its branch`
    : `${branch.members[0]}: its branch is ${timeText(lagMs)} behind, and takes the change when it gets there`;
}

/** Warns of each branch that is behind, if the change leaves no version to take its records. */
export function abandonedBacklogs(running: Plan, next: Plan, branches: BranchStatus[] = []): Problem[] {
  const abandoned = abandonedServices(running, next) ?? [];
  return branches.flatMap(({ members, backlog, cause }) => {
    const service = members.find((name) => abandoned.includes(name) && running.deployments[name].concurrency > 0);
    if (service === undefined || !cause?.endsWith('calls')) return [];
    return {
      message: `about ${counted(backlog, 'record')} wait for "${service}"; each is tried once more, and becomes a dead letter if that fails`,
      hint: 'To keep them, first deploy a version that works, or wait until its branch has caught up.',
    };
  });
}

export class BranchWatch {
  private delays: Delay[] = [];
  private asking = false;
  /** How many reviews in a row have asked. */
  private asked = 0;
  /** By the name of a branch, or of a service in the trunk. */
  private logged = new Map<string, { cause: string | undefined; at: number }>();

  /** `ask` has the workers say what their services wait for. */
  constructor(
    private readonly log: Logger,
    private readonly ask: () => Promise<Delay[]>,
  ) {}

  /** The call that a service has long been waiting for, in words. */
  readonly longCallOf = (service: string): string | undefined => {
    const delay = this.delayOf([service]);
    return delay && delay.waitedMs >= BEHIND_MS ? `it ${delayText(delay)}` : undefined;
  };

  addTo<S extends Status>(status: S, readings: BranchReading[]): S {
    if (readings.length === 0) return status;
    // While a change regroups them, an old branch and its successor may have one name.
    const byName = readings.toSorted((a, b) => a.lagMs - b.lagMs).map((it) => [it.branch.members[0], it] as const);
    const branches = [...new Map(byName)]
      .sort(([a], [b]) => a.localeCompare(b))
      .map(([name, reading]): BranchStatus => {
        const { branch, revision, lagMs, backlog } = reading;
        const why = lagMs >= BEHIND_MS && this.causeOf(reading, readings, status.services);
        return { name, members: branch.members, revision, lagMs, backlog, ...why };
      });
    return {
      ...status,
      branches,
      backlog: readings.reduce((sum, { backlog }) => sum + backlog, status.backlog),
      lagMs: Math.max(status.lagMs ?? 0, ...readings.map(({ lagMs, backlog }) => (backlog > 0 ? lagMs : 0))),
    };
  }

  /** Takes a status that `addTo` gave. */
  review({ branches = [], services, lagMs = 0 }: Status, plan: Plan): void {
    const waits = Object.values(plan.deployments).some(({ concurrency }) => concurrency > 0);
    this.asked = waits && lagMs >= BEHIND_MS / 2 ? this.asked + 1 : 0;
    if (this.asked > 0) this.refresh();
    else this.delays = [];
    // After a start the lag is there at once, but the calls have yet to show that they are its cause.
    const isTooSoon = (cause: string): boolean => cause === 'load' && waits && this.asked <= REVIEWS_TO_TELL;
    const before = this.logged;
    this.logged = new Map();
    const isNews = (name: string, cause: string | undefined): boolean => {
      const [last, at] = [before.get(name), performance.now()];
      // Between the failures of an outage and the work of catching up, the cause is of little note.
      const news = !last || (cause === 'failing-calls' && last.cause !== cause) || at - last.at >= REMINDER_MS;
      this.logged.set(name, news ? { cause, at } : last);
      return news;
    };
    for (const { name: branch, lagMs, backlog, cause, problem } of branches) {
      const last = before.get(branch);
      if (cause && !last && isTooSoon(cause)) continue;
      if (cause && isNews(branch, cause))
        this.log.warn({ branch, lagMs, backlog, cause, problem }, 'A branch is behind; its records wait on disk');
      else if (last && !cause && lagMs >= BEHIND_MS / 2) this.logged.set(branch, last);
      else if (last && !cause) this.log.info({ branch }, 'The branch has caught up');
    }
    for (const { name: node, problem, quarantined } of services) {
      if (problem && !quarantined && branchOf(plan, node) === TRUNK && isNews(node, undefined))
        this.log.warn({ node, lagMs, problem }, 'The workflow is behind; its messages wait on disk');
    }
  }

  private refresh(): void {
    if (this.asking) return;
    this.asking = true;
    // A worker that is being replaced gives no answer.
    void this.ask()
      .catch(() => [])
      .then((delays) => {
        this.delays = delays.sort((a, b) => b.waitedMs - a.waitedMs);
        this.asking = false;
      });
  }

  private delayOf(services: string[]): Delay | undefined {
    return this.delays.find(({ service }) => services.includes(service));
  }

  private causeOf(
    { branch, held, lagMs }: BranchReading,
    all: BranchReading[],
    services: ServiceStatus[],
  ): Pick<BranchStatus, 'cause' | 'problem'> {
    if (held) return { cause: 'budget', problem: held };
    const delay = this.delayOf(branch.members);
    if (delay) {
      return {
        cause: delay.failures > 0 ? 'failing-calls' : 'slow-calls',
        problem: `${delay.service} ${delayText(delay)}`,
      };
    }
    const upstream = all.find((other) => other.branch.id in branch.logs && other.lagMs > lagMs - BEHIND_MS);
    if (upstream) return { cause: 'upstream', problem: `it waits for the branch ${upstream.branch.members[0]}` };
    const [busiest] = services.filter(({ name }) => branch.members.includes(name)).sort((a, b) => b.load - a.load);
    if (!busiest) return { cause: 'load', problem: 'it is catching up' };
    if (busiest.problem) return { cause: 'load', problem: `${busiest.name}: ${busiest.problem}` };
    const pace = `${figure(busiest.rate)} records/s with ${counted(busiest.replicas, 'replica')}`;
    return { cause: 'load', problem: `${busiest.name} takes ${pace}, at ${Math.round(100 * busiest.load)}% load` };
  }
}

function delayText({ waitedMs, failures, error }: Delay): string {
  if (error === undefined) return `has waited ${timeText(waitedMs)} for a call`;
  const cause = redactStored(error).slice(0, MAX_FINDING_LENGTH).toWellFormed();
  return `has tried a call ${counted(failures, 'time')} in ${timeText(waitedMs)}: ${cause}`;
}
