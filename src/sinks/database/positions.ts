/**
 * The table in which sinks note the records that they have written. It changes in the same transaction as their rows.
 *
 * A count would not do: a data directory that is copied, or goes back to a snapshot, puts other records at the same
 * positions of the same outbox. So each row is a page of positions, with a digest of every record written from them.
 */

import { createHash } from 'node:crypto';
import { DatabaseError } from '../../databases/database.js';
import type { OutputRecord } from '../../storage/output-records.js';
import { DEFINITIONS, type Dialect } from './dialect.js';

export const POSITIONS = 'contraflow_positions';
const COMMENT = 'What each Contraflow sink has lately written. Deleting the rows of a running sink may repeat records.';

/** So many positions keep their digests. It bounds how far back a backup can be, and still repeat nothing. */
export const REMEMBERED = 1_000_000;
/** A page this small stays within its row in PostgreSQL, and is cheap to write again at each commit. */
const PAGE = 100;
/** In Base64, which makes 72 bits. */
const DIGEST_LENGTH = 12;

/** A record, and where it is in its outbox. */
export interface Entry {
  record: OutputRecord;
  position: number;
  digest: string;
}

export function entryOf(record: OutputRecord, position: number): Entry {
  const digest = createHash('sha256').update(`${position} ${record.id}\0`).update(record.payload).digest('base64url');
  return { record, position, digest: digest.slice(0, DIGEST_LENGTH) };
}

const pageOf = (position: number): number => Math.floor(position / PAGE);

export class Positions {
  private readonly name: string;

  constructor(
    private readonly dialect: Dialect,
    private readonly outbox: string,
    /** It is stored for whoever reads the table. */
    private readonly sink: string,
  ) {
    this.name = dialect.qualified(POSITIONS);
  }

  /** Makes the table if it is missing, and tries this user's rights to it. */
  async prepare(): Promise<void> {
    const { dialect, name } = this;
    const definitions = [
      'table_name text NOT NULL',
      'outbox text NOT NULL',
      'sink text NOT NULL',
      `updated_at ${dialect.types.time}`,
      'page bigint NOT NULL',
      'position bigint NOT NULL',
      'digests text NOT NULL',
      'PRIMARY KEY (table_name, outbox, page)',
    ];
    const creation = dialect.creation(POSITIONS, definitions, COMMENT);
    await dialect.begin();
    if (!(await dialect.describe(POSITIONS))) await dialect.lock(DEFINITIONS);
    const exists = await dialect.describe(POSITIONS);
    try {
      if (!exists) await dialect.run(creation);
      await dialect.run(`INSERT INTO ${name} SELECT * FROM ${name} WHERE false;
        UPDATE ${name} SET position = 0 WHERE false; DELETE FROM ${name} WHERE false; COMMIT`);
    } catch (error) {
      if (!(error instanceof DatabaseError) || dialect.faultOf(error) !== 'permission') throw error;
      const sql = `${exists ? '' : `${creation} `}${dialect.grant?.(POSITIONS, 'SELECT, INSERT, UPDATE, DELETE')}`;
      const need = `The sink keeps its position in the table ${name}, which this user may not ${exists ? 'write' : 'make'}`;
      throw new DatabaseError(`${need} (${error.message}). Have an administrator run: ${sql}`);
    }
  }

  /**
   * Gives the entries that the table lacks, and the furthest position that any writer has `reached`. Another writer of
   * this outbox, or an earlier commit that is still on its way, is waited for here.
   */
  async lock(entries: Entry[]): Promise<{ fresh: Entry[]; reached: number }> {
    const { dialect, outbox } = this;
    await dialect.lock(outbox);
    const own = `SELECT position, digests FROM ${this.name} WHERE table_name = $1 AND outbox = $2`;
    const pages = await dialect.select<{ position: number; digests: string }>(
      `${own} AND page BETWEEN $3 AND $4 UNION ALL SELECT * FROM (${own} ORDER BY page DESC LIMIT 1) AS furthest`,
      [dialect.table, outbox, pageOf(entries[0].position), pageOf(entries[entries.length - 1].position)],
    );
    const written = new Set<string>();
    for (const { digests } of pages) {
      for (let at = 0; at < digests.length; at += DIGEST_LENGTH) written.add(digests.slice(at, at + DIGEST_LENGTH));
    }
    const reached = Math.max(0, ...pages.map(({ position }) => position));
    return { fresh: entries.filter(({ digest }) => !written.has(digest)), reached };
  }

  /** Notes that the `entries` are dealt with, and that the table has all but the `refused`. */
  async save(entries: Entry[], refused: ReadonlyMap<Entry, unknown>): Promise<void> {
    const { dialect, name, outbox } = this;
    const pages = new Map<number, [position: number, digests: string]>();
    for (const entry of entries) {
      const page = pageOf(entry.position);
      pages.set(page, [entry.position + 1, (pages.get(page)?.[1] ?? '') + (refused.has(entry) ? '' : entry.digest)]);
    }
    const rows = [...pages.keys()].map((_, at) => `($1, $2, $3, $4, $${3 * at + 5}, $${3 * at + 6}, $${3 * at + 7})`);
    await dialect.run(
      `INSERT INTO ${name} AS kept (table_name, outbox, sink, updated_at, page, position, digests) VALUES ${rows}
       ON CONFLICT (table_name, outbox, page) DO UPDATE SET updated_at = excluded.updated_at,
         position = CASE WHEN kept.position > excluded.position THEN kept.position ELSE excluded.position END,
         digests = kept.digests || excluded.digests`,
      [dialect.table, outbox, this.sink, new Date().toISOString(), ...[...pages].flat(2)],
    );
    // Only the pages that it has just left behind, since a copy that is further back still needs its own.
    const [from, to] = [entries[0], entries[entries.length - 1]].map(({ position }) => pageOf(position - REMEMBERED));
    if (to <= 0) return;
    const deletion = `DELETE FROM ${name} WHERE table_name = $1 AND outbox = $2 AND page >= $3 AND page < $4`;
    await dialect.run(deletion, [dialect.table, outbox, from - 1, to]);
  }
}
