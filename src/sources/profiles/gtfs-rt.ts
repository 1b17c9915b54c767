/** GTFS Realtime vehicle positions, as protobuf or in its JSON form. */
import { looseReader } from '../../formats/loose-reader.js';
import { describeFields, isPlainRecord } from '../../workflow/field-reader.js';
import type { ProtoSchema } from '../../workflow/spec.js';
import { fixMapper } from '../fields/fix-mapper.js';
import { isNullIsland, NO_GPS_FIX, NOT_A_POSITION, type ProfileFactory, type Reading } from './profile.js';
import type { SentFix } from './repeats.js';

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

const [readDeleted, readId, readLabel, readFeedTime] = [
  'is_deleted',
  'vehicle.id',
  'vehicle.label',
  'header.timestamp',
].map(looseReader);
const firstSet = (...times: unknown[]): unknown => times.find((time) => time != null && Number(time) !== 0);

export const gtfsRealtime: ProfileFactory = (spec) => {
  const toFix = fixMapper(
    {
      vehicle: { from: 'id' },
      time: { from: 'timestamp' },
      lat: { from: 'position.latitude' },
      lon: { from: 'position.longitude' },
      speed: { from: 'position.speed' },
      heading: { from: 'position.bearing' },
      odometer: { from: 'position.odometer' },
      route: { from: 'trip.route_id' },
    },
    spec,
  );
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
