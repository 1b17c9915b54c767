/** Brings a worker the versions of tables that its epochs need, before those epochs do. */

import { Mutex } from '../../base/waiting.js';
import type { TableStore } from '../../storage/table-store.js';
import { type Plan, tablesOf, tablesReadBy } from '../../workflow/plan.js';
import type { NodeTimes } from '../time/node-time.js';
import type { Worker } from './worker.js';

/** By table id, the oldest and the newest version. */
export type VersionRanges = Map<string, [from: number, to: number]>;

/** The versions that these nodes meet at any of these times. */
export function versionsAt(nodes: number[], times: (NodeTimes | undefined)[]): VersionRanges {
  const ranges: VersionRanges = new Map();
  for (const byNode of times) {
    for (const { id, version } of nodes.flatMap((node) => Object.values(byNode?.[node]?.tables ?? {}))) {
      const [from, to] = ranges.get(id) ?? [version, version];
      ranges.set(id, [Math.min(from, version), Math.max(to, version)]);
    }
  }
  return ranges;
}

/** Whether these services must wait for a first load. None will come for a table that the `latest` plan has dropped. */
export function awaitsTables(store: TableStore, plan: Plan, latest: Plan, services?: string[]): boolean {
  const isLoading = (id: string): boolean =>
    store.latest(id) === 0 && tablesOf(latest).some((table) => table.id === id);
  return tablesReadBy(plan, services).some(isLoading);
}

export class TableFeed {
  private readonly held: VersionRanges = new Map();
  private readonly turns = new Mutex();

  constructor(private readonly add: (...change: Parameters<Worker['addTableVersions']>) => Promise<void>) {}

  has(needed: VersionRanges): boolean {
    return [...needed].every(([id, [from, to]]) => {
      const [oldest, newest] = this.held.get(id) ?? [Infinity, 0];
      return oldest <= from && to <= newest;
    });
  }

  /** The worker lets go of the versions before these. A table that was never loaded stays empty. */
  provide(store: Pick<TableStore, 'changes'>, needed: VersionRanges): Promise<void> {
    return this.turns.run(async () => {
      for (const [id, [from, wanted]] of needed) {
        if (this.has(new Map([[id, [from, wanted]]]))) continue;
        const [oldest, newest] = this.held.get(id) ?? [Infinity, 0];
        const to = Math.max(wanted, newest);
        const changes = await store.changes(id, from, to, oldest <= from ? newest : undefined);
        await this.add(id, from, changes);
        this.held.set(id, [from, to]);
      }
    });
  }

  /** The worker has let go of all others. */
  keepOnly(ids: string[]): void {
    for (const id of this.held.keys()) if (!ids.includes(id)) this.held.delete(id);
  }
}
