/** Reads each table again and again, and stores a version whenever a row has changed. */

import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { Backoff } from '../../base/backoff.js';
import { ContraflowError } from '../../base/errors.js';
import { Deferred } from '../../base/waiting.js';
import { type Connectors, describe } from '../../connector/connect.js';
import type { ConnectorContext, TableReader } from '../../connector/define.js';
import type { DocumentStore } from '../../storage/contracts.js';
import type { TableChange, TableStore } from '../../storage/table-store.js';
import { typeLabel } from '../../workflow/connectors.js';
import { type Plan, type PlannedTable, tablesOf } from '../../workflow/plan.js';
import type { TableStatus } from '../public/handles.js';
import { TableRows } from './table-rows.js';

const BACKOFF = { firstMs: 200, longestMs: 10_000, jitter: 0.5 };
const CLOSE_MS = 2000;
/** How long a change waits for a new table. */
const FIRST_LOAD_MS = 60_000;

export interface TableParts {
  connectors: Pick<Connectors, 'table'>;
  context(name: string): ConnectorContext;
}

interface LoaderOptions extends TableParts {
  store: TableStore;
  documents?: Pick<DocumentStore, 'put'>;
  /** A version was stored. */
  changed(): void;
  failed(error: unknown): void;
}

/** What a loader knows. The status gives the age. */
export type TableReading = Omit<TableStatus, 'ageMs'> & { readAt?: number };

export class TableLoaders {
  private loaders: TableLoader[] = [];

  constructor(private readonly options: LoaderOptions) {}

  get readings(): TableReading[] {
    return this.loaders.map((loader) => loader.reading);
  }

  /** Resolves once each table has been read, or has failed to be. */
  async tried(): Promise<void> {
    await Promise.all(this.loaders.map(({ tried }) => tried.promise));
  }

  follow(tables: PlannedTable[]): void {
    const before = this.loaders;
    this.loaders = tables.map((table) => {
      const old = before.find((loader) => loader.table.id === table.id);
      return old && isDeepStrictEqual(old.table, table) ? old : new TableLoader(table, this.options, old?.stop());
    });
    for (const loader of before) if (!this.loaders.includes(loader)) void loader.stop();
  }

  async stop(): Promise<void> {
    await Promise.all(this.loaders.map((loader) => loader.stop()));
  }
}

class TableLoader {
  readonly tried = new Deferred();
  private readonly rows = new TableRows();
  private readonly stopping = new AbortController();
  private readonly running: Promise<void>;
  /** The write that is under way. */
  private storing: Promise<void> | undefined;
  private readAt: number | undefined;
  private problem: string | undefined;

  /** `after` is the end of an earlier loader of this table. */
  constructor(
    readonly table: PlannedTable,
    private readonly options: LoaderOptions,
    after?: Promise<void>,
  ) {
    this.running = Promise.resolve(after)
      .then(() => this.run())
      .catch((error) => this.stopping.signal.aborted || options.failed(error))
      .then(this.tried.resolve);
  }

  get reading(): TableReading {
    const { table, rows, readAt, problem } = this;
    const { size, version, warnings } = rows;
    const troubles = { ...(problem && { problem }), ...(warnings.length > 0 && { warnings }) };
    return { name: table.name, type: typeLabel(table.spec), rows: size, version, readAt, ...troubles };
  }

  /** A reader that does not end is left behind, and nothing more that it gives is stored. */
  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.race([this.running, sleep(CLOSE_MS, undefined, { ref: false })]);
    await this.storing?.catch(() => {});
  }

  private async run(): Promise<void> {
    const { table, options, rows } = this;
    const { signal } = this.stopping;
    const { log } = options.context(table.name);
    for (const change of await options.store.changes(table.id)) {
      await rows.apply(change);
      this.readAt = change.at;
    }
    for (const backoff = new Backoff(BACKOFF); !signal.aborted; ) {
      try {
        await withReader(table, options, signal, async (reader) => {
          while (!signal.aborted) {
            const warned = rows.warnings;
            await this.read(reader);
            if (this.problem) log.info({}, 'The table is read again');
            for (const warning of rows.warnings) if (warned.length === 0) log.warn({}, `The table: ${warning}`);
            this.problem = undefined;
            backoff.reset();
            this.tried.resolve();
            await sleep(table.spec.every, undefined, { signal });
          }
        });
      } catch (error) {
        if (signal.aborted) return;
        const [problem, effect] = [
          describe(error),
          rows.version > 0 ? 'its last rows stay' : 'processing waits for it',
        ];
        if (problem !== this.problem) log.warn({ problem }, `The table cannot be read; ${effect}`);
        this.problem = problem;
        this.tried.resolve();
        await sleep(Math.max(backoff.next(), Object(error).waitMs ?? 0), undefined, { signal }).catch(() => {});
      }
    }
  }

  private async read(reader: TableReader): Promise<void> {
    const { table, options, rows } = this;
    const content = await reader.read(rows);
    const change = content && (await rows.changeTo(content, table.spec.key));
    this.stopping.signal.throwIfAborted();
    if (change) {
      this.storing = options.store.put(table.id, change, options.documents);
      await this.storing;
      options.changed();
      await rows.apply(change);
    }
    this.readAt = Date.now();
  }
}

async function withReader<T>(
  { name, spec }: PlannedTable,
  { connectors, context }: TableParts,
  stopped: AbortSignal,
  use: (reader: TableReader) => Promise<T>,
): Promise<T> {
  const closing = new AbortController();
  const signal = AbortSignal.any([stopped, closing.signal]);
  const reader = await connectors.table(spec, { ...context(name), signal });
  try {
    return await use(reader);
  } finally {
    closing.abort();
    await Promise.allSettled([(async () => reader.close?.())()]);
  }
}

/** Reads the tables that a change brings, so that one which cannot be read is refused while the old plan runs on. */
export async function firstLoads(before: Plan, after: Plan, parts: TableParts): Promise<Map<string, TableChange>> {
  const known = tablesOf(before).map(({ id }) => id);
  // Only the nodes of its site can reach a table that is pinned.
  const added = tablesOf(after).filter(({ id, spec }) => !known.includes(id) && spec.site === undefined);
  const load = async (table: PlannedTable): Promise<[string, TableChange]> => {
    const signal = AbortSignal.timeout(FIRST_LOAD_MS);
    const late = new Promise<never>((_, reject) => {
      signal.addEventListener('abort', () => reject(new Error(`It gave no rows in ${FIRST_LOAD_MS / 1000} s.`)));
    });
    const read = withReader(table, parts, signal, async (reader) =>
      new TableRows().changeTo((await reader.read(new TableRows())) ?? [], table.spec.key),
    );
    const change = await Promise.race([read, late]).catch((cause) => {
      const message = `the table "${table.name}" cannot be read: ${describe(cause)}`;
      throw new ContraflowError('CHANGE_REFUSED', message, { cause });
    });
    return [table.id, change as TableChange];
  };
  return new Map(await Promise.all(added.map(load)));
}

/** A table that nothing reads yet, as in a cluster between two holders, has no reading. */
export function tableStatuses(plan: Plan, readings: TableReading[], now: number): TableStatus[] {
  return tablesOf(plan).map(({ name, spec }) => {
    const unread = { name, type: typeLabel(spec), rows: 0, version: 0, readAt: undefined };
    const { readAt, ...reading } = readings.find((other) => other.name === name) ?? unread;
    return { ...reading, ...(readAt !== undefined && { ageMs: Math.max(0, now - readAt) }) };
  });
}
