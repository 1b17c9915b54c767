/** The files of a workflow's views, and copying them into a backup. */

import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import type { Part } from '../backup-archive.js';
import { listIfThere } from '../layout.js';

export const VIEWS_FOLDER = 'views';

export const isSlice = (file: string): boolean => /^\d+\.mdb$/.test(file);

/** Only a view's newest slice ever changes, so that one is read at once. The others are held open. */
export class PinnedViews {
  private readonly slices: { name: string; source: FileHandle | Buffer }[] = [];

  /** `folder` is the workflow's. */
  constructor(private readonly folder: string) {}

  /** No view may be written meanwhile. */
  async pin(): Promise<void> {
    const views = (await listIfThere(join(this.folder, VIEWS_FOLDER))) ?? [];
    for (const view of views.filter((name) => !name.includes('.'))) {
      const files = ((await listIfThere(join(this.folder, VIEWS_FOLDER, view))) ?? []).filter(isSlice).sort();
      for (const file of files) {
        const name = `${VIEWS_FOLDER}/${view}/${file}`;
        const handle = await open(join(this.folder, name), 'r');
        // A crash may have left a blank slice after the one that is written.
        const mayChange = files.indexOf(file) >= files.length - 2;
        this.slices.push({ name, source: mayChange ? await contentOf(handle) : handle });
      }
    }
  }

  async *parts(): AsyncIterable<Part> {
    for (let slice = this.slices.pop(); slice; slice = this.slices.pop()) {
      const { name, source } = slice;
      yield { name, content: Buffer.isBuffer(source) ? source : await contentOf(source) };
    }
  }

  async release(): Promise<void> {
    await Promise.allSettled(this.slices.splice(0).map(({ source }) => Buffer.isBuffer(source) || source.close()));
  }
}

const contentOf = (handle: FileHandle): Promise<Buffer> => handle.readFile().finally(() => handle.close());
