/**
 * A change is a new plan from one journal position on. A command, an automatic rollback and a workflow file at a start
 * all take the same steps: compile a blueprint, check it with `propose`, and give the plan to a `PlanStore`.
 */

import { createHash } from 'node:crypto';
import { sep } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, formatProblem, messageOf } from '../../base/errors.js';
import type { Connectors } from '../../connector/connect.js';
import type { ConnectorContext } from '../../connector/define.js';
import type { TableChange } from '../../storage/table-store.js';
import type { Logger } from '../../telemetry/logger.js';
import { inSpan, inStep, type Span } from '../../telemetry/tracing.js';
import { isFiniteWorkflow } from '../../workflow/connectors.js';
import { asStored, mergeEdits } from '../../workflow/edits.js';
import { type Blueprint, blueprintOf, type Plan, withBackfilledTable } from '../../workflow/plan.js';
import { diffPlans, effectsOf } from '../../workflow/plan-diff.js';
import { changedServices, type PlanChoices, removedIds } from '../../workflow/plan-next.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import type { NextPlan, Refusals, StoredPlan } from '../executor/plan-log.js';
import type { ForkHost } from '../forks/trial.js';
import { firstLoads } from '../io/tables.js';
import { bindQueries } from '../modules/queries.js';
import { abandonedBacklogs } from '../observe/branches.js';
import type { ChangeOptions, ChangeResult, OpenWindows, TrialReport } from '../public/changes.js';
import type { WorkflowStatus } from '../public/handles.js';
import type { History } from './history.js';
import { type Checker, compileBlueprint, propose, proposeDescriptions } from './planner.js';
import { byCode, holdBack, withFile, withoutVersions, withVersion } from './refusals.js';

/** A node of a cluster may journal under a source's earlier revision for a moment after a change. */
const STRAGGLER_MS = 3_600_000;

/** Where plans are kept: on disk or in Kafka. Nothing else about a change differs between one machine and a cluster. */
export interface PlanStore {
  readonly last: NextPlan | undefined;
  readonly latest: Plan;
  /** Stores the plan at the next free journal position, and resolves once it runs. */
  store(next: NextPlan, trials?: TrialReport[], backfill?: Backfill): Promise<Switched>;
  /** Notes a new reading of the workflow file that leaves the plan as it is. */
  refile(file: NextPlan['file']): Promise<void>;
  /** Runs the work when no other change is under way. */
  exclusively<T>(work: () => Promise<T>): Promise<T>;
  /** The same, while new records wait in the journal. */
  paused<T>(work: () => Promise<T>): Promise<T>;
  /** Throws if there is no room for a plan. */
  refuseIfFull?(): void;
}

/** Gives the state for the plan's one new backfilled table, if it has one. */
export interface Backfill {
  /** The last entry that it has run. The plan cannot begin sooner. */
  readonly seq: number;
  /**
   * Runs up to that entry, which the live graph must not pass meanwhile, or else until it has caught up. Gives all rows
   * at the first call, and after that those that have changed.
   */
  rows(through?: number): Promise<Uint8Array>;
}

export interface Switched {
  /** The first journal entry that the plan handles. */
  seq: number;
  pausedMs: number;
  /** A line for each pool that was sized for it, and for each branch that has yet to reach it. */
  remarks: string[];
}

/** Another node's plan was stored first. The change is made again on top of that one, so the history leaves it out. */
export class Overtaken extends ContraflowError {
  constructor() {
    super('CHANGE_REFUSED', 'other changes kept coming first; try again');
  }
}

/** What a change needs before the workflow runs. */
interface StartHost extends Checker {
  readonly log: Logger;
  readonly plans: Pick<PlanStore, 'last'> & { store(next: NextPlan): Promise<unknown> };
}

/** What a change needs of a running workflow. */
export interface ChangeHost extends Checker, ForkHost {
  readonly name: string;
  readonly log: Logger;
  readonly plans: PlanStore;
  readonly history: History;
  readonly connectors: Pick<Connectors, 'check' | 'table'>;
  connectorContext(name: string): ConnectorContext;
  status(): WorkflowStatus;
}

