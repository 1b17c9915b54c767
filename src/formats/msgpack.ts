/** Standard MessagePack: its framer and its parser. */

import { type Options, Unpackr } from 'msgpackr';
import { MAX_NESTING, MAX_PAYLOAD_VALUES, MAX_RECORDS_PER_REQUEST, TOO_DEEP, TOO_MANY_VALUES } from '../base/limits.js';
import { binaryFault, type MessageParts, PastLimit, partsOf } from './codec.js';
import { type Framer, frameAll } from './framer.js';
import { exactInteger } from './json.js';

/** Whole sizes of the types from 0xca (float 32) to 0xd8 (fixext 16). */
const FIXED_SIZES = [5, 9, 2, 3, 5, 9, 2, 3, 5, 9, 3, 4, 6, 10, 18];

const ARRAY_32 = 0xdd;
const SHORT_TEXT = 0b101;
const [UINT_64, INT_64] = [0xcf, 0xd3];
const UNDERSCORE = 0x5f;
/** The timestamp, and what some JavaScript libraries write for `undefined`. */
const EXTENSIONS = [-1, 0];

const options: Options = {
  useRecords: false,
  // The journal's buffer does not outlive the call.
  copyBuffers: true,
  int64AsType: 'number',
};

const isArray = (type: number): boolean => type >> 4 === 0x9 || type === 0xdc || type === ARRAY_32;

interface Head {
  /** The bytes that the value takes, apart from its items. */
  size: number;
  items: number;
}

/**
 * Splits values laid end to end. It reads lengths only, so a value that will not decode costs only itself.
 * The state is the number of items left in a top-level array, each of which is a record.
 */
export const msgpackFramer: Framer<number> = {
  next(bytes, at, last, itemsLeft) {
    const type = bytes[at];
    if (itemsLeft === undefined && type >= 0x20 && type < 0x7f) {
      throw new Error('The content looks like text, not MessagePack; check the source\'s "format"');
    }
    const opensArray = !itemsLeft && isArray(type);
    const head = opensArray ? readHead(bytes, at) : undefined;
    if (head) return { end: at + head.size, state: head.items };
    const end = valueEnd(bytes, at);
    const state = Math.max((itemsLeft ?? 0) - 1, 0);
    if (end !== undefined) return { end, message: { payload: bytes.subarray(at, end) }, state };
    if (!last) return undefined;
    return { end: bytes.length, message: { payload: bytes.subarray(at), fault: 'The MessagePack value is cut short' } };
  },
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

function readHead(bytes: Buffer, at: number): Head | undefined {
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

/** Lengths and nesting are checked first, because the library trusts them. */
export function msgpackParser(): (bytes: Buffer) => unknown {
  const asObjects = new Unpackr(options);
  const asMaps = new Unpackr({ ...options, mapsAsObjects: false, int64AsType: 'bigint' });
  return (bytes) => {
    if (bytes.length === 0) throw new Error('The payload is empty, but the source expects MessagePack');
    try {
      return checkStructure(bytes).needsCare ? withObjects(asMaps.unpack(bytes)) : asObjects.unpack(bytes);
    } catch (error) {
      if (error instanceof PastLimit) throw error;
      throw new Error(`The payload is not valid MessagePack: ${binaryFault(bytes, error)}`);
    }
  };
}

/**
 * Throws unless the bytes are one value within the limits. They need care if they may hold an integer beyond 2^53, or the
 * key `__proto__`, which the library renames in an object.
 */
function checkStructure(bytes: Buffer): { needsCare: boolean } {
  /** The items still to come in each enclosing list or map. */
  const outer: number[] = [];
  const { length } = bytes;
  let left = 1;
  let values = 1;
  let at = 0;
  let needsCare = false;
  while (left > 0) {
    const type = bytes[at];
    // Short text is most of a record, and needs no head.
    const head = type >> 5 === SHORT_TEXT ? undefined : readHead(bytes, at);
    const size = head ? head.size : 1 + (type & 31);
    const items = head ? head.items : 0;
    const isCut = (!head && type >> 5 !== SHORT_TEXT) || at + size + items > length;
    if (isCut) throw new Error('a length claims more than is there');
    if (type >= 0xc1 && type <= 0xd8) checkType(bytes, at);
    if ((type === UINT_64 || type === INT_64) && bytes.readUInt16BE(at + 1) >= 0x20) needsCare = true;
    at += size;
    left--;
    if (size > 9 && bytes[at - 1] === UNDERSCORE && bytes[at - 2] === UNDERSCORE) needsCare = true;
    if (items > 0) {
      const isMap = type < 0x90 || type >= 0xde;
      values += isMap ? items / 2 : items;
      if (values > MAX_PAYLOAD_VALUES) throw new PastLimit(TOO_MANY_VALUES);
      if (outer.push(left) > MAX_NESTING) throw new PastLimit(TOO_DEEP);
      left = items;
    }
    while (left === 0 && outer.length > 0) left = outer.pop() as number;
  }
  if (at < bytes.length) throw new Error('more bytes follow its first value');
  return { needsCare };
}

/** The library's own extensions can refer to earlier values, and so build a cycle or a huge record from a few bytes. */
function checkType(bytes: Buffer, at: number): void {
  const type = bytes[at];
  if (type === 0xc1) throw new Error('it holds the reserved byte 0xC1');
  if (type < 0xd4 && (type < 0xc7 || type > 0xc9)) return;
  const extension = bytes.readInt8(at + 1 + (type < 0xd4 ? 1 << (type - 0xc7) : 0));
  if (!EXTENSIONS.includes(extension)) throw new Error(`it uses extension ${extension}, and only timestamps are read`);
}

function withObjects(value: unknown): unknown {
  if (typeof value === 'bigint') return exactInteger(value);
  if (Array.isArray(value)) return value.map(withObjects);
  if (!(value instanceof Map)) return value;
  return Object.fromEntries([...value].map(([key, item]) => [String(key), withObjects(item)]));
}

export function msgpackItems(bytes: Buffer): MessageParts | undefined {
  if (!isArray(bytes[0])) return undefined;
  const items = frameAll(msgpackFramer, bytes, MAX_RECORDS_PER_REQUEST + 1);
  if (items.length !== readHead(bytes, 0)?.items || items.at(-1)?.fault !== undefined) return undefined;
  return partsOf('Item', items, (chosen) => {
    const head = Buffer.alloc(5, ARRAY_32);
    head.writeUInt32BE(chosen.length, 1);
    return Buffer.concat([head, ...chosen.map(({ payload }) => payload as Buffer)]);
  });
}
