/** The embedded broker's sessions and retained messages on disk: a snapshot, then each change since. */
import { ContraflowError, messageOf } from '../../base/errors.js';
import { Condition } from '../../base/waiting.js';
import { Damage } from '../../storage/failures.js';
import { SegmentLog } from '../../storage/segment-log.js';
import type { Logger } from '../../telemetry/logger.js';
import type { SessionFacts, Subscription } from './session.js';
import { type Message, toMessage } from './session.js';

/** A message's place in the queue of one session. */
export interface Place {
  session: number;
  number: number;
  qos: 0 | 1;
  retain: boolean;
}

export type Change =
  | { type: 'open'; session: number; facts: SessionFacts }
  | { type: 'end'; session: number }
  | { type: 'subscribe'; session: number; filter: string; subscription: Subscription }
  | { type: 'unsubscribe'; session: number; filter: string }
  | { type: 'queue'; message: Message; places: Place[] }
  | { type: 'dequeue'; session: number; number: number }
  /** An empty payload clears the topic. */
  | { type: 'retain'; message: Message };

/** How long a change that nothing waits for may stay off the disk. */
const SPACING_MS = 250;
/** A new snapshot is due when the changes take this much, and more than the last one did. */
const MIN_CHANGE_BYTES = 8 << 20;

const fieldEnd = (bytes: Buffer, at: number): number => at + 4 + bytes.readUInt32LE(at);
/** An item is a change as JSON, then its message's payload, each behind a u32 length. */
const itemEnd = (bytes: Buffer, at: number): number => fieldEnd(bytes, fieldEnd(bytes, at));

export class BrokerStore {
  private readonly progress = new Condition();
  private snapshotBytes = 0;
  private changeBytes = 0;
  private snapshotDue = false;
  private failed = false;
  private closed = false;
  /** Its mark is the number of the item that starts the newest snapshot. */
  private log!: SegmentLog;

  constructor(
    private readonly folder: string,
    private readonly snapshot: () => Iterable<Change>,
    private readonly logger: Logger,
  ) {}

  async open(replay: (change: Change) => void): Promise<void> {
    try {
      this.log = await SegmentLog.open(this.folder, { itemEnd, cacheBytes: 0, onFailure: (error) => this.fail(error) });
      this.log.syncInterval = SPACING_MS;
      this.log.space.onChange = () => this.progress.notify();
      this.log.onProgress(() => this.progress.notify());
      for (let next = this.log.mark; next < this.log.synced; ) {
        const { bytes, count } = await this.log.readItems(next);
        for (let at = 0; at < bytes.length; at = itemEnd(bytes, at)) replay(decode(bytes, at));
        this.changeBytes += bytes.length;
        next += count;
      }
    } catch (error) {
      await this.log?.close();
      if (!(error instanceof Damage)) throw error;
      const hint = `Move the folder ${this.folder} aside. The workflows keep their data, but the embedded broker starts with no sessions or retained messages.`;
      throw new ContraflowError('STORAGE_CORRUPT', { ...error.problems[0], hint });
    }
  }

  record(change: Change): void {
    if (this.closed || this.failed) return;
    // Changes would pile up in memory while the disk is full. A snapshot makes up for those that are left out.
    this.snapshotDue ||= this.log.stalled || this.changeBytes > Math.max(MIN_CHANGE_BYTES, this.snapshotBytes);
    if (this.snapshotDue) queueMicrotask(() => this.snapshotIfDue());
    else this.changeBytes += this.append(change, this.log.mark);
  }

  /** Resolves once all changes so far are on disk, or the disk cannot take them: output must go on to empty a full one. */
  sync(): Promise<void> {
    this.snapshotIfDue();
    const { log } = this;
    const { appended } = log;
    log.sync().catch(() => {});
    return this.progress.until(() => log.synced >= appended || log.stalled || this.failed);
  }

  snapshotIfDue(): void {
    const { log } = this;
    if (!this.snapshotDue || log.stalled || this.closed || this.failed) return;
    const start = log.appended;
    [this.snapshotDue, this.snapshotBytes, this.changeBytes] = [false, 0, 0];
    log.added(0, start);
    for (const change of this.snapshot()) this.snapshotBytes += this.append(change, start);
    log
      .sync()
      .then(() => log.trim(start))
      .catch((error) => this.fail(error));
  }

  async close(): Promise<void> {
    this.snapshotIfDue();
    this.closed = true;
    this.log.space.giveUp();
    await this.log.close().catch((error) => this.fail(error));
  }

  /** Gives the size of the item. */
  private append(change: Change, mark: number): number {
    const { staging } = this.log;
    const before = staging.length;
    const message = 'message' in change ? change.message : undefined;
    staging.field(
      JSON.stringify({ ...change, message: message && { ...message, payload: undefined, size: undefined } }),
    );
    staging.field(message?.payload ?? '');
    const size = staging.length - before;
    this.log.added(1, mark);
    return size;
  }

  private fail(error: unknown): void {
    if (this.failed) return;
    this.failed = true;
    this.progress.notify();
    this.logger.error({ problem: messageOf(error) }, 'The embedded broker cannot store its sessions until it restarts');
  }
}

function decode(bytes: Buffer, at: number): Change {
  const textEnd = fieldEnd(bytes, at);
  const change: Change = JSON.parse(bytes.toString('utf8', at + 4, textEnd));
  if (!('message' in change)) return change;
  const { user, expiresAt } = change.message;
  const payload = bytes.subarray(textEnd + 4, itemEnd(bytes, at));
  return { ...change, message: toMessage({ ...change.message, payload }, user, expiresAt) };
}
