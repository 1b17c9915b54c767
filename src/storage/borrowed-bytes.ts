const view = (bytes: Uint8Array, start: number, end: number): Buffer =>
  Buffer.from(bytes.buffer, bytes.byteOffset + start, end - start);

/**
 * Options that make LMDB lend its own buffers, where its binary encoding allocates two for every row.
 * A key or value that it gives is good only until the next read or write.
 */
export const BORROWED_BYTES = {
  encoding: 'binary' as const,
  encoder: {
    encode: (value: Buffer): Buffer => value,
    decode: (bytes: Uint8Array, size: number): Buffer => view(bytes, 0, size),
  },
  keyEncoder: {
    writeKey(key: Buffer, target: Uint8Array, start: number): number {
      target.set(key, start);
      return start + key.length;
    },
    readKey: view,
  },
};
