/**
 * A change whose new version gets its state from history. The change is checked, and a replay builds the state while
 * other changes go on. Then the change is made, and the plan store has the replay run up to the very entry at which
 * the new plan begins. Until that plan is stored, nothing depends on the replay.
 */

import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { descendants } from '../../workflow/graph.js';
import { newBackfilledTable, type Plan } from '../../workflow/plan.js';
import { ReplayPlans } from '../forks/replay-plans.js';
import { changedMeanwhile } from '../forks/replay-run.js';
import type { ReplayStep } from '../forks/replay-thread.js';
import type { OpenReplay, ReplayHost, Replays, Tried } from '../forks/replays.js';
import type { DeadLetters } from '../observe/dead-letters.js';
import type { ChangeResult } from '../public/changes.js';
import type { BackfillOptions, BackfillStatus, PastOptions, ReplaySummary } from '../public/replay.js';
import { type Backfill, type Change, type ChangeHost, makeChange } from './change.js';

/** A replay has caught up once what arrived during its last round takes it no longer than this. */
const CAUGHT_UP_MS = 100;
/** Or once its rounds get no shorter, since a service that awaits calls has none that short. */
const LONGEST_PAUSE_MS = 3000;

export type BackfillHost = ChangeHost & ReplayHost & { readonly letters: DeadLetters };

export class Backfills {
  private readonly running = new Set<CatchUp>();

  constructor(
    private readonly host: BackfillHost,
    private readonly replays: Replays,
  ) {}

  get statuses(): BackfillStatus[] {
    return [...this.running].map(({ tried, replay }) => ({ service: tried.service, ...replay.run.progress }));
  }

  async change(service: string, given: Change, options: BackfillOptions & PastOptions): Promise<ChangeResult> {
    const { host } = this;
    const change = { ...given, backfilled: { service, table: newBackfilledTable() } };
    let opened: CatchUp | undefined;
    const checked = async (running: Plan, next: Plan): Promise<void> => {
      const tried = { service, running, next, emitPast: options.emitPast, bundleStore: host.bundleStore };
      if (tried.emitPast) refuseUnlessSent(host, tried);
      opened = new CatchUp(host, tried, await this.replays.open(tried, options, 'nothing'));
    };
    const check = await host.plans.exclusively(() => {
      opened?.replay.close();
      return makeChange(host, { ...change, checked });
    });
    const catchUp = opened as CatchUp;
    const { close } = catchUp.replay;
    if (options.signal?.aborted) close();
    options.signal?.addEventListener('abort', close);
    try {
      const warnings = [...check.warnings, ...(await warningsOf(host, catchUp.tried))];
      if (change.dryRun) return { ...check, warnings };
      this.running.add(catchUp);
      return { ...(await this.carryOut(change, catchUp)), trials: check.trials, warnings, backfill: catchUp.summary };
    } finally {
      options.signal?.removeEventListener('abort', close);
      this.running.delete(catchUp);
      close();
    }
  }

  private async carryOut(change: Change, catchUp: CatchUp): Promise<ChangeResult> {
    const { host } = this;
    const { service, running, next, emitPast } = catchUp.tried;
    const backfill = next.deployments[service].keyed || emitPast ? catchUp : undefined;
    // Whatever becomes of the change, the sinks may have some of this.
    const summary = [`service ${service}: past output is sent by a version that has yet to take over`];
    if (emitPast) await host.history.add({ action: 'backfill', outcome: 'applied', summary });
    await backfill?.follow().catch((error) => {
      const { action, intent } = change;
      void host.history.add({ action, outcome: 'refused', summary: [intent], reason: messageOf(error) });
      throw error;
    });
    // The id of a new service is part of its records' order.
    const identity = ({ deployments, nextId }: Plan): number => deployments[service]?.codeRevision ?? -nextId;
    const edit: Change['edit'] = (draft, now) => {
      if (identity(now) !== identity(running)) throw changedMeanwhile();
      return change.edit(draft, now);
    };
    return host.plans.exclusively(() => makeChange(host, { ...change, trial: false, edit, backfill }));
  }
}

/** A replay that follows the live graph, and never gets ahead of it. */
class CatchUp implements Backfill {
  summary: ReplaySummary | undefined;
  private readonly sinks: number[];

