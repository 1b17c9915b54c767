/** The one way from an edit to a running plan: check, try, describe, switch, record. */

import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, formatProblem, messageOf } from '../../base/errors.js';
import { inSpan, inStep, type Span } from '../../telemetry/tracing.js';
import { asStored } from '../../workflow/edits.js';
import { type Blueprint, blueprintOf, type Plan } from '../../workflow/plan.js';
import { diffPlans, effectsOf } from '../../workflow/plan-diff.js';
import { changedServices, type PlanChoices, removedIds } from '../../workflow/plan-next.js';
import type { ChangeOptions, ChangeResult, OpenWindows } from '../public/changes.js';
import type { ChangeHost, NextPlan } from './change-host.js';
import { propose } from './planner.js';
import { byCode, type Refusals, withFile, withoutVersions, withVersion } from './refusals.js';
import { tryScheduler } from './scheduler-code.js';

/** A node of a cluster may journal under a source's earlier revision for a moment after a change. */
const STRAGGLER_MS = 3_600_000;

/** Copies for a command to alter: what runs, and the workflow file as it was last read. */
export interface Draft {
  blueprint: Blueprint;
  file: NextPlan['file'];
}

export interface Change extends ChangeOptions, Omit<PlanChoices, 'now' | 'decodedUntil'> {
  action: string;
  /** Stands in the history if it is refused. */
  intent: string;
  /** Why the runtime makes it, if no user asked. */
  reason?: string;
  trial?: boolean;
  windows?: OpenWindows;
  edit(draft: Draft, running: Plan): void | Promise<void>;
}

/** Call it inside `run.exclusively`. */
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
    const result = await inSpan(`change ${action}`, { attributes }, (span) => attempt(run, change, last, draft, span));
    if (!result.applied) return result;
    const { summary, revision, seq, pausedMs, warnings } = result;
    await run.history.add({ action, outcome: 'applied', summary, revision, seq, pausedMs, ...(reason && { reason }) });
    for (const line of summary) run.log.info({ revision, seq }, line);
    for (const warning of warnings) run.log.warn({}, formatProblem(warning));
    return result;
  } catch (error) {
    // A stop can cut short the wait for a change that is already stored.
    const stored = error instanceof ContraflowError && error.code === 'UNAVAILABLE' && run.plans.last !== last;
    const why = [reason, messageOf(error)].filter(Boolean).join('; ');
    if (!dryRun) run.history.add({ action, outcome: stored ? 'applied' : 'refused', summary: [intent], reason: why });
    throw error;
  }
}

async function attempt(
  run: ChangeHost,
  change: Change,
  last: NextPlan,
  draft: Draft,
  span: Span,
): Promise<ChangeResult> {
  const { ifRevision, resetState, rollBack, proved, trial = true, windows = 'flush' } = change;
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
  const ofScheduler = await tryScheduler(run.checkScheduler, running.spec, draft.blueprint.spec, change.dryRun);
  const choices = {
    proved,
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
  // A previous version has run, and the input that broke its successor must not bar the way back.
  const live = rollBack ? undefined : { run, trial, refused };
  const { plan, warnings, trials } = await inStep(span, 'trial', () =>
    propose(running, draft.blueprint, run.bundleStore, choices, live),
  );
  const summary = diffPlans(running, plan);
  const pools = Object.fromEntries(run.status().services.map((service) => [service.name, service]));
  const effects = effectsOf(running, plan, pools, windows === 'flush');
  const unapplied = { applied: false, revision: running.revision, seq: 0, pausedMs: 0 };
  const result: ChangeResult = {
    ...unapplied,
    digest,
    summary,
    effects,
    trials,
    warnings: [...ofScheduler, ...warnings],
  };
  if (change.dryRun) return result;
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
  const { seq, pausedMs, sizing } = await inStep(span, 'switch', () => run.switchTo(next, trials)).catch(
    async (error) => {
      if (ofFile && error instanceof ContraflowError && error.code === 'CHANGE_REFUSED') {
        await remember(run, withFile(file.refused, file));
      }
      throw error;
    },
  );
  return { ...result, effects: [...effects, ...sizing], applied: true, revision: plan.revision, seq, pausedMs };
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
