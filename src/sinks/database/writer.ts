/**
 * Writes an outbox to a table exactly once. Each transaction locks the outbox's positions in the database, passes over
 * the records that they name, and commits the digests of the rest with their rows. So it does not matter who wrote last,
 * or whether they heard that it was committed. It relies on the outbox to repeat a record byte for byte.
 *
 * The sink's mark is a name for its outbox. It is not random, so that a copy made before the first connection has the same.
 */

import { createHash } from 'node:crypto';
import { valueOfPayload } from '../../connector/connect.js';
import type { BytesWriter, OpenContext, Receipt } from '../../connector/define.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Dialect } from './dialect.js';
import { type Entry, entryOf, Positions, REMEMBERED } from './positions.js';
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
    const { instanceId, workflow, name, log } = this.context;
    const own = createHash('sha256').update(`${instanceId}/${workflow}/${name}`).digest('hex').slice(0, 16);
    this.mark = mark?.startsWith(MARK_PREFIX) ? mark : MARK_PREFIX + own;
    const dialect = await this.connect();
    const positions = new Positions(dialect, this.mark, `${workflow}/${name}`);
    this.transactions = new Transactions(dialect, positions, new TargetTable(dialect, this.settings.key ?? []), log);
    await positions.prepare();
    return this.mark;
  }

  async writeBytes(records: OutputRecord[], receipt: Receipt): Promise<string> {
    const transactions = this.transactions as Transactions;
    const refused = await transactions.write(records.map((record, at) => entryOf(record, receipt.position + at)));
    for (const [{ record }, cause] of refused) receipt.rejectForGood(record, cause.slice(0, LONGEST_CAUSE));
    receipt.warn(...transactions.table.warnings);
    return this.mark;
  }

  async close(): Promise<void> {
    await this.transactions?.dialect.close();
  }
}

/** The cause of each. */
type Refusals = Map<Entry, string>;

class Transactions {
  private toldOfRepeats = false;

  constructor(
    readonly dialect: Dialect,
    private readonly positions: Positions,
    readonly table: TargetTable,
    private readonly log: Logger,
  ) {}

  async write(entries: Entry[]): Promise<Refusals> {
    try {
      return await this.commit(entries);
    } catch (error) {
      // A row can fail a whole transaction in SQLite, as through a deferred foreign key.
      if (!this.table.isRowFault(error)) throw error;
      await this.dialect.run('ROLLBACK').catch(() => {});
      if (entries.length === 1) return this.commit(entries, error.message);
      const half = entries.length >> 1;
      return new Map([...(await this.write(entries.slice(0, half))), ...(await this.write(entries.slice(half)))]);
    }
  }

  /** With a `refusal`, there is one entry, which is not tried again. */
  private async commit(entries: Entry[], refusal?: string): Promise<Refusals> {
    const { dialect, positions, table } = this;
    const refused: Refusals = new Map();
    await dialect.begin();
    const { fresh, reached } = await positions.lock(entries);
    if (fresh.length === 0) {
      await dialect.run('ROLLBACK');
      return refused;
    }
    const causes = refusal ? [refusal] : await table.write(fresh.map(({ record }) => valueOfPayload(record.payload)));
    for (const [at, cause] of causes.entries()) if (cause) refused.set(fresh[at], cause);
    await positions.save(fresh, refused);
    await dialect.run('COMMIT');
    if (reached > 0) this.reportJump(entries[0].position - reached);
    return refused;
  }

  private reportJump(records: number): void {
    const { table } = this.dialect;
    if (records > 0) {
      this.log.warn(
        { table, records },
        'The table has missed records: the outbox dropped them or sent them elsewhere, or the database went back in time',
      );
    } else if (-records > REMEMBERED && !this.toldOfRepeats) {
      this.toldOfRepeats = true;
      this.log.warn(
        { table, records: -records },
        'The data directory is a backup or a copy that is far behind the table, so records that waited in it may repeat',
      );
    }
  }
}
