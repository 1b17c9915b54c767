/** The rows of tables on a worker, and what a service sees of them. */

import type { Table, Tables } from '../../operators/service.js';
import type { TableChange } from '../../storage/table-store.js';
import { suggestOrList } from '../../workflow/suggest.js';
import type { TableVersion, TableVersions } from '../time/node-time.js';
import { deepFreeze } from './frozen.js';

type Rows = ReadonlyMap<string, unknown>;

const NO_ROWS: Rows = new Map();

/** The versions that epochs in flight may need. All services on a worker share them. */
export class HeldTables {
  private readonly tables = new Map<string, { version: number; rows: Rows }[]>();

  /** Applies the changes in order, and keeps the versions from `oldest` on. */
  add(id: string, oldest: number, changes: TableChange[]): void {
    const held = this.tables.get(id) ?? [];
    let versions = held.filter(({ version }) => version < changes[0]?.version);
    let unshared: Map<string, unknown> | undefined;
    for (const { version, whole, rows: text } of changes) {
      // A service may hold on to a version, so only one that nobody will see is altered.
      const rows: Map<string, unknown> = whole ? new Map() : (unshared ?? new Map(versions.at(-1)?.rows));
      for (const entry of JSON.parse(text) as [key: string, row?: unknown][]) {
        if (entry.length === 1) rows.delete(entry[0]);
        else rows.set(entry[0], deepFreeze(entry[1]));
      }
      unshared = version < oldest ? rows : undefined;
      versions = [...versions.filter((earlier) => earlier.version >= oldest), { version, rows }];
    }
    if (changes.length > 0) this.tables.set(id, versions);
  }

  keepOnly(ids: string[]): void {
    for (const id of this.tables.keys()) if (!ids.includes(id)) this.tables.delete(id);
  }

  /** A trial holds only today's version, and takes that for any. */
  rows({ id, version }: TableVersion): Rows {
    const versions = this.tables.get(id) ?? [];
    return (versions.findLast((held) => held.version <= version) ?? versions[0])?.rows ?? NO_ROWS;
  }
}

class LiveTable implements Table<unknown> {
  current: Rows | undefined;

  constructor(readonly name: string) {}

  get rows(): Rows {
    if (this.current) return this.current;
    throw new Error(
      `the table "${this.name}" has no rows yet when pipeline() runs, and they change; read it in a callback, as in map((record) => tables.${this.name}.get(record.id))`,
    );
  }

  get size(): number {
    return this.rows.size;
  }

  get(key: string | number | null | undefined): unknown {
    if (typeof key === 'string') return this.rows.get(key);
    return key === undefined || key === null ? undefined : this.rows.get(String(key));
  }

  has(key: string | number | null | undefined): boolean {
    return this.get(key) !== undefined;
  }

  values(): IterableIterator<unknown> {
    return this.rows.values();
  }
}

/** One service's tables. They show one version at a time, so even code that awaits sees its own record's rows. */
export class ServiceTables {
  /** What `pipeline` is given. */
  readonly view: Tables;
  private readonly tables: LiveTable[];
  private shown: TableVersions | undefined;

  constructor(
    names: string[] = [],
    private readonly held: Pick<HeldTables, 'rows'> = new HeldTables(),
  ) {
    this.tables = names.map((name) => new LiveTable(name));
    const byName = Object.fromEntries(this.tables.map((table) => [table.name, table]));
    this.view = new Proxy(byName, {
      get(known, name) {
        // `await` and `JSON.stringify` ask any object for these.
        if (typeof name !== 'string' || name in known || name === 'then' || name === 'toJSON')
          return Reflect.get(known, name);
        const hint = suggestOrList(name, names) ?? `Give the service "tables: [${name}]" in the workflow.`;
        throw new Error(`the service has no table "${name}". ${hint}`);
      },
    }) as Tables;
  }

  shows(versions: TableVersions): boolean {
    const { shown } = this;
    if (versions === shown) return true;
    return this.tables.every(
      ({ name }) => shown?.[name]?.id === versions[name]?.id && shown?.[name]?.version === versions[name]?.version,
    );
  }

  show(versions: TableVersions): void {
    this.shown = versions;
    for (const table of this.tables)
      table.current = versions[table.name] ? this.held.rows(versions[table.name]) : NO_ROWS;
  }
}
