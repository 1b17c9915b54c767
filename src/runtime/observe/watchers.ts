/** Copies of watched output travel with their epochs, so they come in order and follow every move of a replica. */

import { Batch } from '../engine/batch.js';
import type { Setup } from '../executor/crew.js';
import type { EpochObserver } from '../executor/flight.js';
import type { EpochInFlight } from '../executor/progress.js';
import type { Outlet } from '../executor/protocol.js';

export interface Watcher {
  /** What it watches under this plan, if anything. */
  outlet(setup: Pick<Setup, 'topology'>): Outlet | undefined;
  listener(batch: Batch, missed: number): void;
}

export class Watchers implements EpochObserver {
  private readonly watchers = new Map<Watcher, Outlet | undefined>();
  /** The last entry that has landed. A recovery runs those up to it again. */
  seen = 0;

  constructor(private readonly failed: (error: unknown) => void) {}

  add(watcher: Watcher): () => void {
    this.watchers.set(watcher, undefined);
    return () => void this.watchers.delete(watcher);
  }

  watched(setup: Setup): Outlet[] | undefined {
    if (this.watchers.size === 0) return undefined;
    for (const watcher of this.watchers.keys()) this.watchers.set(watcher, watcher.outlet(setup));
    return [...this.watchers.values()].filter((outlet) => outlet !== undefined);
  }

  landed({ last, reports }: EpochInFlight): void {
    const { seen } = this;
    if (last <= seen) return;
    this.seen = last;
    for (const [watcher, outlet] of this.watchers) {
      const sightings = reports
        .flatMap((report) => report.sightings ?? [])
        .filter(({ node, output }) => node === outlet?.node && output === outlet.output);
      if (sightings.length === 0) continue;
      try {
        const all = Batch.merge(sightings.flatMap(({ batch }) => (batch ? [Batch.unpack(batch)] : [])));
        const missed = sightings.reduce((sum, { emitted }) => sum + emitted, 0) - all.length;
        let repeats = 0;
        while (repeats < all.length && all.seq(repeats) <= seen) repeats++;
        if (repeats < all.length || missed > 0) watcher.listener(all.slice(repeats, all.length), missed);
      } catch (error) {
        this.failed(error);
      }
    }
  }
}
