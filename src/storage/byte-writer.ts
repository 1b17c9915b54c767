/** Up to this length, a loop over ASCII is quicker than a native call. */
const SHORT_TEXT = 32;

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
    else if (size > 0) size = this.text(content, start);
    writeU32(this.buffer, size, this.length);
    this.length = start + size;
  }

  bytes(): Buffer {
    return this.buffer.subarray(0, this.length);
  }

  private text(content: string, start: number): number {
    const { buffer } = this;
    if (content.length > SHORT_TEXT) return buffer.write(content, start);
    for (let at = 0; at < content.length; at++) {
      const code = content.charCodeAt(at);
      if (code > 0x7f) return buffer.write(content, start);
      buffer[start + at] = code;
    }
    return content.length;
  }

  private ensure(size: number): void {
    if (this.length + size <= this.buffer.length) return;
    const larger = Buffer.allocUnsafeSlow(Math.max(this.buffer.length * 2, this.length + size));
    this.buffer.copy(larger, 0, 0, this.length);
    this.buffer = larger;
  }
}

/** Buffer's own methods check their arguments, which costs more than the work. The caller keeps within the bytes. */
function writeU32(bytes: Uint8Array, value: number, at: number): void {
  bytes[at] = value;
  bytes[at + 1] = value >>> 8;
  bytes[at + 2] = value >>> 16;
  bytes[at + 3] = value >>> 24;
}

/** A Buffer that crossed threads arrives as a plain Uint8Array. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}
