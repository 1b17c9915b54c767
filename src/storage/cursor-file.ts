/**
 * An outbox's cursor on disk. Delivered segments are deleted only after it is saved, so an outbox that has filled the
 * disk could never empty it again. A spare file, written over in place, breaks that circle.
 */
import type { OutboxCursor } from './contracts.js';
import { disk, writeAtomically } from './disk.js';
import { isDiskFull, unlessDiskFull } from './disk-space.js';
import { encodeDocument } from './documents.js';

const SPARE_BYTES = 1024;

export class CursorFile {
  private hasSpare = false;
  private readonly sparePath: string;

  constructor(readonly path: string) {
    this.sparePath = `${path}.spare`;
  }

  /** `freesSpace`: a segment will be deleted once this cursor is saved. */
  async save(cursor: OutboxCursor, freesSpace: boolean): Promise<void> {
    const bytes = encodeDocument('cursor', cursor);
    try {
      await writeAtomically(this.path, bytes);
    } catch (error) {
      if (!(isDiskFull(error) && freesSpace && this.hasSpare)) throw error;
      this.hasSpare = false;
      await this.writeSpare(bytes, 'r+');
      await disk.rename(this.sparePath, this.path);
    }
  }

  /** Without room for a spare, the outbox works on and the next call tries again. */
  async keepSpare(): Promise<void> {
    if (this.hasSpare) return;
    try {
      await this.writeSpare(Buffer.alloc(SPARE_BYTES, ' '), 'w');
      this.hasSpare = true;
    } catch (error) {
      unlessDiskFull(error);
    }
  }

  private async writeSpare(bytes: Buffer, flags: 'r+' | 'w'): Promise<void> {
    const file = await disk.open(this.sparePath, flags);
    try {
      await file.write(bytes, 0);
      await file.truncate(bytes.length);
      await file.sync();
    } finally {
      await file.close();
    }
  }
}