/** Copies for a command to alter: what runs, and the workflow file as it was last read. */
export interface Draft {
  blueprint: Blueprint;
  file: NextPlan['file'];
}

export interface Change extends ChangeOptions, Omit<PlanChoices, 'now' | 'decodedUntil' | 'redescribed'> {
  action: string;
  /** Stands in the history if it is refused. */
  intent: string;
  /** Why the runtime makes it, if no user asked. */
  reason?: string;
  trial?: boolean;
  windows?: OpenWindows;
  /** The service whose state comes from history, and the table that it is to have. */
  backfilled?: { service: string; table: number };
  backfill?: Backfill;
  /** If set, it is given the plan in place of the plan store, as if the service were not backfilled. */
  checked?(running: Plan, next: Plan): Promise<void>;
  edit(draft: Draft, running: Plan): void | Promise<void>;
}

/** Changes the running workflow, and records the outcome. Call it inside `run.plans.exclusively`. */
export async function makeChange(run: ChangeHost, change: Change): Promise<ChangeResult> {
  const { action, intent, reason, dryRun } = change;
  const last = run.plans.last as NextPlan;
  const draft: Draft = { blueprint: blueprintOf(last.plan), file: structuredClone(last.file) };
  try {
    const attributes = {
      'contraflow.workflow': run.name,
      'contraflow.change.intent': intent,
      'contraflow.change.dry_run': dryRun === true,
      'contraflow.change.from_revision': last.plan.revision,
    };
    const result = await inSpan(`change ${action}`, { attributes }, (span) => carryOut(run, change, last, draft, span));
    if (!result.applied) return result;
    const { summary, revision, seq, pausedMs, warnings } = result;
    await run.history.add({ action, outcome: 'applied', summary, revision, seq, pausedMs, ...(reason && { reason }) });
    for (const line of summary) run.log.info({ revision, seq }, line);
    for (const warning of warnings) run.log.warn({}, formatProblem(warning));
    return result;
  } catch (error) {
    if (error instanceof Overtaken) throw error;
    // A stop can cut short the wait for a change that is already stored.
    const stored = error instanceof ContraflowError && error.code === 'UNAVAILABLE' && run.plans.last !== last;
    const why = [reason, messageOf(error)].filter(Boolean).join('; ');
    if (!dryRun) run.history.add({ action, outcome: stored ? 'applied' : 'refused', summary: [intent], reason: why });
    throw error;
  }
}

