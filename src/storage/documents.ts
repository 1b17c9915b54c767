/** Small JSON files that carry a format number and a checksum, and are written atomically. */

import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import type { DocumentStore } from './contracts.js';
import { disk, ifThere, prepareFolder, writeAtomically } from './disk.js';
import { checkFormat, damaged, FileMutex, FORMAT } from './failures.js';
import { fromFileName, toFileName } from './layout.js';

const SUFFIX = '.json';

interface Envelope<T> {
  format: number;
  name: string;
  checksum: number;
  document: T;
}

const checksumOf = (name: string, document: unknown): number => crc32(JSON.stringify([name, document]));

export async function readDocument<T>(path: string): Promise<Envelope<T> | undefined> {
  const bytes = await ifThere(disk.readAll(path));
  return bytes && decodeDocument<T>(path, bytes);
}

export function decodeDocument<T>(path: string, bytes: Buffer): Envelope<T> {
  let envelope: Envelope<T> | null;
  try {
    envelope = JSON.parse(bytes.toString());
  } catch {
    // The parser's message quotes the text, which can hold credentials.
    throw damaged(path, 'it is not valid JSON');
  }
  if (typeof envelope?.format !== 'number') throw damaged(path, 'it has no format number');
  checkFormat(path, envelope.format);
  if (envelope.document === undefined) throw damaged(path, 'it holds no document');
  if (envelope.checksum !== checksumOf(envelope.name, envelope.document)) throw damaged(path, 'it fails its checksum');
  return envelope;
}

export function encodeDocument(name: string, content: unknown): Buffer {
  const document = content ?? null;
  return Buffer.from(`${JSON.stringify({ format: FORMAT, name, checksum: checksumOf(name, document), document })}\n`);
}

/** One JSON file for each document. */
export class DocumentFolder implements DocumentStore {
  /** If set, it gets the file of a document that is deleted, and must take it away. */
  retire: ((path: string) => Promise<void>) | undefined;
  private readonly mutex: FileMutex;

  private constructor(private readonly folder: string) {
    this.mutex = new FileMutex(folder);
  }

  static async open(folder: string): Promise<DocumentFolder> {
    await prepareFolder(folder);
    return new DocumentFolder(folder);
  }

  names(): Promise<string[]> {
    return this.mutex.run(async () => {
      const names: string[] = [];
      for (const file of await disk.list(this.folder)) {
        if (!file.endsWith(SUFFIX) || file.startsWith('.')) continue;
        const name = fromFileName(file.slice(0, -SUFFIX.length)) ?? (await readDocument(join(this.folder, file)))?.name;
        if (name !== undefined) names.push(name);
      }
      return names.sort();
    });
  }

  get<T>(name: string): Promise<T | undefined> {
    return this.mutex.run(async () => (await readDocument<T>(this.pathOf(name)))?.document);
  }

  async put(name: string, document: unknown): Promise<void> {
    const bytes = encodeDocument(name, document);
    await this.mutex.run(() => writeAtomically(this.pathOf(name), bytes));
  }

  delete(name: string): Promise<void> {
    return this.mutex.run(() => (this.retire ?? disk.remove)(this.pathOf(name)));
  }

  idle(): Promise<void> {
    return this.mutex.idle();
  }

  private pathOf(name: string): string {
    return join(this.folder, toFileName(name) + SUFFIX);
  }
}
