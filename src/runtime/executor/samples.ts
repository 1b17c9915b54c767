import type { TopKey } from '../public/scaling.js';
import type { EpochReport } from './protocol.js';

const KEPT_KEYS = 256;
const ENOUGH_KEYS = 30;
const MAX_KEY_LENGTH = 100;
const SIZE_MEMORY = 0.7;

/** What the workers' samples say of each node: how large its records are, and which key it sees most. */
export class Samples {
  readonly recordBytes = new Map<number, number>();
  private readonly keys = new Map<number, { key: string; records: number }[]>();

  take({ samples = [], tallies }: EpochReport): void {
    for (const { node, bytes, keys = [] } of samples) {
      if (bytes !== undefined) {
        this.recordBytes.set(node, SIZE_MEMORY * (this.recordBytes.get(node) ?? bytes) + (1 - SIZE_MEMORY) * bytes);
      }
      if (keys.length === 0) continue;
      const kept = this.keys.get(node) ?? [];
      for (const key of keys) kept.push({ key, records: tallies[node].in / keys.length });
      this.keys.set(node, kept.length > 2 * KEPT_KEYS ? kept.slice(-KEPT_KEYS) : kept);
    }
  }

  topKey(node: number): TopKey | undefined {
    const kept = this.keys.get(node)?.slice(-KEPT_KEYS) ?? [];
    if (kept.length < ENOUGH_KEYS) return undefined;
    const counts = new Map<string, number>();
    for (const { key, records } of kept) counts.set(key, (counts.get(key) ?? 0) + records);
    const [key, most] = [...counts].reduce((a, b) => (b[1] > a[1] ? b : a));
    const total = kept.reduce((sum, { records }) => sum + records, 0);
    if (total === 0) return undefined;
    return { key: key.slice(0, MAX_KEY_LENGTH).toWellFormed(), share: Math.round((100 * most) / total) / 100 };
  }
}
