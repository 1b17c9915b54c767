/**
 * A backup is `CFBK`, format u32, then parts: name size u32, content size u32, checksum u32, name, content, checksum
 * u32. Each checksum covers all before it but the checksums. The manifest comes first, and a nameless part last.
 */
import { type FileHandle, open } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import { ContraflowError, messageOf } from '../base/errors.js';
import { readAt } from './disk.js';
import { FORMAT } from './failures.js';

export const MAGIC = 'CFBK';
const MANIFEST = 'manifest';

export interface Manifest {
  workflow: string;
  instanceId: string;
  /** When it was taken, in milliseconds since 1970. */
  takenAt: number;
}

export interface BackupInfo extends Manifest {
  bytes: number;
}

export interface Part {
  name: string;
  content: Buffer;
}

/** Besides these there is only the manifest. No name can lead out of a workflow's folder. */
export const CHECKPOINT_PART = 'checkpoint';
export const STATE_PART = /^state\/(\d+)$/;
const FILE_PART = /^([\w%~-]+\/)*[\w%~-]+\.(json|log|mdb)$/;

function numbers(...values: number[]): Buffer {
  const bytes = Buffer.alloc(4 * values.length);
  for (const [index, value] of values.entries()) bytes.writeUInt32LE(value, 4 * index);
  return bytes;
}

export async function* encodeArchive(manifest: Manifest, parts: AsyncIterable<Part>): AsyncIterable<Buffer> {
  const opening = Buffer.concat([Buffer.from(MAGIC), numbers(FORMAT)]);
  let sum = crc32(opening);
  function* encode({ name, content }: Part): Iterable<Buffer> {
    const sizes = numbers(name.length, content.length);
    for (const block of [sizes, Buffer.concat([Buffer.from(name), content])]) {
      if (block.length > 0) {
        sum = crc32(block, sum);
        yield block;
      }
      yield numbers(sum);
    }
  }
  yield opening;
  yield* encode({ name: MANIFEST, content: Buffer.from(JSON.stringify(manifest)) });
  for await (const part of parts) yield* encode(part);
  yield* encode({ name: '', content: Buffer.alloc(0) });
}

/** Hands over each part once it is checked. Only a call that resolves has seen a whole backup. */
export async function readArchive(path: string, take?: (part: Part) => Promise<void>): Promise<BackupInfo> {
  const file = await open(path, 'r').catch((error: NodeJS.ErrnoException) => {
    const message = error.code === 'ENOENT' ? 'there is no such file' : messageOf(error);
    throw new ContraflowError('BAD_REQUEST', { place: { file: path }, message });
  });
  try {
    const stats = await file.stat();
    const reader = new ArchiveReader(path, file, stats.isFile() ? stats.size : 0);
    await reader.opening();
    const first = await reader.part();
    if (first.name !== MANIFEST) throw reader.refusal('has no manifest');
    for (let part = await reader.part(); part.name !== ''; part = await reader.part()) {
      const known = part.name === CHECKPOINT_PART || STATE_PART.test(part.name) || FILE_PART.test(part.name);
      if (!known) throw reader.refusal(`holds the unknown part "${part.name}"`);
      await take?.(part);
    }
    if (reader.position < stats.size) throw reader.refusal(`goes on past its end, at byte ${reader.position}`);
    return { ...(JSON.parse(first.content.toString()) as Manifest), bytes: stats.size };
  } finally {
    await file.close();
  }
}

class ArchiveReader {
  position = 0;
  private sum = 0;

  constructor(
    private readonly path: string,
    private readonly file: FileHandle,
    private readonly size: number,
  ) {}

  refusal(message: string, hint = 'Nothing was changed. Use another copy, or take a new backup.'): ContraflowError {
    return new ContraflowError('STORAGE_CORRUPT', { place: { file: this.path }, message, hint });
  }

  async opening(): Promise<void> {
    const bytes = await this.read(Math.min(this.size, 8));
    if (bytes.length < 8 || bytes.toString('latin1', 0, 4) !== MAGIC) {
      throw this.refusal(
        'is not a backup',
        'Give a file that `contraflow backup` wrote. If you packed it, unpack it first.',
      );
    }
    const format = bytes.readUInt32LE(4);
    if (format > FORMAT) {
      const message = `has format ${format}, and this release reads only up to format ${FORMAT}`;
      throw this.refusal(message, 'Restore it with the newer release that wrote it.');
    }
    this.sum = crc32(bytes);
  }

  async part(): Promise<Part> {
    const sizes = await this.block(8);
    const nameSize = sizes.readUInt32LE(0);
    const body = await this.block(nameSize + sizes.readUInt32LE(4));
    return { name: body.toString('utf8', 0, nameSize), content: body.subarray(nameSize) };
  }

  private async block(size: number): Promise<Buffer> {
    const start = this.position;
    const bytes = await this.read(size + 4);
    const block = bytes.subarray(0, size);
    if (size > 0) this.sum = crc32(block, this.sum);
    if (this.sum !== bytes.readUInt32LE(size))
      throw this.refusal(`is damaged: the part at byte ${start} fails its checksum`);
    return block;
  }

  private async read(size: number): Promise<Buffer> {
    const bytes = this.position + size <= this.size && (await readAt(this.file, this.position, size));
    if (!bytes || bytes.length < size) throw this.refusal(`is cut short at byte ${this.size}`);
    this.position += size;
    return bytes;
  }
}
