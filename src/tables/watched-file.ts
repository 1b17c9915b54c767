/**
 * Reads a table's file when it has changed and its writer is done. It goes by the path, and not by notices from the
 * system, so it follows an editor's rename, a link that is turned, and a file on another machine.
 */

import { readFile, stat } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { MAX_TABLE_BYTES } from '../base/limits.js';
import { sizeText } from '../base/quantities.js';
import type { HeldRows, TableContent, TableReader } from '../connector/define.js';
import { refuserIn, textOfFile } from '../formats/data-file.js';
import { TableRows } from '../runtime/io/table-rows.js';
import { unreadableFile } from '../runtime/modules/find-file.js';
import { readDocument, type TableDocument } from './document.js';
import type { DocumentSpec } from './settings.js';

interface FileSpec extends DocumentSpec {
  path: string;
}

interface Look {
  /** It differs after any write or replacement. */
  stamp: string;
  changedAt: number;
}

interface Reading extends TableDocument {
  text: string;
}

/** Two writes closer together than this may leave the same stamp. */
const STAMP_MS = 20;
/** CSV has no end mark, so it counts as written once it has stood for this long. */
const WRITTEN_MS = 500;
/** The same, for CSV that looks cut off. */
const DOUBT_MS = 5000;

export class WatchedFile implements TableReader {
  private given: { stamp: string; endsLine: boolean } | undefined;

  constructor(
    private readonly spec: FileSpec,
    private readonly signal: AbortSignal,
  ) {}

  async read(held: HeldRows): Promise<TableContent | undefined> {
    let doubt: { since: number; text: string } | undefined;
    for (;;) {
      const look = await lookAt(this.spec.path);
      if (look.stamp === this.given?.stamp) return undefined;
      if (!(await this.stands(look, STAMP_MS))) continue;
      const reading = await readTable(this.spec).catch(async (error) => {
        if (await this.stands(look, WRITTEN_MS)) throw error;
      });
      if (!reading) continue;
      const { text, rows, csvKeys } = reading;
      let standMs = csvKeys ? WRITTEN_MS : 0;
      if (this.looksCut(reading, held)) {
        // A file that grows is still being written. One that is replaced again and again must not be doubted for ever.
        const grew: boolean = !!doubt && text.length > doubt.text.length && text.startsWith(doubt.text);
        doubt = { since: doubt && !grew ? doubt.since : look.changedAt, text };
        standMs = Math.max(WRITTEN_MS, DOUBT_MS - (look.changedAt - doubt.since));
      }
      if (!(await this.stands(look, standMs))) continue;
      this.given = { stamp: look.stamp, endsLine: text.endsWith('\n') };
      return rows;
    }
  }

  private looksCut({ text, csvKeys }: Reading, held: HeldRows): boolean {
    if (!csvKeys) return false;
    return (this.given?.endsLine && !text.endsWith('\n')) || [...held.keys()].some((key) => !csvKeys.has(key));
  }

  /** Waits until the file is this old, and tells whether it stayed as it was. */
  private async stands({ stamp, changedAt }: Look, ms: number): Promise<boolean> {
    // The file's clock may be ahead of this one.
    const end = performance.now() + ms - Math.max(0, Date.now() - changedAt);
    for (;;) {
      const left = end - performance.now();
      if (left > 0) await sleep(Math.min(left, WRITTEN_MS), undefined, { signal: this.signal });
      if ((await lookAt(this.spec.path)).stamp !== stamp) return false;
      if (left <= WRITTEN_MS) return true;
    }
  }
}

async function lookAt(path: string): Promise<Look> {
  const stats = await stat(path, { bigint: true }).catch(() => undefined);
  if (!stats?.isFile()) throw new Error(unreadableFile(path, 'the file')?.message ?? `${path} is not a file`);
  const { ino, size, mtimeNs, ctimeNs, ctimeMs } = stats;
  if (size > MAX_TABLE_BYTES) throw new Error(`${path} is larger than the limit of ${sizeText(MAX_TABLE_BYTES)}`);
  return { stamp: [ino, size, mtimeNs, ctimeNs].join(), changedAt: Number(ctimeMs) };
}

async function readTable(spec: FileSpec): Promise<Reading> {
  const text = textOfFile(await readFile(spec.path));
  const format = spec.format ?? (/\.(geo)?json$/i.test(spec.path) ? 'json' : undefined);
  return { text, ...(await readDocument(text, { ...spec, format }, refuserIn(spec.path, text))) };
}

/** Throws what a start would, and what it would only warn of. */
export async function inspectFile(spec: FileSpec): Promise<void> {
  await lookAt(spec.path);
  const table = new TableRows();
  await table.changeTo((await readTable(spec)).rows, spec.key);
  if (table.warnings.length > 0) throw new Error(`in ${spec.path}, ${table.warnings.join(', and ')}`);
}
