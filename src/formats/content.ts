/** A file's content as framers want it: unzipped and, if it is text, in UTF-8 with line feeds and no BOM. */
import { createReadStream } from 'node:fs';
import { createGunzip } from 'node:zlib';
import { fileRecoder } from '../base/encoding.js';
import { CR, LF, withoutBom } from './framer.js';

type Chunks = AsyncIterable<Buffer>;

const CHUNK_BYTES = 256 * 1024;
/** Deflate expands up to a thousandfold, and one slice's output is held in memory. */
const GZIP_SLICE_BYTES = 32 * 1024;
const SNIFF_BYTES = 4096;

export function readContent(path: string, isText: boolean): Chunks {
  const stored = createReadStream(path, { highWaterMark: CHUNK_BYTES });
  const content = byHead(stored, (head, all) => (head[0] === 0x1f && head[1] === 0x8b ? gunzip(all) : all));
  return isText ? byHead(byHead(content, asUtf8), withLineFeeds) : content;
}

/** Lets the first bytes decide how to read the whole. */
async function* byHead(chunks: Chunks, choose: (head: Buffer, all: Chunks) => Chunks): AsyncGenerator<Buffer> {
  const iterator = chunks[Symbol.asyncIterator]();
  let head: Buffer = Buffer.alloc(0);
  while (head.length < SNIFF_BYTES) {
    const next = await iterator.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  try {
    yield* choose(head.subarray(0, SNIFF_BYTES), withHead(head, iterator));
  } finally {
    await iterator.return?.();
  }
}

/** Puts back what was taken from the start of `rest`. */
export async function* withHead(head: Buffer, rest: AsyncIterator<Buffer>): AsyncGenerator<Buffer> {
  try {
    yield head;
    yield* { [Symbol.asyncIterator]: () => rest };
  } finally {
    await rest.return?.();
  }
}

/** Not `pipeline`, which on damage drops output that was already unzipped. */
async function* gunzip(chunks: Chunks): AsyncGenerator<Buffer> {
  const output: Buffer[] = [];
  let failure: Error | undefined;
  let wake = (): void => {};
  const stream = createGunzip({ chunkSize: CHUNK_BYTES });
  stream.on('data', (data: Buffer) => output.push(data));
  stream.on('error', (error) => {
    failure = error;
  });
  stream.on('close', () => wake());
  const step = async function* (slice?: Buffer): AsyncGenerator<Buffer> {
    await new Promise<void>((resolve) => {
      wake = resolve;
      if (stream.closed) resolve();
      else if (slice) stream.write(slice, () => resolve());
      else stream.end();
    });
    yield* output.splice(0);
    if (failure) throw new Error(`The gzip data is damaged or cut short (${failure.message})`);
  };
  try {
    for await (const chunk of chunks) {
      for (let at = 0; at < chunk.length; at += GZIP_SLICE_BYTES)
        yield* step(chunk.subarray(at, at + GZIP_SLICE_BYTES));
    }
    yield* step();
  } finally {
    stream.destroy();
  }
}

async function* asUtf8(head: Buffer, chunks: Chunks): AsyncGenerator<Buffer> {
  const start = head.toString('latin1', 0, 4);
  if (start === 'PK\x03\x04') throw new Error('This is a zip archive or a spreadsheet; unpack it, or save it as CSV');
  if (start === '\xd0\xcf\x11\xe0') throw new Error('This is an Excel workbook; save it as CSV');
  const recode = await fileRecoder(head);
  let isFirst = true;
  for await (const chunk of chunks) {
    if (recode) yield recode(chunk);
    else yield isFirst ? withoutBom(chunk) : chunk;
    isFirst = false;
  }
}

/** Some spreadsheets on macOS end lines with a carriage return alone. */
async function* withLineFeeds(head: Buffer, chunks: Chunks): AsyncGenerator<Buffer> {
  const usesCr = !head.includes(LF) && head.subarray(0, -1).includes(CR);
  for await (const chunk of chunks) {
    if (usesCr) for (let at = chunk.indexOf(CR); at >= 0; at = chunk.indexOf(CR, at)) chunk[at] = LF;
    yield chunk;
  }
}
