/**
 * What a workflow reports from its totals: its status, the outcome of a run over files, the log of its findings, and
 * the scaler's measurements.
 */

import { formatPlace } from '../../base/errors.js';
import { usableCores } from '../../base/machine.js';
import { timeText } from '../../base/quantities.js';
import type { Outbox } from '../../storage/outbox.js';
import type { Logger } from '../../telemetry/logger.js';
import { isFiniteSource, typeLabel } from '../../workflow/connectors.js';
import { ancestors, topologicalOrder } from '../../workflow/graph.js';
import { type Plan, replicasOf } from '../../workflow/plan.js';
import { edgeText } from '../../workflow/plan-diff.js';
import { schedulingOf } from '../../workflow/scheduling.js';
import { formerSourceIds } from '../../workflow/source-revisions.js';
import { stepIdsOf } from '../../workflow/topology.js';
import { RETRIES } from '../engine/decode.js';
import { addTally, causeKind, emptyTally, type Finding, type Tally } from '../engine/outcome.js';
import type { LongTurn, Skip } from '../engine/turn-tracker.js';
import { DEAD_LETTERS, findingsOf, type Progress, shownFindings, unseenFields } from '../executor/progress.js';
import type { Intake } from '../io/intake.js';
import { REJECTED } from '../io/rejections.js';
import type { Sinks } from '../io/sinks.js';
import type {
  BarrenNode,
  Cause,
  NodeCounts,
  NodeFindings,
  RunVerdict,
  ServiceStatus,
  SinkStatus,
  SourceStatus,
  WorkflowStatus,
} from '../public/handles.js';
import type { Measurements, ServiceMeasurements, WorkflowShape } from '../public/scaling.js';
import { loggedFor } from './branches.js';
import type { LetterCounts } from './dead-letters.js';
import { OutboxWatch } from './outbox-watch.js';

const SAMPLES = 6;
/** Below this load a service is not what a backlog waits for. */
const BUSY = 0.25;
const STUCK_SINK_MS = 5000;

export interface StatusSources {
  plan: Plan;
  progress: Pick<Progress, 'totals' | 'keys'>;
  workers: number;
  /** The worker of each of a service's replicas. */
  placement(id: number): number[];
  intake: Pick<Intake, 'ready' | 'status'>;
  sinks: Pick<Sinks, 'problem'> & Partial<Pick<Sinks, 'findings'>>;
  outbox(id: number): Pick<Outbox, 'appended' | 'cursor'> | undefined;
  storage: WorkflowStatus['storage'];
  /** Journalled, and not dropped. */
  arrived(id: number): number;
  letters: LetterCounts;
  longTurns: LongTurn[];
  longCallOf(service: string): string | undefined;
  skips: Skip[];
}

interface Sample {
  at: number;
  totals: Record<number, Pick<Tally, 'in' | 'cpuMs' | 'waitMs'>>;
}

/** Puts a workflow's status together, and keeps the few samples that rates are taken over. */
export class StatusBoard {
  private readonly samples: Sample[] = [];
  /** By sink id. */
  private readonly waits = new Map<number, OutboxWatch>();

  sample(progress: StatusSources['progress']): void {
    const totals = Object.entries(progress.totals).map(([id, tally]) => [id, { ...tally }]);
    this.samples.push({ at: performance.now(), totals: Object.fromEntries(totals) });
    if (this.samples.length > SAMPLES) this.samples.shift();
  }

  forget(): void {
    this.samples.length = 0;
  }

