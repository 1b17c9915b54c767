import { deserialize, serialize } from 'node:v8';
import { Packr } from 'msgpackr';
import { asBuffer } from '../../storage/byte-writer.js';

const packr = new Packr({ moreTypes: true, copyBuffers: true });
const PROTO_KEY = Buffer.from('__proto__');
// V8's format opens with this byte. In msgpack it is the number -1, and only arrays are packed here.
const V8_TAG = 0xff;

/** The result may share memory with the next one: copy it before a transfer. */
export function pack(values: unknown[]): Buffer {
  try {
    const packed = packr.pack(values);
    // msgpackr renames this key when it unpacks.
    if (!packed.includes(PROTO_KEY)) return packed;
  } catch {
    // A cycle or a huge BigInt. V8 is slower, and takes both.
  }
  return serialize(values);
}

export function unpack(bytes: Uint8Array): unknown[] {
  return bytes[0] === V8_TAG ? deserialize(bytes) : packr.unpack(asBuffer(bytes));
}
