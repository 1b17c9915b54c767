/** One outbox to one sink. The cursor moves only when a write has resolved, so a failure repeats and never loses. */
import { messageOf } from '../../errors.js';
import type { Outbox } from '../../storage/contracts.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Sink } from '../connectors.js';
import { Condition } from './condition.js';

const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5000;
/** How long a call in flight may take to finish before its sink is closed. Cutting a write short repeats it. */
const SETTLE_MS = 500;
/** How long a sink may take to close before it is left behind. */
const CLOSE_MS = 2000;

export interface DeliveryOptions {
  outbox: Outbox;
  open: () => Sink;
  log: Logger;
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
  private readonly outbox: Outbox;
  private readonly log: Logger;
  private readonly changed = new Condition();
  private readonly unsubscribe: () => void;
  private readonly running: Promise<void>;
  private open: () => Sink;
  private replaced = false;
  private backoffMs = 0;
  private closing = false;
  private stopping: Promise<void> | undefined;
  private deadline = Number.POSITIVE_INFINITY;

  constructor({ outbox, open, log }: DeliveryOptions) {
    this.outbox = outbox;
    this.open = open;
    this.log = log;
    this.unsubscribe = outbox.onSynced(() => this.changed.notify());
    this.running = this.run();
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
    await this.outbox.saveCursor();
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
      if (opened !== outbox.cursor.mark) outbox.advance({ delivered: outbox.cursor.delivered, mark: opened });
      await outbox.saveCursor();
      if (this.caughtUp && !attempt.retired) this.working();
      for (;;) {
        await this.changed.until(() => attempt.retired || outbox.cursor.delivered < outbox.synced);
        if (attempt.retired) return;
        const from = outbox.cursor.delivered;
        const records = await outbox.read(from);
        if (attempt.retired) return;
        const mark = await attempt.sink.write(records);
        if (attempt.abandoned) return;
        outbox.advance({ delivered: from + records.length, mark });
        this.working();
      }
    } catch (error) {
      if (!attempt.retired) this.failing(error);
    } finally {
      attempt.finished = true;
      this.changed.notify();
    }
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

  private failing(error: unknown): void {
    const problem = messageOf(error);
    if (this.problem === undefined) this.log.warn({ problem }, 'The sink is failing; its records wait on disk');
    this.problem = problem;
    this.backoffMs = Math.min(MAX_BACKOFF_MS, Math.max(FIRST_BACKOFF_MS, this.backoffMs * 2));
  }
}
