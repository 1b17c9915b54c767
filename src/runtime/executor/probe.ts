/** What a worker keeps of its nodes' output for those who look in. Nothing here may slow or fail an epoch. */
import type { Topology } from '../../workflow/topology.js';
import { Batch, type PackedBatch } from '../engine/batch.js';
import type { Outlet, Sighting } from './protocol.js';

const RECENT_RECORDS = 256;
/** For each watched output, and also the most that one epoch can give. */
const WATCHED_PER_SECOND = 5000;

/** The last batches of one output, by reference. */
class Trail {
  readonly batches: Batch[] = [];
  private records = 0;
  private allowance = WATCHED_PER_SECOND;
  private allowedAt = 0;

  add(batch: Batch): void {
    // A large batch that is held on to would outlive the young generation.
    const kept = batch.length > 2 * RECENT_RECORDS ? tail(batch, RECENT_RECORDS) : batch;
    this.batches.push(kept);
    this.records += kept.length;
    while (this.records - this.batches[0].length >= RECENT_RECORDS) {
      this.records -= this.batches[0].length;
      this.batches.shift();
    }
  }

  /** How many of so many records a watcher may have now. */
  allow(wanted: number): number {
    const now = performance.now();
    const earned = ((now - this.allowedAt) * WATCHED_PER_SECOND) / 1000;
    const allowance = Math.min(WATCHED_PER_SECOND, this.allowance + earned);
    const allowed = Math.min(wanted, Math.floor(allowance));
    this.allowance = allowance - allowed;
    this.allowedAt = now;
    return allowed;
  }
}

function tail(batch: Batch, records: number): Batch {
  return batch.slice(Math.max(0, batch.length - records), batch.length);
}

/** Records that stay on one worker may hold what cannot cross threads, such as a function. */
function packed(batch: Batch): PackedBatch | undefined {
  try {
    return batch.length > 0 ? batch.pack() : undefined;
  } catch {
    return undefined;
  }
}

export class Probe {
  private readonly trails = new Map<number, Map<string, Trail>>();

  keepOnly(topology: Topology): void {
    for (const node of this.trails.keys()) if (!topology.has(node)) this.trails.delete(node);
  }

  /** Gives a copy for the main thread if the output is among those watched. */
  note(node: number, output: string, batch: Batch, watched: Outlet[] | undefined): Sighting | undefined {
    if (batch.length === 0) return undefined;
    const trail = this.trail(node, output);
    trail.add(batch);
    if (!watched?.some((outlet) => outlet.node === node && outlet.output === output)) return undefined;
    const shown = packed(tail(batch, trail.allow(batch.length)));
    return { node, output, batch: shown, emitted: batch.length };
  }

  recent(node: number, output: string): PackedBatch | undefined {
    const all = new Batch();
    for (const batch of this.trails.get(node)?.get(output)?.batches ?? []) {
      for (let row = 0; row < batch.length; row++) all.copy(batch, row);
    }
    return packed(tail(all, RECENT_RECORDS));
  }

  private trail(node: number, output: string): Trail {
    let outputs = this.trails.get(node);
    if (!outputs) {
      outputs = new Map();
      this.trails.set(node, outputs);
    }
    let trail = outputs.get(output);
    if (!trail) {
      trail = new Trail();
      outputs.set(output, trail);
    }
    return trail;
  }
}
