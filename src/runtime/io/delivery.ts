/** Delivers one outbox to one sink. The cursor moves only when a write has resolved, so a failure repeats and never loses. */

import { backoffDelay } from '../../base/backoff.js';
import { messageOf } from '../../base/errors.js';
import { Condition } from '../../base/waiting.js';
import type { Sink } from '../../connector/connect.js';
import { unlessDiskFull } from '../../storage/disk.js';
import type { Outbox, OutboxCursor } from '../../storage/outbox.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { Logger } from '../../telemetry/logger.js';
import { traceDelivery } from '../../telemetry/tracing.js';
import { type Diagnosis, RefusedRun, type Rejection } from './rejections.js';

const BACKOFF = { firstMs: 100, longestMs: 5000 };
/** How long a call in flight may take to finish before its sink is closed. Cutting a write short repeats it. */
const SETTLE_MS = 500;
/** How long a sink may take to close before it is left behind. */
const CLOSE_MS = 2000;
const WARNING_MS = 60_000;
/** A write that says nothing for so long is reported. It is not cut short, since only the sink knows what is too long. */
const UNANSWERED_MS = 30_000;
/** So many records are offered at once after a refused one, unless longer runs of bad ones have been seen. */
const FIRST_OFFERS = 2;

export type DeliveredOutbox = Pick<
  Outbox,
  'appended' | 'readable' | 'cursor' | 'onProgress' | 'read' | 'advance' | 'saveCursor'
>;

export interface DeliveryOptions {
  outbox: DeliveredOutbox;
  open: () => Sink;
  /** Resolves once they are on disk as dead letters. */
  keep: (rejections: Rejection[]) => Promise<void>;
  /** Takes the sink's warnings, in place of the last. Left out: each new one is logged. */
  warn?: (warnings: string[]) => void;
  log: Logger;
  /** Left out: its writes are not traced. */
  name?: { workflow: string; sink: string };
}

/** The life of one sink object. */
interface SinkInstance {
  sink?: Sink;
  /** It starts no further write. */
  retired: boolean;
  /** Whatever its calls still return no longer counts. */
  abandoned: boolean;
  finished: boolean;
}

/** Tells how long a write has been silent, at each multiple of `everyMs`. */
class SilenceTimer {
  private timer: NodeJS.Timeout | undefined;
  private ended = false;

  constructor(
    private readonly everyMs: number,
    private readonly tell: (silentMs: number) => void,
  ) {
    this.restart();
  }

  restart(): void {
    this.pause();
    let beats = 0;
    if (!this.ended) this.timer = setInterval(() => this.tell(++beats * this.everyMs), this.everyMs).unref();
  }

  pause(): void {
    clearInterval(this.timer);
  }

  end(): void {
    this.ended = true;
    this.pause();
  }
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
  private instance: SinkInstance | undefined;
  private warnings: string[] = [];
  private warnedAt = Number.NEGATIVE_INFINITY;
  private logged: { problem: string; at: number; vague?: boolean } | undefined;
  private acceptedAt = Number.NEGATIVE_INFINITY;
  private refused: RefusedRun | undefined;
  private diagnosis: Extract<Diagnosis, { kind: 'working' }> | undefined;
  private firstOffers = FIRST_OFFERS;
  private inputEnded = false;
  private replaced = false;
  /** In a row. The next try waits for their backoff. */
  private failures = 0;
  private closing = false;
  private stopping: Promise<void> | undefined;
  private deadline = Number.POSITIVE_INFINITY;

  constructor(private readonly options: DeliveryOptions) {
    const { outbox, open, log } = options;
    this.outbox = outbox;
    this.open = open;
    this.log = log;
    this.unsubscribe = outbox.onProgress(() => this.changed.notify());
    this.running = this.run();
  }

  /** How many records the destination has ever refused for good. */
  get rejected(): number {
    return this.outbox.cursor.rejected ?? 0;
  }

  /** Records whose write has not resolved go to the new sink. */
  replace(open: () => Sink): void {
    this.open = open;
    this.replaced = true;
    this.changed.notify();
  }

