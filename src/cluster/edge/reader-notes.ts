import type { Outgoing } from '../../kafka/writers.js';
import { notePrefix, SourceNotes } from '../../runtime/io/once/source-notes.js';
import type { JournalEnd } from '../../storage/contracts.js';
import type { NoteChanges } from '../../storage/notes.js';
import type { Table } from '../table.js';

/** Sources' notes as rows of a compacted topic, written in the transaction that journals their messages. */
export class ReaderNotes {
  private readonly opened = new Map<string, SourceNotes>();

  constructor(
    private readonly table: Table,
    private readonly journal: JournalEnd,
  ) {}

  /** Call it once the source's last reader has let it go, or is fenced. */
  async takeUp(source: string): Promise<void> {
    await this.table.catchUp();
    this.opened.delete(source);
  }

  of(source: string): SourceNotes {
    const notes = this.opened.get(source) ?? new SourceNotes(source, this.stored(source), this.journal);
    this.opened.set(source, notes);
    return notes;
  }

  messages(changes: NoteChanges): Outgoing[] {
    return [...changes].map(([key, value]) =>
      this.table.message(key, value.length > 0 ? value.toString('base64') : undefined),
    );
  }

  private stored(source: string): Map<string, Buffer> {
    const prefix = notePrefix(source);
    const rows = this.table.list<string>(prefix);
    return new Map(rows.map(({ key, value }) => [key.slice(prefix.length), Buffer.from(value, 'base64')]));
  }
}