  status(state: WorkflowStatus['state'], from: StatusSources): Omit<WorkflowStatus, 'scheduling'> {
    const { plan, progress, intake, workers } = from;
    const sources = Object.keys(plan.spec.sources).map((name) => this.source(name, from));
    const unowned = [RETRIES, ...formerSourceIds(plan)].map((id) => from.arrived(id) - (progress.totals[id]?.in ?? 0));
    const letters = from.outbox(DEAD_LETTERS);
    const kept = letters ? letters.appended - letters.cursor.delivered : 0;
    return {
      name: plan.spec.name,
      state,
      ready: intake.ready && state !== 'failed',
      revision: plan.revision,
      workers,
      backlog: [...sources.map(({ pending }) => pending), ...unowned].reduce((sum, count) => sum + count, 0),
      deadLetters: Math.max(0, kept - from.letters.discarded),
      retriedLetters: from.letters.retried,
      storage: from.storage,
      sources,
      services: Object.keys(plan.spec.services).map((name) => this.service(name, from, sources)),
      sinks: Object.keys(plan.spec.sinks).map((name) => this.sink(name, from)),
    };
  }

  private source(name: string, from: StatusSources): SourceStatus {
    const id = from.plan.ids[name];
    const counts = this.counts(name, from);
    const pending = from.arrived(id) - counts.in;
    const link = from.intake.status(id);
    const spec = from.plan.spec.sources[name];
    const status: SourceStatus = {
      name,
      type: typeLabel(spec),
      ...(isFiniteSource(spec) && { finite: true }),
      ...link,
      ...counts,
      pending,
    };
    return { ...status, ...warningsOf(status, unseenFields(from.plan, from.progress.totals, name, [status])) };
  }

  private service(name: string, from: StatusSources, sources: SourceStatus[]): ServiceStatus {
    const { plan, progress } = from;
    const id = plan.ids[name];
    const counts = this.counts(name, from);
    const placement = from.placement(id);
    const upstream = ancestors(plan.spec, name);
    const feeding = sources.filter((source) => upstream.has(source.name));
    const total = (field: 'in' | 'pending'): number => feeding.reduce((sum, source) => sum + source[field], 0);
    const share = (records: number, taken: number): number =>
      records * (counts.in > 0 && taken > 0 ? counts.in / taken : 1);
    const logged = (other: string): number => (plan.branches ? loggedFor(plan, other, progress.totals) : 0);
    const toCome = [...upstream]
      .filter((other) => other in plan.deployments)
      .map((other) => share(logged(other), progress.totals[plan.ids[other]]?.in ?? 0))
      .reduce((sum, records) => sum + records, share(total('pending'), total('in')));
    const busyMs = Math.max(
      this.perSecond(id, 'cpuMs', progress) / Math.max(1, new Set(placement).size),
      this.perSecond(id, 'waitMs', progress) / Math.max(1, placement.length),
    );
    const turnMs = Math.max(0, ...from.longTurns.flatMap(({ node, ms }) => (node === id ? ms : [])));
    const stuck = turnMs > 0 ? `its code has run for ${timeText(turnMs)} on one record` : from.longCallOf(name);
    // Time is counted when a record is done, which one that hangs never is.
    const load = stuck ? 1 : Math.min(1, Math.round(busyMs) / 1000);
    const quarantine = from.skips.find((skip) => skip.node === id && skip.id === undefined);
    const replicaRange = replicasOf(plan, name);
    return {
      name,
      version: plan.deployments[name].version,
      from: plan.spec.services[name].from.map(edgeText),
      replicas: placement.length,
      ...(replicaRange && { replicaRange }),
      placement,
      ...counts,
      ...warningsOf(counts, unseenFields(plan, progress.totals, name, feeding)),
      pending: Math.ceil(logged(name) + (load >= BUSY ? toCome : 0)),
      keys: progress.keys[id] ?? 0,
      load,
      ...(stuck && { problem: stuck }),
      ...(quarantine && { problem: quarantine.why, quarantined: true }),
    };
  }

