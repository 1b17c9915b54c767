/** One outbox to one sink. The cursor moves only when a write has resolved, so a failure repeats and never loses. */

import { messageOf } from '../../errors.js';
import type { Outbox, OutboxCursor } from '../../storage/contracts.js';
import { unlessDiskFull } from '../../storage/disk-space.js';
import type { OutputRecord } from '../../storage/output-records.js';
import { traceDelivery } from '../../telemetry/deliveries.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Sink } from '../connectors.js';
import { Condition } from './condition.js';
import type { Rejection } from './rejections.js';

const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5000;
/** How long a call in flight may take to finish before its sink is closed. Cutting a write short repeats it. */
const SETTLE_MS = 500;
/** How long a sink may take to close before it is left behind. */
const CLOSE_MS = 2000;
const REJECTION_WARNING_MS = 60_000;

/** `rejected` counts those of the `delivered` records that became dead letters. */
type Cursor = OutboxCursor & { rejected?: number };

export type DeliveredOutbox = Pick<
  Outbox,
  'appended' | 'synced' | 'cursor' | 'onSynced' | 'read' | 'advance' | 'saveCursor'
>;

export interface DeliveryOptions {
  outbox: DeliveredOutbox;
  open: () => Sink;
  /** Resolves once they are on disk as dead letters. */
  keep: (rejections: Rejection[]) => Promise<void>;
  log: Logger;
  /** Left out: its writes are not traced. */
  name?: { workflow: string; sink: string };
}

/** The life of one sink object. */
interface Attempt {
  sink?: Sink;
  /** It starts no further write. */
  retired: boolean;
  /** Whatever its calls still return no longer counts. */
  abandoned: boolean;
  finished: boolean;
}

export class Delivery {
  /** Why the sink is failing, until it works again. */
  problem: string | undefined;
  private readonly outbox: DeliveredOutbox;
  private readonly log: Logger;
  private readonly changed = new Condition();
  private readonly unsubscribe: () => void;
  private readonly running: Promise<void>;
  private open: () => Sink;
  private readonly keep: DeliveryOptions['keep'];
  private readonly name: DeliveryOptions['name'];
  private warnedAt = Number.NEGATIVE_INFINITY;
  private replaced = false;
  private backoffMs = 0;
  private closing = false;
  private stopping: Promise<void> | undefined;
  private deadline = Number.POSITIVE_INFINITY;

  constructor({ outbox, open, keep, log, name }: DeliveryOptions) {
    this.name = name;
    this.keep = keep;
    this.outbox = outbox;
    this.open = open;
    this.log = log;
    this.unsubscribe = outbox.onSynced(() => this.changed.notify());
    this.running = this.run();
  }

  /** How many records the destination has ever refused for good. */
  get rejected(): number {
    return (this.outbox.cursor as Cursor).rejected ?? 0;
  }

  /** Records whose write has not resolved go to the new sink. */
  replace(open: () => Sink): void {
    this.open = open;
    this.replaced = true;
    this.changed.notify();
  }

  /** Resolves once all that was appended before the call is delivered; never, if delivery is stopped short of that. */
  drained(): Promise<void> {
    const target = this.outbox.appended;
    return this.changed.until(() => this.outbox.cursor.delivered >= target);
  }

  stop(graceMs: number): Promise<void> {
    this.stopping ??= this.finish(graceMs);
    return this.stopping;
  }

  private get caughtUp(): boolean {
    return this.outbox.cursor.delivered >= this.outbox.appended;
  }

  private async finish(graceMs: number): Promise<void> {
    this.deadline = performance.now() + graceMs;
    if (this.problem !== undefined) {
      // One last short try, as the destination may have come back during the backoff.
      this.backoffMs = 0;
      this.changed.notify();
      const over = (): boolean => this.problem === undefined || (this.backoffMs > 0 && !this.replaced);
      await this.changed.until(over, Math.min(graceMs, SETTLE_MS));
    }
    await this.changed.until(() => this.caughtUp || this.problem !== undefined, this.deadline - performance.now());
    this.closing = true;
    this.changed.notify();
    await this.running;
    this.unsubscribe();
    await this.outbox.saveCursor().catch(unlessDiskFull);
  }

  private async run(): Promise<void> {
    const interrupted = (): boolean => this.closing || this.replaced;
    while (!this.closing) {
      if (this.replaced) {
        this.replaced = false;
        this.problem = undefined;
        this.backoffMs = 0;
      }
      const attempt: Attempt = { retired: false, abandoned: false, finished: false };
      void this.deliver(attempt);
      await this.changed.until(() => attempt.finished || interrupted());
      await this.retire(attempt);
      await this.changed.until(() => this.backoffMs === 0 || interrupted(), this.backoffMs);
    }
  }

