/** The tables of a test, whose rows the test gives. Their versions are made and stored as the runtime's are. */

import { TableRows } from '../runtime/io/table-rows.js';
import type { DocumentStore } from '../storage/contracts.js';
import { TableStore } from '../storage/table-store.js';
import { rowsIn } from '../tables/document.js';

/** A list of rows, a FeatureCollection, or rows by key in an object or a Map. */
export type TestRows = object;

export class TestTables {
  readonly store = new TableStore(documentsInMemory());
  private readonly tables = new Map<string, TableRows>();

  /** Replaces all rows. `key` is the field that tells those of a list apart. */
  async set(id: string, given: TestRows, key?: string): Promise<void> {
    const refuse = (message: string): never => {
      throw new TypeError(`these are not the rows of a table: ${message}`);
    };
    const content = given instanceof Map ? given : rowsIn(given, { records: '.' }, refuse);
    const rows = this.tables.get(id) ?? new TableRows();
    this.tables.set(id, rows);
    const change = await rows.changeTo(content, content instanceof Map ? undefined : key);
    if (!change) return;
    await this.store.put(id, change);
    await rows.apply(change);
  }
}

function documentsInMemory(): DocumentStore {
  const documents = new Map<string, unknown>();
  return {
    names: async () => [...documents.keys()],
    get: async <T>(name: string) => documents.get(name) as T | undefined,
    put: async (name, document) => void documents.set(name, document),
    delete: async (name) => void documents.delete(name),
  };
}
