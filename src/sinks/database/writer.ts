/**
 * Writes an outbox to a table exactly once. Each transaction locks the outbox's position in the database, passes over
 * the records before it, and commits the new position with the rest. So it does not matter who wrote last, or whether
 * they heard that it was committed.
 *
 * The sink's mark is a random name for its outbox. A restored backup has the same name, but goes its own way from the
 * first record with a new tag in its id, so each tag has a position of its own.
 */

import { randomUUID } from 'node:crypto';
import { valueOfPayload } from '../../connector/connect.js';
import type { BytesWriter, OpenContext, Receipt } from '../../connector/define.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { Dialect } from './dialect.js';
import { type Position, Positions } from './positions.js';
import type { TableSettings } from './settings.js';
import { TargetTable } from './table.js';

/** It tells this sink's marks from those of a sink of another type that it has replaced. */
const MARK_PREFIX = 'outbox-';
const LONGEST_CAUSE = 400;

export class DatabaseWriter implements BytesWriter {
  private mark = '';
  private transactions: Transactions | undefined;

  constructor(
    private readonly settings: TableSettings,
    private readonly context: OpenContext,
    /** The connection closes when the context's signal aborts. */
    private readonly connect: () => Promise<Dialect>,
  ) {}

  async start(mark: string | undefined): Promise<string> {
    this.mark = mark?.startsWith(MARK_PREFIX) ? mark : MARK_PREFIX + randomUUID();
    this.transactions = new Transactions(await this.connect(), this.settings, this.context);
    await this.transactions.positions.prepare();
    return this.mark;
  }

  async writeBytes(records: OutputRecord[], receipt: Receipt): Promise<string> {
    const transactions = this.transactions as Transactions;
    const tags = records.map(({ id }) => /~.*/.exec(id)?.[0] ?? '');
    for (let start = 0, end = 0; start < records.length; start = end) {
      while (tags[end] === tags[start]) end++;
      const batch = { outbox: this.mark + tags[start], first: receipt.position + start, settled: receipt.position };
      for (const [position, cause] of await transactions.write({ ...batch, records: records.slice(start, end) })) {
        const index = position - receipt.position;
        if (index >= start && index < end) receipt.rejectForGood(records[index], cause);
      }
    }
    return this.mark;
  }

  async close(): Promise<void> {
    await this.transactions?.dialect.close();
  }
}

interface Batch {
  outbox: string;
  records: OutputRecord[];
  /** The position of the first record. */
  first: number;
  /** The refused records before this position are dead letters by now. */
  settled: number;
}

class Transactions {
  readonly positions: Positions;
  private readonly table: TargetTable;

  constructor(
    readonly dialect: Dialect,
    { key = [] }: TableSettings,
    private readonly context: OpenContext,
  ) {
    this.positions = new Positions(dialect, `${context.workflow}/${context.name}`);
    this.table = new TargetTable(dialect, key, context.log);
  }

  /** Gives the refusals that the database remembers, since a crash may have come between a commit and its dead letters. */
  async write(batch: Batch): Promise<Position['refused']> {
    try {
      return await this.commit(batch);
    } catch (error) {
      // A row can fail a whole transaction in SQLite, as through a deferred foreign key.
      if (!this.table.isRowFault(error)) throw error;
      await this.dialect.run('ROLLBACK').catch(() => {});
      const { records, first } = batch;
      if (records.length === 1) return this.commit(batch, error.message);
      const half = records.length >> 1;
      await this.write({ ...batch, records: records.slice(0, half) });
      return this.write({ ...batch, records: records.slice(half), first: first + half });
    }
  }

  /** With a `refusal`, the batch is one record, which is not tried again. */
  private async commit({ outbox, records, first, settled }: Batch, refusal?: string): Promise<Position['refused']> {
    const { dialect, positions, table } = this;
    await dialect.begin();
    const before = await positions.lock(outbox);
    const from = Math.max(first, before.position);
    const values = records.slice(from - first).map(({ payload }) => valueOfPayload(payload));
    if (values.length === 0) {
      await dialect.run('ROLLBACK');
      return before.refused;
    }

    const refusals = refusal ? [refusal] : await table.write(values);
    const refused = refusals.flatMap((cause, at): Position['refused'] =>
      cause ? [[from + at, cause.slice(0, LONGEST_CAUSE)]] : [],
    );
    const after = {
      position: first + records.length,
      refused: [...before.refused.filter(([position]) => position >= settled), ...refused],
    };
    await positions.save(outbox, after);
    await dialect.run('COMMIT');
    if (before.position > 0 && before.position < first) {
      this.context.log.warn(
        { table: dialect.table, records: first - before.position },
        'The table has missed records: the outbox dropped them or sent them elsewhere, or the database went back in time',
      );
    }
    return after.refused;
  }
}