  private async deliver(attempt: Attempt): Promise<void> {
    const { outbox } = this;
    try {
      attempt.sink = this.open();
      const opened = await attempt.sink.open(outbox.cursor.mark);
      if (attempt.abandoned) return;
      if (opened !== outbox.cursor.mark) outbox.advance({ ...outbox.cursor, mark: opened });
      // Only a mark must be stored first. Without one, delivery can go on, and so empty a full disk.
      if (opened !== undefined) await outbox.saveCursor();
      if (this.caughtUp && !attempt.retired) this.working();
      for (;;) {
        await this.changed.until(() => attempt.retired || outbox.cursor.delivered < outbox.synced);
        if (attempt.retired) return;
        const from = outbox.cursor.delivered;
        const records = await outbox.read(from);
        if (attempt.retired) return;
        const write = (): Promise<void> => this.write(attempt, attempt.sink as Sink, from, records);
        await (this.name ? traceDelivery(this.name, records, write) : write());
      }
    } catch (error) {
      if (!attempt.retired) this.failing(error);
    } finally {
      attempt.finished = true;
      this.changed.notify();
    }
  }

  private async write(attempt: Attempt, sink: Sink, from: number, records: OutputRecord[]): Promise<void> {
    const rejections = new Map<OutputRecord, Rejection>();
    let settled = 0;
    const settle = async (count: number, mark: string | undefined): Promise<void> => {
      if (attempt.abandoned) return;
      const due = rejections.size
        ? records.slice(settled, count).flatMap((record) => rejections.get(record) ?? [])
        : [];
      const start = from + settled;
      settled = count;
      // The dead letter comes first, so a crash may repeat it but cannot lose it.
      if (due.length > 0) await this.keep(due);
      if (attempt.abandoned) return;
      const { delivered, dropped } = this.outbox.cursor;
      const cursor: Cursor = { ...this.outbox.cursor, delivered: Math.max(delivered, from + count), mark };
      // Those that were dropped during the write have arrived after all.
      if (dropped) cursor.dropped = dropped - Math.max(0, Math.min(delivered, from + count) - start);
      if (due.length > 0) cursor.rejected = this.rejected + due.length;
      this.outbox.advance(cursor);
      if (due.length > 0) await this.outbox.saveCursor();
      this.working();
    };
    const mark = await sink.write(records, {
      reject: (record, cause, detail) => {
        rejections.set(record, { record, error: detail ? `${cause}: ${detail}` : cause });
        this.warnOfRejection(cause);
      },
      settled: (count) => settle(count, this.outbox.cursor.mark),
      waiting: (problem) => {
        if (!attempt.retired) this.report(problem);
      },
    });
    await settle(records.length, mark);
  }

  private async retire(attempt: Attempt): Promise<void> {
    attempt.retired = true;
    this.changed.notify();
    if (this.problem === undefined) {
      await this.changed.until(() => attempt.finished, Math.min(SETTLE_MS, this.deadline - performance.now()));
    }
    let closed = false;
    void this.close(attempt.sink).then(() => {
      closed = true;
      this.changed.notify();
    });
    await this.changed.until(() => closed && attempt.finished, CLOSE_MS);
    attempt.abandoned = true;
  }

  private async close(sink: Sink | undefined): Promise<void> {
    try {
      await sink?.close();
    } catch (error) {
      this.log.debug({ problem: messageOf(error) }, 'The sink did not close cleanly');
    }
  }

  private working(): void {
    if (this.problem !== undefined) this.log.info({}, 'The sink works again');
    this.problem = undefined;
    this.backoffMs = 0;
    this.changed.notify();
  }

  private warnOfRejection(problem: string): void {
    if (performance.now() - this.warnedAt < REJECTION_WARNING_MS) return;
    this.warnedAt = performance.now();
    this.log.warn({ problem }, 'The destination refuses some records; they are kept as dead letters');
  }

  private report(problem: string): void {
    if (this.problem === undefined) this.log.warn({ problem }, 'The sink is failing; its records wait on disk');
    this.problem = problem;
    this.changed.notify();
  }

  private failing(error: unknown): void {
    this.report(messageOf(error));
    this.backoffMs = Math.min(MAX_BACKOFF_MS, Math.max(FIRST_BACKOFF_MS, this.backoffMs * 2));
  }
}
