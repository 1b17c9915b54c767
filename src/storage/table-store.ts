/**
 * The versions of a workflow's tables. A version is a document with the rows that changed, or now and then with all of
 * them. The journal holds only version numbers, so a replay, or a branch that is behind, finds the rows of its time.
 */

import { ContraflowError } from '../base/errors.js';
import type { DocumentStore } from './contracts.js';

export interface TableChange {
  /** The first load is 1. */
  version: number;
  /** It has all rows, so no earlier version is needed. */
  whole: boolean;
  /** When it was read, in epoch milliseconds. */
  at: number;
  /** A JSON list with an entry on each line: `[key, row]`, or `[key]` for a row that is gone. */
  rows: string;
}

type Version = Pick<TableChange, 'version' | 'whole'>;

const NAME = /^(\w+)-(\d+)(-whole)?$/;
const nameOf = (id: string, { version, whole }: Version): string => `${id}-${version}${whole ? '-whole' : ''}`;

export class TableStore {
  /** By table id, in rising order. */
  private readonly versions = new Map<string, Version[]>();
  /** The first loads of a change that is being checked. */
  private staged = new Map<string, TableChange>();

  constructor(private readonly documents: DocumentStore) {}

  static async open(documents: DocumentStore): Promise<TableStore> {
    const store = new TableStore(documents);
    for (const name of await documents.names()) store.note(name, true);
    return store;
  }

  /** A document was written or deleted, perhaps by another node. */
  note(name: string, isThere: boolean): void {
    const [, id, number, whole] = NAME.exec(name) ?? [];
    if (id === undefined) return;
    const noted = { version: Number(number), whole: whole !== undefined };
    const versions = (this.versions.get(id) ?? []).filter(({ version }) => version !== noted.version);
    if (isThere) versions.splice(versions.findLastIndex(({ version }) => version < noted.version) + 1, 0, noted);
    if (versions.length > 0) this.versions.set(id, versions);
    else this.versions.delete(id);
  }

  /** 0 before the first load. */
  latest(id: string): number {
    return this.versions.get(id)?.at(-1)?.version ?? 0;
  }

  /** The same for each of these that has been loaded, as a tick lists them. */
  newest(tables: { id: string }[]): Record<string, number> | undefined {
    const loaded = tables.filter(({ id }) => this.latest(id) > 0);
    return loaded.length > 0 ? Object.fromEntries(loaded.map(({ id }) => [id, this.latest(id)])) : undefined;
  }

  /** What gives the versions `from` to `to`, for one who has the version `held`, or none. Left out: the latest. */
  async changes(id: string, from = this.latest(id), to = from, held?: number): Promise<TableChange[]> {
    const versions = this.versions.get(id);
    if (!versions) return [this.staged.get(id) ?? []].flat();
    const whole = versions.findLast(({ version, whole }) => whole && version <= from) ?? versions[0];
    const first = Math.max(whole.version, (held ?? 0) + 1);
    const changes: TableChange[] = [];
    for (const version of versions.filter(
      ({ version }) => version >= first && version <= Math.max(to, whole.version),
    )) {
      const change = await this.documents.get<TableChange>(nameOf(id, version));
      if (change) changes.push(change);
    }
    const isSound = (change: TableChange, at: number): boolean =>
      change.whole || change.version === (changes[at - 1]?.version ?? held ?? Number.NaN) + 1;
    if (changes.every(isSound) && (changes.at(-1)?.version ?? held ?? 0) >= to) return changes;
    throw new ContraflowError('STORAGE_CORRUPT', {
      message: `a version of the table ${id} is missing, of those up to ${to}`,
      hint: 'Put its file back into the folder "tables", or restore a backup.',
    });
  }

  /** In a cluster, a loader writes through its own transactions. */
  async put(id: string, change: TableChange, documents: Pick<DocumentStore, 'put'> = this.documents): Promise<void> {
    await documents.put(nameOf(id, change), change);
    this.note(nameOf(id, change), true);
    this.staged.delete(id);
  }

  /** Trials can read these. They replace those of the change before. */
  stage(firstLoads: Map<string, TableChange>): void {
    this.staged = new Map(firstLoads);
  }

  /** Keeps only these tables, and of each what its `oldest` version and the later ones need. */
  async prune(ids: string[], oldest: Record<string, number>): Promise<void> {
    for (const [id, versions] of [...this.versions]) {
      const needed = versions.findLast(({ version, whole }) => whole && version <= (oldest[id] ?? 0))?.version ?? 0;
      for (const version of versions.filter(({ version }) => !ids.includes(id) || version < needed)) {
        this.note(nameOf(id, version), false);
        await this.documents.delete(nameOf(id, version));
      }
    }
  }
}
