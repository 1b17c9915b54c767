/**
 * Splits a GTFS Realtime FeedMessage into one for each entity, behind the header whose time stands in for an entity's
 * own. Feeds that lie end to end need no more, since each brings a new header.
 */
import protobuf from 'protobufjs/minimal.js';
import type { Framer } from './framer.js';

const LENGTH_DELIMITED = 2;
const HEADER_TAG = (1 << 3) | LENGTH_DELIMITED;
const ENTITY_TAG = (2 << 3) | LENGTH_DELIMITED;
/** The specification leaves the field numbers from here on to extensions. */
const FIRST_EXTENSION = 1000;
/** A real header is some twenty bytes. It is repeated for each entity, and kept in the file's position. */
const MOST_HEADER_BYTES = 4096;
const NOT_A_FEED = 'The content is not a GTFS Realtime FeedMessage; a file source reads no other protobuf';

/** The state is the last header, in Base64. */
export const feedMessageFramer: Framer<string> = {
  next(bytes, at, last, header) {
    const reader = protobuf.Reader.create(bytes.subarray(at));
    let tag = 0;
    let end: number | undefined;
    try {
      tag = reader.uint32();
      reader.skipType(tag & 7);
      end = at + reader.pos;
    } catch (error) {
      if (!(error instanceof RangeError)) throw new Error(NOT_A_FEED);
      if (!last) return undefined;
    }
    const isKnown = tag === HEADER_TAG || tag === ENTITY_TAG || (header !== undefined && tag >>> 3 >= FIRST_EXTENSION);
    if (!isKnown) throw new Error(NOT_A_FEED);
    const field = bytes.subarray(at, end);
    if (end === undefined) return { end: bytes.length, message: { payload: field, fault: 'The feed is cut short' } };
    if (tag === ENTITY_TAG)
      return { end, message: { payload: Buffer.concat([Buffer.from(header ?? '', 'base64'), field]) } };
    if (tag !== HEADER_TAG) return { end };
    if (field.length > MOST_HEADER_BYTES) throw new Error(NOT_A_FEED);
    return { end, state: field.toString('base64') };
  },
  resumesAtNextLine: () => false,
};
