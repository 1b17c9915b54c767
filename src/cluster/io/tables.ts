/** A cluster's tables. One node of a zone reads them, and every node keeps a copy of their compacted topic. */

import type { Outgoing } from '../../kafka/writers.js';
import { TableLoaders, type TableReading } from '../../runtime/index.js';
import type { DocumentStore } from '../../storage/contracts.js';
import { TableStore } from '../../storage/table-store.js';
import { type Plan, type PlannedTable, tablesOf } from '../../workflow/plan.js';
import { type Attempt, takeOver } from '../attempt.js';
import type { NodeContext } from '../context.js';
import { PIECE_BYTES } from '../formats.js';
import { zoneOf } from '../stages.js';
import type { Table } from '../table.js';

const REVIEW_MS = 250;

export function tablesIn(plan: Plan, zone: string): PlannedTable[] {
  return tablesOf(plan).filter(({ spec }) => zoneOf(spec) === zone);
}

/** A document is its pieces, and last a row that says how many they are. */
export class KafkaTables implements DocumentStore {
  readonly store: TableStore = new TableStore(this);
  retire?: (name: string, document: unknown) => Promise<void>;

  constructor(readonly topic: Table) {
    topic.watch((key) => this.store.note(key, topic.get(key) !== undefined));
  }

  async names(): Promise<string[]> {
    return this.topic.keys('');
  }

  async get<T>(name: string): Promise<T | undefined> {
    const pieces = this.keysOf(name).map((key) => this.topic.get<string>(key));
    return pieces.length > 0 ? JSON.parse(pieces.join('')) : undefined;
  }

  async put(name: string, document: unknown): Promise<void> {
    for (const [key, value] of rowsOfDocument(name, document)) await this.topic.put(key, value);
    await this.topic.catchUp();
  }

  /** The same in a transaction, so that a loader which has been replaced can write no version. */
  through(commit: (messages: Outgoing[]) => Promise<void>): Pick<DocumentStore, 'put'> {
    return {
      put: async (name, document) => {
        await commit(rowsOfDocument(name, document).map(([key, value]) => this.topic.message(key, value)));
        await this.topic.catchUp();
      },
    };
  }

  async delete(name: string): Promise<void> {
    await this.retire?.(name, await this.get(name));
    for (const key of [name, ...this.keysOf(name)]) await this.topic.put(key, undefined);
  }

  private keysOf(name: string): string[] {
    return Array.from({ length: this.topic.get<number>(name) ?? 0 }, (_, at) => `${name}/${at}`);
  }
}

export function rowsOfDocument(name: string, document: unknown): [key: string, value: unknown][] {
  const text = JSON.stringify(document);
  const pieces = Array.from({ length: Math.ceil(text.length / PIECE_BYTES) }, (_, at): [string, string] => [
    `${name}/${at}`,
    text.slice(at * PIECE_BYTES, (at + 1) * PIECE_BYTES),
  ]);
  return [...pieces, [name, pieces.length]];
}

/** It keeps `readings` up to date for its zone. The readers of sources put each new version into their next tick. */
export async function runLoader(
  context: NodeContext,
  zone: string,
  readings: Map<string, TableReading[]>,
  attempt: Attempt,
): Promise<void> {
  const transactor = await takeOver(context, `tables.${zone}`, attempt);
  const tables = context.tables();
  await attempt.unlessEnding(tables.topic.catchUp());
  const documents = tables.through((messages) =>
    transactor.commit(messages).catch((error) => {
      attempt.fail(error);
      throw error;
    }),
  );
  const { connectors, connectorContext } = context;
  const loaders = new TableLoaders({
    store: tables.store,
    documents,
    connectors,
    context: connectorContext,
    changed() {},
    failed: attempt.fail,
  });
  attempt.defer(() => {
    readings.delete(zone);
    return loaders.stop();
  });
  while (!attempt.ending) {
    loaders.follow(tablesIn(context.runningPlan() as Plan, zone));
    readings.set(zone, loaders.readings);
    await attempt.until(() => attempt.ending, REVIEW_MS);
  }
}
