/** GTFS Realtime vehicle positions, as protobuf or in its JSON form. */

import { MAX_RECORDS_PER_REQUEST } from '../../base/limits.js';
import type { FieldMap } from '../../workflow/feeds.js';
import { describeFields, isPlainRecord } from '../../workflow/field-reader.js';
import type { ProtoSchema } from '../../workflow/spec.js';
import { type MessageParts, partsOf } from '../codec.js';
import { fixMapper } from '../fix-mapper.js';
import type { Framer } from '../framer.js';
import { protobufLibrary } from '../protobuf.js';
import { looseReader } from '../values.js';
import {
  isNullIsland,
  NO_GPS_FIX,
  NOT_A_POSITION,
  type ProfileFactory,
  type Reading,
  type SentFix,
} from './profile.js';

function messageType(fields: Record<string, [id: number, type: string, rule?: 'repeated']>): object {
  const entries = Object.entries(fields).map(([name, [id, type, rule]]) => [name, { id, type, rule }]);
  return { edition: 'proto2', fields: Object.fromEntries(entries) };
}

/** Only what a fix needs, with the field numbers of the specification at gtfs.org. */
export const GTFS_SCHEMA: ProtoSchema = {
  message: 'FeedMessage',
  types: {
    nested: {
      FeedMessage: messageType({ header: [1, 'Header'], entity: [2, 'Entity', 'repeated'] }),
      Header: messageType({ timestamp: [3, 'uint64'] }),
      Entity: messageType({ id: [1, 'string'], is_deleted: [2, 'bool'], vehicle: [4, 'Report'] }),
      Report: messageType({
        trip: [1, 'Trip'],
        position: [2, 'Position'],
        timestamp: [5, 'uint64'],
        vehicle: [8, 'Vehicle'],
      }),
      Trip: messageType({ route_id: [5, 'string'] }),
      Vehicle: messageType({ id: [1, 'string'], label: [2, 'string'] }),
      Position: messageType({
        latitude: [1, 'float'],
        longitude: [2, 'float'],
        bearing: [3, 'float'],
        odometer: [4, 'double'],
        speed: [5, 'float'],
      }),
    },
  },
};

const readDeleted = looseReader('is_deleted');
const readId = looseReader('vehicle.id');
const readLabel = looseReader('vehicle.label');
const readFeedTime = looseReader('header.timestamp');
const firstSet = (...times: unknown[]): unknown => times.find((time) => time != null && Number(time) !== 0);

const GTFS_FIELDS: FieldMap = {
  vehicle: { from: 'id' },
  time: { from: 'timestamp' },
  lat: { from: 'position.latitude' },
  lon: { from: 'position.longitude' },
  speed: { from: 'position.speed' },
  heading: { from: 'position.bearing' },
  odometer: { from: 'position.odometer' },
  route: { from: 'trip.route_id' },
};

export const gtfsRealtime: ProfileFactory = (spec) => {
  const toFix = fixMapper(GTFS_FIELDS, spec);
  const readEntity = (entity: unknown, feedTime: unknown, arrival: number): Reading => {
    if (!isPlainRecord(entity) || readDeleted(entity) === true) return NOT_A_POSITION;
    const report = entity.vehicle;
    if (!isPlainRecord(report) || !report.position) return NOT_A_POSITION;
    const id = readId(report) || readLabel(report) || entity.id;
    const fix = toFix({ ...report, id, timestamp: firstSet(report.timestamp, feedTime, arrival) }, arrival);
    if (fix.lat === undefined) return NOT_A_POSITION;
    if (isNullIsland(fix)) return NO_GPS_FIX;
    const isUndated = spec.assemble && firstSet(report.timestamp) === undefined;
    return isUndated ? ({ ...fix, sent: { undated: true } } as SentFix) : fix;
  };
  return (payload, { arrival }) => {
    if (!isPlainRecord(payload) || !(payload.header || Array.isArray(payload.entity))) {
      throw new Error(
        `A GTFS Realtime payload is a FeedMessage with a header and entities; ${describeFields(payload)}`,
      );
    }
    const entities: unknown[] = Array.isArray(payload.entity) ? payload.entity : [];
    if (entities.length === 0) return NOT_A_POSITION;
    const feedTime = readFeedTime(payload);
    return entities.map((entity) => readEntity(entity, feedTime, arrival));
  };
};

const LENGTH_DELIMITED = 2;
const HEADER_TAG = (1 << 3) | LENGTH_DELIMITED;
const ENTITY_TAG = (2 << 3) | LENGTH_DELIMITED;
/** The specification leaves the field numbers from here on to extensions. */
const FIRST_EXTENSION = 1000;
/** A real header is some twenty bytes. It is repeated for each entity, and kept in the file's position. */
const MOST_HEADER_BYTES = 4096;
const NOT_A_FEED = 'The content is not a GTFS Realtime FeedMessage; a file source reads no other protobuf';

/**
 * Splits a GTFS Realtime FeedMessage into one for each entity, behind the header whose time stands in for an entity's
 * own. Feeds that lie end to end need no more, since each brings a new header. The state is the last, in Base64.
 */
export const feedMessageFramer: Framer<string> = {
  next(bytes, at, last, header) {
    const reader = protobufLibrary().Reader.create(bytes.subarray(at));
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
};

/** Each part keeps the header, whose time stands in for an entity's own. */
export function protobufEntities(bytes: Buffer): MessageParts | undefined {
  const reader = protobufLibrary().Reader.create(bytes);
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

export function parsedEntities(feed: unknown, encode: (value: unknown) => Buffer): MessageParts | undefined {
  if (!isPlainRecord(feed) || !Array.isArray(feed.entity)) return undefined;
  const { header = {}, entity } = feed;
  if (isCostly(encode(header), entity)) return undefined;
  return partsOf('Entity', entity, (chosen) => encode({ header, entity: chosen }));
}

/** A real header is some twenty bytes. A huge one, repeated for each entity, would stall the worker. */
function isCostly(header: Buffer, entities: unknown[]): boolean {
  return header.length * entities.length > 2 ** 26;
}