  private sink(name: string, from: StatusSources): SinkStatus {
    const id = from.plan.ids[name];
    const spec = from.plan.spec.sinks[name];
    const [type, edges] = [typeLabel(spec), spec.from];
    const outbox = from.outbox(id);
    const settled = outbox?.cursor.delivered ?? 0;
    const pending = (outbox?.appended ?? 0) - settled;
    const rejected = outbox?.cursor.rejected ?? 0;
    const counts = this.counts(name, from, from.sinks.findings?.(id));
    if (rejected > 0) counts.deadLetters[REJECTED] = rejected;
    const watch = this.waits.get(id) ?? new OutboxWatch();
    this.waits.set(id, watch);
    const { lagMs, stillMs } = watch.look(settled + pending, settled);
    const silence = stillMs >= STUCK_SINK_MS ? `No write has finished for ${timeText(stillMs)}` : undefined;
    return {
      name,
      type,
      from: edges.map(edgeText),
      ...counts,
      out: settled - rejected - (outbox?.cursor.dropped ?? 0),
      pending,
      lagMs,
      problem: from.sinks.problem(id) ?? silence,
    };
  }

  private counts(name: string, { plan, progress }: StatusSources, more: Finding[] = []): NodeCounts {
    const tally = tallyOf(plan, progress, name);
    const rate = Math.round(10 * this.perSecond(plan.ids[name], 'in', progress)) / 10;
    const reasons = { skipped: { ...tally.skipped }, deadLetters: { ...tally.deadLetters } };
    return {
      in: tally.in,
      out: tally.out,
      rate,
      ...reasons,
      ...shownFindings([...findingsOf(plan, progress.totals, name), ...more]),
    };
  }

  private perSecond(id: number, field: 'in' | 'cpuMs' | 'waitMs', progress: StatusSources['progress']): number {
    const [oldest] = this.samples;
    if (!oldest) return 0;
    const gained = (progress.totals[id]?.[field] ?? 0) - (oldest.totals[id]?.[field] ?? 0);
    return Math.max(0, (1000 * gained) / Math.max(250, performance.now() - oldest.at));
  }
}

type Totals = Record<number, Tally>;
type Counts = { taken: number; out: number; failed: number };

function countsOf({ in: taken, out, deadLetters }: Tally = emptyTally()): Counts {
  return { taken, out, failed: Object.values(deadLetters).reduce((sum, count) => sum + count, 0) };
}

/** Tells whether a run over files came to nothing. `before` is what the totals were when it began. */
export function verdictOf(plan: Plan, totals: Totals, before: Totals): RunVerdict {
  const [sources, services] = [Object.keys(plan.spec.sources), Object.keys(plan.spec.services)];
  const inThisRun = (name: string): Counts => {
    const [now, then] = [countsOf(totals[plan.ids[name]]), countsOf(before[plan.ids[name]])];
    return { taken: now.taken - then.taken, out: now.out - then.out, failed: now.failed - then.failed };
  };
  const ever = (name: string): Counts => countsOf(totals[plan.ids[name]]);
  const gave = (name: string): boolean => tallyOf(plan, { totals }, name).out > 0;

  const barren = [...sources, ...services].flatMap((node): BarrenNode[] => {
    // Running again mends nothing, so a node that was given nothing new is judged by its past.
    const { taken, out, failed } = inThisRun(node).taken > 0 ? inThisRun(node) : ever(node);
    const isSource = sources.includes(node);
    // A service may well take records and emit none.
    if (out === 0 && failed > 0 && (isSource || failed >= taken)) return [{ node, why: 'failed' }];
    return isSource && !gave(node) ? [{ node, why: taken > 0 ? 'skipped' : 'empty' }] : [];
  });
  return {
    failed: barren.some(({ why }) => why === 'failed') || !sources.some(gave),
    barren,
    nothingNew:
      sources.some((name) => ever(name).taken > 0) &&
      [...sources, ...services].every((name) => inThisRun(name).taken === 0),
  };
}

/** Logs each warning and each cause of dead letters once, for as long as its node has it. */
export class FindingsLog {
  private logged = new Set<string>();

  constructor(private readonly log: Logger) {}

