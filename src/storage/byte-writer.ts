/** A growing buffer that owns its memory, so that the result can be transferred to another thread. */
export class ByteWriter {
  buffer: Buffer;
  length = 0;

  constructor(capacity = 1024) {
    this.buffer = Buffer.allocUnsafeSlow(capacity);
  }

  /** Claims `size` bytes and returns their offset. Read `buffer` only after calling it. */
  claim(size: number): number {
    this.ensure(size);
    this.length += size;
    return this.length - size;
  }

  /** Writes a 32-bit length, then the bytes. */
  field(content: string | Uint8Array): void {
    const isText = typeof content === 'string';
    this.ensure(4 + (isText ? content.length * 3 : content.length));
    const start = this.length + 4;
    let size = content.length;
    if (!isText) this.buffer.set(content, start);
    else if (size > 0) size = this.buffer.write(content, start);
    this.buffer.writeUInt32LE(size, this.length);
    this.length = start + size;
  }

  bytes(): Buffer {
    return this.buffer.subarray(0, this.length);
  }

  private ensure(size: number): void {
    if (this.length + size <= this.buffer.length) return;
    const larger = Buffer.allocUnsafeSlow(Math.max(this.buffer.length * 2, this.length + size));
    this.buffer.copy(larger, 0, 0, this.length);
    this.buffer = larger;
  }
}

/** A Buffer that crossed threads arrives as a plain Uint8Array. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}
