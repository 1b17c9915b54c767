/** A position holds a checksum of all the content before it, so it fits a file that grew and no other. */
import { crc32 } from 'node:zlib';

export interface Position {
  /** In the content after unzipping. */
  offset: number;
  line: number;
  checksum: number;
  /** The framer's own. */
  state?: unknown;
  /** For a file in local time. */
  course?: Course;
}

/** Where the rows' times have got to. */
export interface Course {
  last?: number;
  /** Steps forward less steps back, so it is negative in a file that has its newest row first. */
  trend: number;
}

export const START: Position = { offset: 0, line: 1, checksum: 0 };

export function extendChecksum(checksum: number, bytes: Buffer): number {
  return bytes.length === 0 ? checksum : crc32(bytes, checksum);
}

/** The content after the position, or `undefined` if the content before it is not what was read. */
export async function contentAfter(
  content: AsyncIterable<Buffer>,
  { offset, checksum }: Position,
): Promise<AsyncIterable<Buffer> | undefined> {
  const iterator = content[Symbol.asyncIterator]();
  let found = 0;
  let left = offset;
  let rest: Buffer = Buffer.alloc(0);
  while (left > 0) {
    const next = await iterator.next();
    if (next.done) return undefined;
    found = extendChecksum(found, next.value.subarray(0, left));
    rest = next.value.subarray(left);
    left -= next.value.length;
  }
  if (found !== checksum) {
    await iterator.return?.();
    return undefined;
  }
  return (async function* (): AsyncGenerator<Buffer> {
    try {
      yield rest;
      yield* { [Symbol.asyncIterator]: () => iterator };
    } finally {
      await iterator.return?.();
    }
  })();
}
