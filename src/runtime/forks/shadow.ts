import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError } from '../../base/errors.js';
import type { Plan } from '../../workflow/plan.js';
import type { Edge } from '../../workflow/topology.js';
import type { PackedBatch } from '../engine/batch.js';
import type { TrialReport } from '../public/changes.js';
import { Candidate, type ForkHost } from './candidate.js';
import { TrialSession, VersionBarred, VersionBroke } from './session.js';
import { onSpareWorker, type SpareWorker } from './spare-worker.js';
import { type Feed, MAX_WAITING, type ShadowRound } from './trial-protocol.js';

const ROUND_MS = 50;
/** The state of further keys is copied when they appear. */
const FIRST_KEYS = 10_000;

/** Live input that waits for the spare worker. What does not fit is counted. */
class Inbox {
  missed = 0;
  private waiting = 0;
  private readonly batches = new Map<Edge, PackedBatch[]>();

  add(edge: Edge, batch: PackedBatch, missed: number): void {
    const records = batch.rows.length / 2;
    this.missed += missed;
    if (this.waiting >= MAX_WAITING) this.missed += records;
    else {
      this.waiting += records;
      this.batches.set(edge, [...(this.batches.get(edge) ?? []), batch]);
    }
  }

  take(): Feed[] {
    const feeds = [...this.batches].map(([edge, batches]) => ({ edge, batches }));
    this.batches.clear();
    this.waiting = 0;
    return feeds;
  }
}

/** Runs a service's next version beside a copy of the running one on live input, and reports how they differ. */
export async function shadowService(
  run: ForkHost,
  previous: Plan,
  next: Plan,
  service: string,
  durationMs: number,
): Promise<TrialReport> {
  const candidate = new Candidate(run, previous, next, service);
  const setup = await candidate.setup();
  const inbox = new Inbox();
  let report = candidate.emptyReport();
  let over = false;
  const unwatch = candidate.edges.map((edge) =>
    run.probes.watch(edge.from, edge.output, (batch, missed) => inbox.add(edge, batch, missed)),
  );
  // Rejects once the workflow stops or fails.
  const stopped = run.lifecycle.until(() => over).catch(() => {});
  let finished = false;
  void Promise.race([stopped, run.lifecycle.finished.catch(() => {})]).then(() => {
    finished = true;
  });

  let start: ShadowRound | undefined;
  /** The input of the round in progress. */
  let feeds: Feed[] = [];
  let end: number | undefined;
  const watermark = (): number => run.probes.watermark(next.ids[service]);

  async function firstRound(): Promise<ShadowRound> {
    // Records that were under way before the watch began must be in the copy.
    await run.lifecycle.unlessStopped(run.probes.passed());
    return { watermark: watermark(), copies: await candidate.copyState([], FIRST_KEYS), last: false };
  }

  async function rounds(session: TrialSession): Promise<void> {
    // A second session goes on from the first one's start, unless that had got beyond it.
    const first = start ?? (await firstRound());
    start = first;
    const whole = first.copies.every((copy) => copy.whole);
    end ??= performance.now() + durationMs;
    report = await session.run((thread) => thread.call('runShadow', [first]));
    for (let last = false; !last && !over; ) {
      // Read before the wait, so that the records from before this watermark have arrived when it is applied.
      const reached = watermark();
      await sleep(ROUND_MS);
      last = finished || performance.now() >= end;
      if (feeds.length === 0) feeds = inbox.take();
      const keys = await session.ask((thread) => thread.call('feedTrial', [feeds, Infinity]));
      const copies = !whole && keys.length > 0 ? await candidate.copyState(keys, 0) : [];
      report = await session.run((thread) => thread.call('runShadow', [{ copies, watermark: reached, last }]));
      if (feeds.length > 0) start = undefined;
      feeds = [];
    }
  }

  const leftOut: Pick<TrialReport, 'notTried'> = {};
  const sessions = (spare: SpareWorker): Promise<void> =>
    TrialSession.with(spare, setup, rounds).catch((error) => {
      if (!(error instanceof VersionBarred) || error.notTried.side === 'new') throw error;
      leftOut.notTried = { ...error.notTried, hint: 'The new version ran alone.' };
      return TrialSession.with(spare, { ...setup, old: undefined }, rounds);
    });

  try {
    start = await firstRound();
    await onSpareWorker(run.workerMemoryMb, (spare) => Promise.race([sessions(spare), stopped]));
  } catch (error) {
    if (error instanceof VersionBarred) {
      const { reason, place, hint } = error.notTried;
      const message = `the new version of "${service}" was not tried, and cannot be shadowed, because ${reason}`;
      throw new ContraflowError('CHANGE_REFUSED', { message, place, hint });
    }
    if (error instanceof VersionBroke) {
      const figures = report[error.side] ?? report.new;
      figures.errors++;
      figures.problems.unshift({ message: error.message, place: error.problem.place, count: 1 });
    } else if (!finished) throw error;
  } finally {
    over = true;
    run.lifecycle.changed.notify();
    for (const stop of unwatch) stop();
  }
  return { ...report, ...leftOut, missed: report.missed + inbox.missed };
}