  constructor(
    private readonly host: BackfillHost,
    readonly tried: Tried,
    readonly replay: OpenReplay,
  ) {
    const { spec, ids } = tried.next;
    this.sinks = replay.run.plans.downstream.flatMap((name) => (Object.hasOwn(spec.sinks, name) ? ids[name] : []));
  }

  get seq(): number {
    return this.replay.run.seq;
  }

  async follow(): Promise<void> {
    const { run, reader } = this.replay;
    const round = async (): Promise<void> =>
      this.send(run.advance(Math.min(await reader.end('handed-out'), this.passed)));
    for (let tookMs = Infinity, isOver = false; !isOver; ) {
      const [began, before] = [performance.now(), tookMs];
      await this.unlessClosed(round());
      tookMs = performance.now() - began;
      isOver = tookMs < CAUGHT_UP_MS || (tookMs >= before && tookMs < LONGEST_PAUSE_MS);
    }
  }

  async rows(through?: number): Promise<Uint8Array> {
    await (through === undefined ? this.follow() : this.unlessClosed(this.runTo(through)));
    return this.unlessClosed(this.takeRows());
  }

  /** The last entry for which the running version's output is in the outboxes. */
  private get passed(): number {
    return this.host.journalHistory.outlet?.through(this.sinks) ?? Infinity;
  }

  private async runTo(through: number): Promise<void> {
    const { run, reader, signal } = this.replay;
    await this.host.lifecycle.changed.until(() => signal.aborted || this.passed >= through, LONGEST_PAUSE_MS);
    if (this.passed < through) {
      const message = 'the sinks are too far behind for past output to follow what the running version gave';
      throw new ContraflowError('CHANGE_REFUSED', { message, hint: 'Try again once they have caught up.' });
    }
    await reader.end('handed-out');
    await this.send(run.advance(through));
  }

  private async takeRows(): Promise<Uint8Array> {
    const { run } = this.replay;
    await this.send(run.settle());
    this.summary = await run.summary();
    return run.rows();
  }

  private async send(steps: AsyncIterable<ReplayStep>): Promise<void> {
    const { outlet } = this.host.journalHistory;
    for await (const { outputs } of steps)
      await Promise.all(outputs.map(([sink, records]) => outlet?.append(sink, records, this.replay.signal)));
  }

  /** Work that a close cuts short fails in many ways, and the close says why. */
  private async unlessClosed<T>(work: Promise<T>): Promise<T> {
    await Promise.allSettled([work]);
    this.replay.signal.throwIfAborted();
    return work;
  }
}

function refuseUnlessSent({ journalHistory }: BackfillHost, tried: Tried): void {
  if (!journalHistory.outlet) {
    const hint = 'Leave it out, and load what `contraflow replay` prints into the database.';
    throw new ContraflowError('CHANGE_REFUSED', { message: 'a cluster cannot send past output to its sinks', hint });
  }
  if (new ReplayPlans(tried).downstream.length > 0) return;
  const message = `past output has nowhere to go: no sink reads "${tried.service}", directly or through services with no state`;
  throw new ContraflowError('CHANGE_REFUSED', { message, hint: 'Add the sink first, or leave the past output out.' });
}

async function warningsOf(host: BackfillHost, tried: Tried): Promise<Problem[]> {
  const { service, running, next, emitPast } = tried;
  const warnings: Problem[] = [];
  const { downstream, inheritsState } = new ReplayPlans(tried);
  const unsent = [...descendants(next.spec, service)].filter((name) => !downstream.includes(name));
  if (emitPast && unsent.length > 0) {
    const hint = 'Past output goes through no service that has state, since that would count it twice.';
    warnings.push({ message: `past output does not reach ${unsent.join(', ')}`, hint });
  }
  if (emitPast && next.deployments[service].keyed && !inheritsState) {
    const message = `"${service}" starts with no state, so a window or a total that began before that time is sent with only its later part`;
    warnings.push({ message, hint: 'Choose a time at which its windows begin.' });
  }
  if (!next.deployments[service].keyed && !emitPast)
    return [{ message: `"${service}" has no state, so history makes no difference to it` }];
  if (Object.hasOwn(running.deployments, service) && (await host.letters.list({ node: service, limit: 1 })).total > 0) {
    const message = `"${service}" has dead letters, and history gives the new version their records too`;
    warnings.push({ message, hint: 'Discard those from within that time, since a retry would count them twice.' });
  }
  return warnings;
}
