/** The rule: a shadow runs each record once, on a copy of the state that has not seen it. */

import { BROADCAST_GROUP } from '../../base/key-groups.js';
import { readStateRows } from '../../storage/state-rows.js';
import type { Batch } from '../engine/batch.js';
import type { RecordRun, StateCopy } from '../executor/recorder.js';
import type { Pair } from './trial-pair.js';
import { MAX_WAITING, type ShadowRound } from './trial-protocol.js';
import { rowsOf } from './trial-replay.js';

const ROUND_MS = 500;

const deadline = (): number => performance.now() + ROUND_MS;

/** Undefined stands for the broadcast state. */
export type RowKey = string | undefined;

export class Shadow {
  /** For each key, the newest journal entry that its copy had seen. */
  readonly copied = new Map<RowKey, { seq: number; atStart: boolean }>();
  private dropped = 0;
  private started = false;
  /** What earlier rounds had no time for, each with the watermark that follows it. */
  private readonly waiting: RecordRun[] = [];

  constructor(readonly pair: Pair) {}

  /** So far, as those that wait may yet be run. */
  get missed(): number {
    return this.dropped + this.waitingRecords;
  }

  private get waitingRecords(): number {
    return this.waiting.reduce((sum, { input }) => sum + input.length, 0);
  }

  async round({ copies, watermark }: ShadowRound, fed: Batch, keys: RowKey[]): Promise<void> {
    const { pair, waiting } = this;
    if (!this.started && watermark < Infinity) pair.watermark = watermark;
    this.load(copies);
    const input = rowsOf(fed, (row) => {
      const copy = this.copied.get(keys[row]);
      const seen = copy !== undefined && fed.seq(row) <= copy.seq;
      if (seen && !copy.atStart) this.dropped++;
      return !seen;
    });
    if (this.waitingRecords < MAX_WAITING) waiting.push({ input, watermark });
    else this.dropped += input.length;

    for (const end = deadline(); waiting.length > 0 && performance.now() < end; ) {
      const [next] = waiting;
      next.input = next.input.slice(await pair.run(next.input, end), next.input.length);
      if (next.input.length > 0) return;
      waiting.shift();
      if (next.watermark > pair.watermark) await pair.fire(next.watermark, Infinity, deadline());
      if (next.watermark < Infinity) pair.watermark = Math.max(pair.watermark, next.watermark);
    }
  }

  private load(copies: StateCopy[]): void {
    const atStart = !this.started;
    this.started = true;
    const keys: string[] = [];
    for (const { rows, seq } of copies) {
      const position = { seq, atStart };
      for (const { group, key } of readStateRows(rows)) {
        if (group !== BROADCAST_GROUP) {
          keys.push(key);
          this.copied.set(key, position);
        } else if (atStart) this.copied.set(undefined, position);
      }
    }
    const rows = copies.map(({ rows }) => rows);
    // From then on, each version keeps its own broadcast state.
    this.pair.load(rows, atStart ? undefined : 'keys');
    if (atStart || keys.length > 0) this.pair.migrate(keys, deadline());
  }
}
