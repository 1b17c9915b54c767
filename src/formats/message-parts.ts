/** Cuts a message that failed into smaller ones of the same form, so that a bad item or entity costs only itself. */

import { createRequire } from 'node:module';
import { Packr } from 'msgpackr';
import type * as Protobuf from 'protobufjs';
import { MAX_RECORDS_PER_REQUEST } from '../base/limits.js';
import type { JournalledMessage } from '../storage/entries.js';
import { isPlainRecord } from '../workflow/field-reader.js';
import { profileFacts } from '../workflow/profiles.js';
import type { SourceSpec } from '../workflow/spec.js';
import type { MessageParts } from './codec.js';
import { frameAll, isSpace, withoutBom } from './framer.js';
import { jsonFramer } from './json.js';
import { msgpackFramer, readHead } from './msgpack.js';

type Splitter = (message: JournalledMessage) => MessageParts | undefined;

const [OPEN, COMMA, CLOSE] = ['[', ',', ']'].map((text) => Buffer.from(text));
const MSGPACK_ARRAY_32 = 0xdd;
/** Field 2 of a FeedMessage, with a length. */
const ENTITY_TAG = (2 << 3) | 2;

export function messageSplitter(
  spec: SourceSpec,
  splitsArrays: boolean,
  parse: (message: JournalledMessage) => unknown,
): Splitter {
  const isFeed = spec.profile === 'gtfs-rt';
  if (spec.format === 'text' || profileFacts(spec.profile)?.inParts) return () => undefined;
  if (spec.format === 'protobuf') return (message) => (isFeed ? protobufEntities(message.payload()) : undefined);
  const isMsgpack = spec.format === 'msgpack';
  const items = isMsgpack ? msgpackItems : jsonItems;
  const packr = new Packr({ useRecords: false, variableMapSize: true });
  const encode = (value: unknown): Buffer => Buffer.from(isMsgpack ? packr.pack(value) : JSON.stringify(value));
  return (message) => {
    const parts = splitsArrays ? items(message.payload()) : undefined;
    if (parts || !isFeed) return parts;
    try {
      const value = parse(message);
      return parsedEntities(splitsArrays && Array.isArray(value) ? value[0] : value, encode);
    } catch {
      return undefined;
    }
  };
}

function partsOf<Piece>(noun: string, pieces: Piece[], join: (chosen: Piece[]) => Buffer): MessageParts | undefined {
  if (pieces.length < 2 || pieces.length > MAX_RECORDS_PER_REQUEST) return undefined;
  return { noun, count: pieces.length, payload: (indexes) => join(indexes.map((index) => pieces[index])) };
}

/** Items are found by their brackets, so one that is not JSON is found too. */
function jsonItems(payload: Buffer): MessageParts | undefined {
  const bytes = withoutBom(payload);
  let at = bytes.findIndex((byte) => !isSpace(byte));
  if (bytes[at++] !== OPEN[0]) return undefined;
  const items: Buffer[] = [];
  while (bytes[at] !== CLOSE[0]) {
    const frame = at < bytes.length ? jsonFramer.next(bytes, at, true, 'array') : undefined;
    if (!frame || items.length > MAX_RECORDS_PER_REQUEST) return undefined;
    if (frame.message) items.push(bytes.subarray(at, frame.end));
    at = frame.end;
  }
  if (!bytes.subarray(at + 1).every(isSpace)) return undefined;
  return partsOf('Item', items, (chosen) =>
    Buffer.concat([...chosen.flatMap((item, index) => [index === 0 ? OPEN : COMMA, item]), CLOSE]),
  );
}

function msgpackItems(bytes: Buffer): MessageParts | undefined {
  const isArray = bytes[0] >> 4 === 0x9 || bytes[0] === 0xdc || bytes[0] === MSGPACK_ARRAY_32;
  if (!isArray) return undefined;
  const items = frameAll(msgpackFramer, bytes, MAX_RECORDS_PER_REQUEST + 1);
  if (items.length !== readHead(bytes, 0)?.items || items.at(-1)?.fault !== undefined) return undefined;
  return partsOf('Item', items, (chosen) => {
    const head = Buffer.alloc(5, MSGPACK_ARRAY_32);
    head.writeUInt32BE(chosen.length, 1);
    return Buffer.concat([head, ...chosen.map(({ payload }) => payload as Buffer)]);
  });
}

/** Each part keeps the header, whose time stands in for an entity's own. */
function protobufEntities(bytes: Buffer): MessageParts | undefined {
  const { Reader } = createRequire(import.meta.url)('protobufjs/light.js') as typeof Protobuf;
  const reader = Reader.create(bytes);
  const [entities, others]: Buffer[][] = [[], []];
  try {
    while (reader.pos < reader.len) {
      if (entities.length + others.length > MAX_RECORDS_PER_REQUEST) return undefined;
      const start = reader.pos;
      const tag = reader.uint32();
      reader.skipType(tag & 7);
      (tag === ENTITY_TAG ? entities : others).push(bytes.subarray(start, reader.pos));
    }
  } catch {
    return undefined;
  }
  const header = Buffer.concat(others);
  if (isCostly(header, entities)) return undefined;
  return partsOf('Entity', entities, (chosen) => Buffer.concat([header, ...chosen]));
}

function parsedEntities(feed: unknown, encode: (value: unknown) => Buffer): MessageParts | undefined {
  if (!isPlainRecord(feed) || !Array.isArray(feed.entity)) return undefined;
  const { header = {}, entity } = feed;
  if (isCostly(encode(header), entity)) return undefined;
  return partsOf('Entity', entity, (chosen) => encode({ header, entity: chosen }));
}

/** A real header is some twenty bytes. A huge one, repeated for each entity, would stall the worker. */
function isCostly(header: Buffer, entities: unknown[]): boolean {
  return header.length * entities.length > 2 ** 26;
}
