/** Splits MessagePack values laid end to end. It reads lengths only, so a value that will not decode costs only itself. */
import type { Framer } from './framer.js';

/** Whole sizes of the types from 0xca (float 32) to 0xd8 (fixext 16). */
const FIXED_SIZES = [5, 9, 2, 3, 5, 9, 2, 3, 5, 9, 3, 4, 6, 10, 18];

interface Head {
  /** The bytes that the value takes, apart from its items. */
  size: number;
  items: number;
}

/** The state is the number of items left in a top-level array, each of which is a record. */
export const msgpackFramer: Framer<number> = {
  next(bytes, at, last, itemsLeft) {
    const type = bytes[at];
    if (itemsLeft === undefined && type >= 0x20 && type < 0x7f) {
      throw new Error('The content looks like text, not MessagePack; check the source\'s "format"');
    }
    const opensArray = !itemsLeft && (type >> 4 === 0x9 || type === 0xdc || type === 0xdd);
    const head = opensArray ? readHead(bytes, at) : undefined;
    if (head) return { end: at + head.size, state: head.items };
    const end = valueEnd(bytes, at);
    const state = Math.max((itemsLeft ?? 0) - 1, 0);
    if (end !== undefined) return { end, message: { payload: bytes.subarray(at, end) }, state };
    if (!last) return undefined;
    return { end: bytes.length, message: { payload: bytes.subarray(at), fault: 'The MessagePack value is cut short' } };
  },
  resumesAtNextLine: () => false,
};

function valueEnd(bytes: Buffer, start: number): number | undefined {
  let at = start;
  for (let values = 1; values > 0; values--) {
    const head = readHead(bytes, at);
    if (!head) return undefined;
    at += head.size;
    values += head.items;
  }
  return at <= bytes.length ? at : undefined;
}

export function readHead(bytes: Buffer, at: number): Head | undefined {
  if (at >= bytes.length) return undefined;
  const type = bytes[at];
  if (type < 0x80 || type >= 0xe0 || (type >= 0xc0 && type <= 0xc3)) return { size: 1, items: 0 };
  if (type < 0x90) return { size: 1, items: (type & 0x0f) * 2 };
  if (type < 0xa0) return { size: 1, items: type & 0x0f };
  if (type < 0xc0) return { size: 1 + (type & 0x1f), items: 0 };
  if (type >= 0xca && type <= 0xd8) return { size: FIXED_SIZES[type - 0xca], items: 0 };

  // The rest carry a length: bin (0xc4), ext (0xc7) and str (0xd9) in 1, 2 or 4 bytes; array and map (0xdc) in 2 or 4.
  const width = type >= 0xdc ? 2 << (type & 1) : 1 << ((type - 0xc4) % 3);
  if (at + width >= bytes.length) return undefined;
  const length = bytes.readUIntBE(at + 1, width);
  if (type >= 0xdc) return { size: 1 + width, items: type >= 0xde ? length * 2 : length };
  const extensionType = type >= 0xc7 && type <= 0xc9 ? 1 : 0;
  return { size: 1 + width + extensionType + length, items: 0 };
}
