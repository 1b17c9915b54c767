import type { Batch } from '../engine/batch.js';
import { pack } from '../engine/packing.js';

const EVERY_MS = 1000;

/** Weighs one record of each node a second, as it would cross to another worker. */
export class RecordSizes {
  private readonly weighedAt = new Map<number, number>();

  sample(node: number, output: Batch | undefined): number | undefined {
    if (!output?.length) return undefined;
    const now = performance.now();
    if (now - (this.weighedAt.get(node) ?? -Infinity) < EVERY_MS) return undefined;
    this.weighedAt.set(node, now);
    return pack([output.values[0]]).length;
  }
}