async function carryOut(
  run: ChangeHost,
  change: Change,
  last: NextPlan,
  draft: Draft,
  span: Span,
): Promise<ChangeResult> {
  const {
    ifRevision,
    resetState,
    rollBack,
    proved,
    slow,
    recovered,
    isUrgent,
    trial = true,
    windows = 'flush',
  } = change;
  const running = last.plan;
  if (ifRevision !== undefined && ifRevision !== running.revision) {
    throw new ContraflowError('CHANGE_REFUSED', {
      message: `the change was made against revision ${ifRevision}, but revision ${running.revision} is running`,
      hint: 'See in the history what changed since, and try again.',
    });
  }
  await inStep(span, 'compile', () => change.edit(draft, running));
  const digest = digestOf(draft.blueprint, resetState, windows);
  if (change.ifDigest !== undefined && change.ifDigest !== digest) {
    throw new ContraflowError('CHANGE_REFUSED', {
      message: 'this is not the change that was previewed: its code or settings have been edited since',
      hint: 'Preview it again, or make another dry run.',
    });
  }
  const file = asStored(draft.file);
  const choices = {
    proved,
    slow,
    recovered,
    isUrgent,
    resetState,
    rollBack,
    preview: change.dryRun,
    ...(run.status().backlog === 0 && { decodedUntil: Date.now() - STRAGGLER_MS }),
  };
  const ofFile = change.action === 'apply';
  const refused = async (service: string): Promise<void> => {
    const [bad, good] = await Promise.all(
      [asStored(draft.blueprint), blueprintOf(running)].map(byCode(run.bundleStore)),
    );
    await remember(run, withVersion(file.refused, service, bad, good, ofFile));
  };
  let loads = new Map<string, TableChange>();
  const loadTables = async (plan: Plan): Promise<void> => {
    loads = await firstLoads(running, plan, {
      connectors: run.connectors,
      context: (name) => run.connectorContext(name),
    });
    if (loads.size > 0) run.tables.stage(loads);
  };
  // A previous version has run, and the input that broke its successor must not bar the way back.
  const live = rollBack ? undefined : { run, trial, refused, loadTables };
  const proposal = await inStep(span, 'trial', () => propose(run, running, draft.blueprint, choices, live));
  const { warnings, trials } = proposal;
  const { backfilled, backfill, checked } = change;
  const plan = backfilled ? withBackfilledTable(proposal.plan, backfilled.service, backfilled.table) : proposal.plan;
  const summary = diffPlans(running, plan);
  if (backfill && summary.length === 0) summary.push(`service ${backfilled?.service}: past output sent again`);
  const { services, branches } = run.status();
  warnings.push(...abandonedBacklogs(running, plan, branches));
  const pools = Object.fromEntries(services.map((service) => [service.name, service]));
  const effects = effectsOf(running, plan, pools, windows === 'flush');
  const unapplied = { applied: false, revision: running.revision, seq: 0, pausedMs: 0 };
  const result: ChangeResult = { ...unapplied, digest, summary, effects, trials, warnings };
  await checked?.(running, proposal.plan);
  if (change.dryRun || checked) return result;
  if (summary.length === 0) {
    // The file may have caught up with what runs, and a restart must not take that for an edit.
    if (!isDeepStrictEqual(file, last.file)) await run.plans.refile(file);
    return result;
  }

  const refusals = await refusalsAfter(run, file.refused, running, plan, rollBack);
  const flush = windows === 'flush' ? removedIds(running, plan) : [];
  const next = {
    plan,
    file: asStored({ ...file, refused: ofFile ? { versions: refusals.versions } : refusals }),
    flush,
  };
  // So that processing need not wait for them.
  for (const [id, load] of loads) await run.tables.put(id, load);
  const { seq, pausedMs, remarks } = await inStep(span, 'switch', () => run.plans.store(next, trials, backfill)).catch(
    async (error) => {
      if (ofFile && error instanceof ContraflowError && error.code === 'CHANGE_REFUSED') {
        await remember(run, withFile(file.refused, file));
      }
      throw error;
    },
  );
  return { ...result, effects: [...effects, ...remarks], applied: true, revision: plan.revision, seq, pausedMs };
}

function digestOf({ spec, bundles }: Blueprint, resetState: string[] = [], windows: OpenWindows): string {
  return createHash('sha256')
    .update(JSON.stringify([spec, bundles, resetState, windows]))
    .digest('hex')
    .slice(0, 12);
}

/** A version that is rolled back counts as refused, and one that a command makes live does not. */
async function refusalsAfter(
  { bundleStore }: ChangeHost,
  refusals: Refusals | undefined,
  running: Plan,
  next: Plan,
  rollBack: string[] = [],
): Promise<Refusals> {
  const [before, after] = await Promise.all([running, next].map(blueprintOf).map(byCode(bundleStore)));
  return rollBack.reduce(
    (sofar, service) => withVersion(sofar, service, before, after),
    withoutVersions(refusals, after, changedServices(running, blueprintOf(next))),
  );
}

/** It never rejects, so that the caller hears of the refusal itself. */
async function remember(run: ChangeHost, refused: Refusals): Promise<void> {
  await run.plans
    .refile({ ...(run.plans.last as NextPlan).file, refused })
    .catch((error) => run.log.warn({ problem: messageOf(error) }, 'A refusal cannot be stored'));
}

