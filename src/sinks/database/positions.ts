/** The table in which sinks note how far they have got. It changes in the same transaction as their rows. */

import { DatabaseError } from '../../databases/database.js';
import type { Dialect } from './dialect.js';

export const POSITIONS = 'contraflow_positions';
const COMMENT = 'How far each Contraflow sink has written. Deleting the row of a sink that still runs may repeat rows.';

export interface Position {
  /** The outbox's records before this one have been written or refused. */
  position: number;
  /** The position and the cause of each refused record that may not be a dead letter yet. */
  refused: [number, string][];
}

export class Positions {
  private readonly name: string;

  constructor(
    private readonly dialect: Dialect,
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
      'position bigint NOT NULL DEFAULT 0',
      "refused text NOT NULL DEFAULT '[]'",
      `updated_at ${dialect.types.time}`,
      'PRIMARY KEY (table_name, outbox)',
    ];
    const creation = dialect.creation(POSITIONS, definitions, COMMENT);
    await dialect.begin();
    if (!(await dialect.describe(POSITIONS))) await dialect.lockDefinitions();
    const exists = await dialect.describe(POSITIONS);
    try {
      if (!exists) await dialect.run(creation);
      await dialect.run(`INSERT INTO ${name} SELECT * FROM ${name} WHERE false;
        UPDATE ${name} SET position = 0 WHERE false; COMMIT`);
    } catch (error) {
      if (!(error instanceof DatabaseError) || dialect.faultOf(error) !== 'permission') throw error;
      const sql = `${exists ? '' : `${creation} `}${dialect.grant?.(POSITIONS)}`;
      const need = `The sink keeps its position in the table ${name}, which this user may not ${exists ? 'write' : 'make'}`;
      throw new DatabaseError(`${need} (${error.message}). Have an administrator run: ${sql}`);
    }
  }

  /** Another writer of this outbox, or an earlier commit that is still on its way, is waited for here. */
  async lock(outbox: string): Promise<Position> {
    const { dialect, name } = this;
    for (;;) {
      const [row] = await dialect.selectLocked<Omit<Position, 'refused'> & { refused: string }>(
        `SELECT position, refused FROM ${name} WHERE table_name = $1 AND outbox = $2`,
        [dialect.table, outbox],
      );
      if (row) return { ...row, refused: JSON.parse(row.refused) };
      const insertion = `INSERT INTO ${name} (table_name, outbox, sink) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`;
      await dialect.run(insertion, [dialect.table, outbox, this.sink]);
    }
  }

  save(outbox: string, { position, refused }: Position): Promise<void> {
    return this.dialect.run(
      `UPDATE ${this.name} SET position = $1, refused = $2, updated_at = $3
       WHERE table_name = $4 AND outbox = $5`,
      [position, JSON.stringify(refused), new Date().toISOString(), this.dialect.table, outbox],
    );
  }
}