  review({ sources, services, sinks }: Pick<WorkflowStatus, 'sources' | 'services' | 'sinks'>): void {
    const present = new Set<string>();
    const isNew = (...identity: string[]): boolean => {
      const key = JSON.stringify(identity);
      present.add(key);
      return !this.logged.has(key);
    };
    for (const { name: node, warnings = [], causes = [] } of [...sources, ...services, ...sinks]) {
      for (const warning of warnings) if (isNew(node, warning)) this.log.warn({ node }, warning);
      // A sink's delivery logs what is refused.
      for (const cause of causes.filter(({ reason }) => reason !== REJECTED)) {
        // Not by its error: in a cluster, a slower task may yet bring an earlier example.
        if (isNew(node, String(causeKind(cause)))) this.logCause(node, cause);
      }
    }
    this.logged = present;
  }

  private logCause(node: string, { reason, error, place, count }: Cause): void {
    const fields = { node, reason, count, ...(place && { place: formatPlace(place) }) };
    this.log.warn(fields, `Dead letter: ${error}`);
  }
}

/** A plan in the form that the scaler takes. */
export function shapeOf(plan: Plan, maxWorkers: number): WorkflowShape {
  const { spec, deployments } = plan;
  const services = topologicalOrder(spec).map((name) => {
    const { from, site } = spec.services[name];
    const replicas = replicasOf(plan, name);
    const { keyed, concurrency, codeRevision } = deployments[name];
    const shares = new Map<string, number>();
    for (const { node, share = 1 } of from) shares.set(node, Math.min(1, (shares.get(node) ?? 0) + share));
    return { name, from: [...shares.keys()], shares, site, keyed, concurrency, replicas, codeRevision };
  });
  const scheduling = schedulingOf(spec);
  return { sources: Object.keys(spec.sources), services, scheduling, maxWorkers, cores: usableCores() };
}

/** A node's totals. A source's take in those of its keyed steps. */
export function tallyOf({ spec, ids }: Plan, { totals }: Pick<Progress, 'totals'>, name: string): Tally {
  const own = totals[ids[name]] ?? emptyTally();
  if (!(name in spec.sources)) return own;
  const total = addTally(emptyTally(), own);
  for (const step of stepIdsOf(ids[name]).map((id) => totals[id])) {
    if (step) addTally(total, { ...step, in: 0, out: step.out - step.in });
  }
  return total;
}

/** `speedUp` makes time, and so every cost, that many times what it is. */
export function measure(
  plan: Plan,
  progress: Pick<Progress, 'totals' | 'keys'> & Partial<Pick<Progress, 'samples'>>,
  arrived: (id: number) => number,
  { at, speedUp, branchLagMs = 0 }: { at: number; speedUp: number; branchLagMs?: number },
): Measurements {
  const totalsOf = (name: string): Pick<ServiceMeasurements, 'in' | 'out' | 'cpuMs' | 'waitMs' | 'recordBytes'> => {
    const { in: taken, out, cpuMs, waitMs } = tallyOf(plan, progress, name);
    const recordBytes = progress.samples?.recordBytes.get(plan.ids[name]);
    return { in: taken, out, cpuMs: cpuMs * speedUp, waitMs: waitMs * speedUp, recordBytes };
  };
  const measurements: Measurements = { at, sources: {}, services: {} };
  if (plan.branches) measurements.branchLagMs = branchLagMs * speedUp;
  for (const [name, source] of Object.entries(plan.spec.sources)) {
    measurements.sources[name] = {
      ...totalsOf(name),
      arrived: arrived(plan.ids[name]),
      finite: isFiniteSource(source),
    };
  }
  for (const name of Object.keys(plan.spec.services)) {
    const id = plan.ids[name];
    measurements.services[name] = {
      ...totalsOf(name),
      ...(plan.branches && { logged: loggedFor(plan, name, progress.totals) }),
      keys: progress.keys[id] ?? 0,
      topKey: progress.samples?.topKey(id),
    };
  }
  return measurements;
}

function warningsOf({ warnings = [] }: NodeFindings, unseen: string[]): Pick<NodeFindings, 'warnings'> {
  return unseen.length > 0 ? { warnings: [...warnings, ...unseen] } : {};
}