/** Makes the workflow file the plan, if there is none yet or the file was edited since it was last read. */
export async function changeAtStart(host: StartHost, spec: WorkflowSpec, folder: string | undefined): Promise<void> {
  const next = await planFromFile(host, spec, folder).catch((error) => {
    if (!host.plans.last || !(error instanceof ContraflowError)) throw error;
    // Only the stored plan knows whether a source that did not load has an end.
    const { sources } = spec.unloaded ? host.plans.last.plan.spec : spec;
    // A gateway that restarts unattended must not stay down for an edit that was never deployed. A batch job may.
    if (isFiniteWorkflow({ sources })) throw error;
    host.log.error(
      { problem: error.message },
      'The edits since the last run are refused; the stored plan runs instead',
    );
  });
  if (next) await host.plans.store(next);
  await describeAtStart(host, next ?? host.plans.last);
}

/** Brings what a stored plan says of its services into line with what this release makes of their code. */
export async function describeAtStart(host: StartHost, last = host.plans.last): Promise<void> {
  if (!last) return;
  const { plan, warnings } = await proposeDescriptions(host, last.plan);
  for (const warning of warnings) host.log.warn({}, formatProblem(warning));
  if (plan) await host.plans.store({ plan, file: last.file });
}

async function planFromFile(host: StartHost, spec: WorkflowSpec, folder?: string): Promise<NextPlan | undefined> {
  const { bundleStore, log } = host;
  const { last } = host.plans;
  const refused = last?.file.refused;
  const file = {
    ...(await compileBlueprint(spec, bundleStore)),
    ...(folder && { folder }),
    ...(refused && { refused }),
  };
  // A stored query's bundle has its plan in it, so a fresh copy needs that too.
  if (last) await bindQueries(asStored(file), bundleStore);
  // The fresh copy would hide the damage until a backup, a trial or a worker's restart met it.
  for (const bundle of last ? await bundleStore.mend(last.plan) : [])
    log.warn({ bundle }, 'A stored bundle was damaged or missing, and is rebuilt from the same source');
  if (isDeepStrictEqual(file, last?.file)) return undefined;

  const stored = last && movedTo(folder, last);
  const wanted = stored ? await withEdits(host, stored, file, refused) : file;
  const { plan, warnings } = await propose(host, stored?.plan, wanted, { atStart: true });
  for (const warning of warnings) log.warn({}, formatProblem(warning));
  if (!stored) return { plan, file };
  for (const line of diffPlans(stored.plan, plan)) log.info({}, `Edited since the last run: ${line}`);
  // A flush runs the old plan once more, which is only worth it if a removed service holds state.
  const holdsState = Object.entries(stored.plan.deployments).some(
    ([name, { keyed }]) => keyed && !Object.hasOwn(plan.deployments, name),
  );
  return { plan, file, ...(holdsState && { flush: removedIds(stored.plan, plan) }) };
}

/** The stored plan with what was edited in the file since it was last read, but for the versions that were `refused`. */
export async function withEdits(
  { bundleStore, log }: Pick<StartHost, 'bundleStore' | 'log'>,
  stored: Pick<NextPlan, 'file' | 'plan'>,
  file: Blueprint,
  refused: Refusals | undefined,
): Promise<Blueprint> {
  const wanted = mergeEdits(stored.file, file, blueprintOf(stored.plan));
  for (const service of await holdBack(refused, file, wanted, stored.plan, bundleStore)) {
    log.error({ service }, 'The version in its file was refused or rolled back; the stored one runs instead');
  }
  return wanted;
}

/** Stored paths are absolute. If the workflow's folder has moved, those within it move too, and count as no edit. */
export function movedTo<T extends Pick<StoredPlan, 'file'>>(folder: string | undefined, stored: T): T {
  const before = stored.file.folder;
  if (before === undefined || folder === undefined || before === folder) return stored;
  return JSON.parse(JSON.stringify(stored), (_key, value: unknown) =>
    typeof value === 'string' && value.startsWith(before + sep) ? folder + value.slice(before.length) : value,
  ) as T;
}
