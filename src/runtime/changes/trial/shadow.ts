import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError } from '../../../errors.js';
import type { Plan } from '../../../workflow/plan.js';
import type { Edge } from '../../../workflow/topology.js';
import type { TrialReport } from '../../change-types.js';
import type { PackedBatch } from '../../engine/batch.js';
import { placeInCode } from '../../modules/place-in-code.js';
import type { Feed } from '../../worker/trial-protocol.js';
import type { ChangeHost } from '../change-host.js';
import { onSpareWorker } from '../spare-worker.js';
import { Candidate } from './candidate.js';
import { TrialSession, VersionBroke } from './session.js';

const ROUND_MS = 50;
const MAX_WAITING = 10_000;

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
  run: ChangeHost,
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
  const stopped = run.until(() => over).catch(() => {});
  let finished = false;
  void Promise.race([stopped, run.finished.catch(() => {})]).then(() => {
    finished = true;
  });

  async function rounds(session: TrialSession): Promise<void> {
    if (!session.allowed) {
      const message = `"${service}" has \`trial: false\`, so it cannot be shadowed: its side effects would happen twice`;
      const place = placeInCode(setup.bundles[setup.new.bundle], /\btrial:/);
      throw new ContraflowError('CHANGE_REFUSED', { message, place });
    }
    const end = performance.now() + durationMs;
    for (let first = true, last = false; !last && !over; first = false) {
      // Read before the wait, so that the records from before this watermark have arrived when it is applied.
      const watermark = run.probes.watermark(next.ids[service]);
      await sleep(ROUND_MS);
      last = finished || performance.now() >= end;
      const feeds = inbox.take();
      const keys = await session.ask((thread) => thread.call('feedTrial', [feeds, Infinity]));
      const rows = first || keys.length > 0 ? await candidate.copyState(keys, 0) : [];
      report = await session.ask((thread) => thread.call('runShadow', [rows, watermark, last]));
    }
  }

  try {
    await onSpareWorker(run.workerMemoryMb, (spare) =>
      Promise.race([TrialSession.with(spare, setup, rounds), stopped]),
    );
  } catch (error) {
    if (error instanceof VersionBroke) {
      const figures = report[error.side] ?? report.new;
      figures.errors++;
      figures.problems.unshift({ message: error.message, place: error.problem.place, count: 1 });
    } else if (!finished) throw error;
  } finally {
    over = true;
    run.changed.notify();
    for (const stop of unwatch) stop();
  }
  return { ...report, missed: report.missed + inbox.missed };
}