  /** For when no more will be appended. Resolves once all is delivered; never, if delivery is stopped short of that. */
  async drained(): Promise<void> {
    this.inputEnded = true;
    const target = this.outbox.appended;
    await this.changed.until(() => this.outbox.cursor.delivered >= target);
    await this.instance?.sink?.finish?.();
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
      this.failures = 0;
      this.changed.notify();
      const over = (): boolean => this.problem === undefined || (this.failures > 0 && !this.replaced);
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
        this.problem = this.logged = this.refused = this.diagnosis = undefined;
        this.acceptedAt = Number.NEGATIVE_INFINITY;
        this.failures = 0;
        this.warn([]);
      }
      const instance: SinkInstance = { retired: false, abandoned: false, finished: false };
      this.instance = instance;
      void this.deliver(instance);
      await this.changed.until(() => instance.finished || interrupted());
      await this.retire(instance);
      await this.changed.until(() => this.failures === 0 || interrupted(), backoffDelay(BACKOFF, this.failures));
    }
  }

  private async deliver(instance: SinkInstance): Promise<void> {
    const { outbox } = this;
    try {
      instance.sink = this.open();
      const opened = await instance.sink.open(outbox.cursor.mark);
      if (instance.abandoned) return;
      if (opened !== outbox.cursor.mark) outbox.advance({ ...outbox.cursor, mark: opened });
      // Only a mark must be stored first. Without one, delivery can go on, and so empty a full disk.
      if (opened !== undefined) await outbox.saveCursor();
      if (this.caughtUp && !instance.retired) this.working();
      for (;;) {
        await this.changed.until(() => instance.retired || outbox.cursor.delivered < outbox.readable);
        if (instance.retired) return;
        const from = outbox.cursor.delivered;
        if (this.refused?.first === from) await this.judge(instance, this.refused);
        else await this.write(instance, from);
      }
    } catch (error) {
      if (instance.retired) return;
      this.failures++;
      this.report(messageOf(error));
    } finally {
      instance.finished = true;
      this.changed.notify();
    }
  }

  /** A refused record is bad if a later one is accepted. The cursor stops before those that the write ends with. */
  private async write(instance: SinkInstance, from: number): Promise<void> {
    if (this.diagnosis && this.diagnosis.end <= from) this.diagnosis = undefined;
    const read = await this.outbox.read(from);
    if (instance.retired) return;
    const records = this.diagnosis ? read.slice(0, this.diagnosis.end - from) : read;
    const rejections = new Map<OutputRecord, Rejection>();
    const isInDoubt = (record: OutputRecord): boolean => rejections.has(record) && !rejections.get(record)?.forGood;
    let [passed, settled] = [0, 0];
    const settle = async (count: number, mark = this.outbox.cursor.mark): Promise<void> => {
      if (count === settled) return;
      let accepted = count;
      while (accepted > settled && isInDoubt(records[accepted - 1])) accepted--;
      const anyAccepted = accepted > settled;
      settled = count;
      if (instance.abandoned) return;
      if (anyAccepted) this.accepted();
      else if (!this.diagnosis) return;
      const [start, end] = [passed, this.diagnosis ? count : accepted];
      passed = end;
      const bad = rejections.size ? records.slice(start, end).flatMap((record) => rejections.get(record) ?? []) : [];
      const overtaker = this.diagnosis?.endDelivered && this.diagnosis.end === from + end ? 1 : 0;
      await this.advance(instance, from + start, from + end + overtaker, bad, mark);
    };
    const halted = (): boolean => passed < settled;
    const mark = await this.send(instance, from, records, rejections, { settle, halted });
    if (!halted()) await settle(records.length, mark);
    if (!halted() || instance.abandoned) return;
    const rejection = rejections.get(records[passed]) as Rejection;
    this.refused = new RefusedRun(from + passed, from + settled, rejection, this.acceptedAt, this.firstOffers);
  }

  private async judge(instance: SinkInstance, run: RefusedRun): Promise<void> {
    const { outbox, changed } = this;
    const diagnosis = await run.judge({
      available: () => outbox.readable,
      atEnd: () => this.inputEnded && outbox.cursor.delivered > this.rejected + (outbox.cursor.dropped ?? 0),
      interrupted: () => instance.retired || outbox.cursor.delivered !== run.first,
      read: (from) => outbox.read(from),
      offer: async (record, position) => {
        const rejections = new Map<OutputRecord, Rejection>();
        await this.send(instance, position, [record], rejections);
        return rejections.get(record);
      },
      waiting: (problem, down) => this.report(problem, down),
      until: (holds, limitMs) => changed.until(holds, limitMs),
    });
    if (!diagnosis || instance.abandoned) return;
    this.refused = undefined;
    if (diagnosis.kind === 'mended') {
      this.accepted();
      await this.advance(instance, run.first, run.first + 1, [], outbox.cursor.mark);
      return;
    }
    if (diagnosis.endDelivered) this.accepted();
    this.diagnosis = diagnosis;
    this.firstOffers = Math.max(this.firstOffers, diagnosis.end - run.first);
  }

  private async send(
    instance: SinkInstance,
    position: number,
    records: OutputRecord[],
    rejections: Map<OutputRecord, Rejection>,
    progress?: { settle(count: number, mark?: string): Promise<void>; halted(): boolean },
  ): Promise<string | undefined> {
    let mark: string | undefined;
    let unanswered: string | undefined;
    const silence = new SilenceTimer(UNANSWERED_MS, (ms) => {
      if (instance.retired) return silence.end();
      unanswered = `A write has not answered for ${ms / 1000} s`;
      this.report(unanswered, ms === UNANSWERED_MS);
      // The sink's own account, such as its timeout, is worth logging as soon as it comes.
      if (this.logged?.problem === unanswered) this.logged.vague = true;
    });
    const write = async (): Promise<void> => {
      mark = await (instance.sink as Sink).write(records, {
        settled: async (count, mark) => {
          silence.pause();
          await progress?.settle(count, mark);
          if (mark !== undefined) {
            if (instance.abandoned) throw new Error('The sink was closed.');
            this.outbox.advance({ ...this.outbox.cursor, mark });
            await this.outbox.saveCursor();
          }
          silence.restart();
        },
        get halted() {
          return progress?.halted() ?? false;
        },
        reject: (record, cause, detail) =>
          rejections.set(record, { record, error: detail ? `${cause}: ${detail}` : cause }),
        rejectForGood: (record, error) => rejections.set(record, { record, error, forGood: true }),
        position,
        waiting: (problem) => {
          silence.pause();
          if (!instance.retired) this.report(problem);
        },
        warn: (...warnings) => {
          if (!instance.abandoned) this.warn(warnings.map(String));
        },
      });
    };
    const { name } = this.options;
    await (name ? traceDelivery(name, records, write) : write()).finally(() => silence.end());
    if (unanswered !== undefined && this.problem === unanswered && !instance.retired) this.working();
    return mark;
  }

  /** Moves the cursor over the records from `start` to `end`, of which the `bad` become dead letters. */
  private async advance(
    instance: SinkInstance,
    start: number,
    end: number,
    bad: Rejection[],
    mark?: string,
  ): Promise<void> {
    if (bad.length > 0) {
      this.warnOfRejection(bad[0].error);
      // The dead letter comes first, so a crash may repeat it but cannot lose it.
      await this.options.keep(bad);
      if (instance.abandoned) return;
    }
    const { delivered, dropped } = this.outbox.cursor;
    const cursor: OutboxCursor = { ...this.outbox.cursor, delivered: Math.max(delivered, end), mark };
    // Those that were dropped during the write have arrived after all.
    if (dropped) cursor.dropped = dropped - Math.max(0, Math.min(delivered, end) - start);
    if (bad.length > 0) cursor.rejected = this.rejected + bad.length;
    this.outbox.advance(cursor);
    if (bad.length > 0) await this.outbox.saveCursor();
    this.working();
  }

  /** It ends a diagnosis: that run was refused in an outage, and the record that overtook it is sent again in its place. */
  private accepted(): void {
    this.acceptedAt = performance.now();
    this.diagnosis = undefined;
  }

  private async retire(instance: SinkInstance): Promise<void> {
    instance.retired = true;
    this.changed.notify();
    if (this.problem === undefined) {
      await this.changed.until(() => instance.finished, Math.min(SETTLE_MS, this.deadline - performance.now()));
    }
    const closed = this.changed.ended(this.close(instance.sink));
    await this.changed.until(() => closed() && instance.finished, CLOSE_MS);
    instance.abandoned = true;
  }

  private async close(sink: Sink | undefined): Promise<void> {
    try {
      await sink?.close();
    } catch (error) {
      this.log.debug({ problem: messageOf(error) }, 'The sink did not close cleanly');
    }
  }

  private working(): void {
    if (this.logged) this.log.info({}, 'The sink works again');
    this.problem = this.logged = undefined;
    this.failures = 0;
    this.changed.notify();
  }

  private warn(warnings: string[]): void {
    if (this.options.warn) this.options.warn(warnings);
    else for (const warning of warnings) if (!this.warnings.includes(warning)) this.log.warn({}, warning);
    this.warnings = warnings;
  }

  private warnOfRejection(problem: string): void {
    if (performance.now() - this.warnedAt < WARNING_MS) return;
    this.warnedAt = performance.now();
    this.log.warn({ problem }, 'The destination refuses some records; they are kept as dead letters');
  }

  /** An outage is logged once, and again when its cause changes. */
  private report(problem: string, log = true): void {
    const { logged } = this;
    if (
      log &&
      (!logged || (logged.problem !== problem && (logged.vague || performance.now() - logged.at > WARNING_MS)))
    ) {
      this.log.warn({ problem }, 'The sink is failing; its records wait on disk');
      this.logged = { problem, at: performance.now() };
    }
    this.problem = problem;
    this.changed.notify();
  }
}
