/** The profiles of feeds that send each position as one JSON message: HFP, OwnTracks, Traccar, Teltonika and flespi. */

import type { VehicleFix } from '../../operators/geo.js';
import type { FieldMap } from '../../workflow/feeds.js';
import { describeFields, fieldReader, isPlainRecord } from '../../workflow/field-reader.js';
import { fixMapper } from '../fix-mapper.js';
import { eventTimeReader } from '../time/event-time.js';
import { timestampReader } from '../time/timestamp.js';
import { show } from '../values.js';
import {
  isNullIsland,
  NO_GPS_FIX,
  NOT_A_POSITION,
  type ProfileFactory,
  type SentFix,
  withoutGps,
  wrongTopic,
} from './profile.js';

// Journey type and temporal type, in v2 the event, then mode, operator and vehicle. A bridge may add a prefix.
const HFP_TOPIC = /(?:^|\/)hfp\/(?:v1|v2\/[^/]*)\/[^/]*\/[^/]*\/([^/]*)\/([^/]+\/[^/]+)(?:\/([^/]*))?/;
const HFP_EVENT = /^[A-Z]{2,8}$/;

/** Helsinki's High-Frequency Positioning feed, versions 1 and 2. */
export const hfp: ProfileFactory = (spec) => {
  const readTst = eventTimeReader({ from: 'tst' }, spec);
  const readTsi = eventTimeReader({ from: 'tsi' }, spec);
  return (payload, message) => {
    const report = isPlainRecord(payload) ? payload.VP : undefined;
    if (!isPlainRecord(report)) {
      if (isEvent(payload)) return NOT_A_POSITION;
      throw new Error(`An HFP payload is {"VP": {…}} or an event such as {"DOO": {…}}; ${describeFields(payload)}`);
    }
    const topic = message.topic();
    const levels = HFP_TOPIC.exec(topic);
    if (!levels) throw wrongTopic('hfp', '/hfp/v2/…/OPERATOR/VEHICLE/…', topic);
    const time = (report.tst == null && report.tsi != null ? readTsi : readTst)(report, message.arrival);
    const fix: VehicleFix = { vehicle: levels[2], time };
    if (typeof report.lat === 'number' && typeof report.long === 'number') {
      fix.lat = report.lat;
      fix.lon = report.long;
    }
    if (typeof report.spd === 'number') fix.speed = report.spd;
    if (typeof report.hdg === 'number') fix.heading = report.hdg;
    if (typeof report.acc === 'number') fix.acceleration = report.acc;
    if (typeof report.odo === 'number') fix.odometer = report.odo;
    if (levels[1]) fix.kind = levels[1];
    const route = typeof report.route === 'string' ? report.route : levels[3];
    if (route) fix.route = route;
    return fix;
  };
};

function isEvent(payload: unknown): boolean {
  return (
    isPlainRecord(payload) && Object.keys(payload).some((key) => HFP_EVENT.test(key) && isPlainRecord(payload[key]))
  );
}

const OWNTRACKS_FIELDS: FieldMap = {
  vehicle: { from: 'vehicle' },
  time: { from: 'tst' },
  lat: { from: 'lat' },
  lon: { from: 'lon' },
  accuracy: { from: 'acc' },
  speed: { from: 'vel', unit: 'km/h' },
  heading: { from: 'cog' },
  // Sent by Queclink trackers, through OwnTracks' own gateway.
  odometer: { from: 'odometer', unit: 'km' },
  ignition: { from: 'ign' },
};

export const owntracks: ProfileFactory = (spec) => {
  const toFix = fixMapper(OWNTRACKS_FIELDS, spec);
  return (payload, message, topicFields) => {
    if (!isPlainRecord(payload) || payload._type === undefined) {
      throw new Error(`An OwnTracks payload has a "_type"; ${describeFields(payload)}`);
    }
    if (payload._type === 'encrypted') throw new Error('The payload is encrypted; remove the key in the OwnTracks app');
    if (payload._type !== 'location') return NOT_A_POSITION;
    // Over HTTP, the app puts its topic in the payload.
    const topic = message.topic() || String(payload.topic ?? '');
    const vehicle = topicFields?.vehicle ?? /\/([^/]+\/[^/]+)$/.exec(topic)?.[1];
    if (vehicle === undefined) throw wrongTopic('owntracks', 'owntracks/USER/DEVICE', topic);
    // The apps leave out what they do not know, or give -1.
    const known = (value: unknown): unknown => (Number(value) < 0 ? undefined : value);
    const { vel, cog } = payload;
    return toFix({ ...payload, vehicle, vel: known(vel), cog: known(cog) }, message.arrival);
  };
};

/** What a Traccar server forwards: each position together with its device. */
const TRACCAR_FIELDS: FieldMap = {
  vehicle: { from: 'device.uniqueId' },
  time: { from: 'position.fixTime' },
  lat: { from: 'position.latitude' },
  lon: { from: 'position.longitude' },
  accuracy: { from: 'position.accuracy' },
  speed: { from: 'position.speed', unit: 'knots' },
  heading: { from: 'position.course' },
  odometer: { from: 'position.attributes.odometer' },
  ignition: { from: 'position.attributes.ignition' },
  kind: { from: 'device.category' },
};

export const traccar: ProfileFactory = (spec) => {
  const toFix = fixMapper(TRACCAR_FIELDS, spec);
  const readTime = timestampReader(spec.timezone);
  /** A device cannot have sent it after the server got it, whatever its clock says. */
  const sentAt = ({ deviceTime, serverTime }: Record<string, unknown>): number =>
    Math.min(readTime(deviceTime) ?? Infinity, readTime(serverTime) ?? Infinity);
  return (payload, message) => {
    // An event carries a copy of a position that was forwarded already.
    if (isPlainRecord(payload) && payload.event) return NOT_A_POSITION;
    if (!isPlainRecord(payload) || !isPlainRecord(payload.position)) {
      throw new Error(`A Traccar payload is {"position": {…}, "device": {…}}; ${describeFields(payload)}`);
    }
    const { position } = payload;
    // Releases before 6.10 mark a heartbeat. Later ones only repeat the last position.
    const unusable = position.outdated === true ? { skip: 'outdated' } : position.valid === false && NO_GPS_FIX;
    if (unusable && !(isPlainRecord(position.attributes) && 'ignition' in position.attributes)) return unusable;
    const fix = toFix(payload, message.arrival);
    const sent = sentAt(position);
    const at = sent < Infinity && sent > fix.time ? sent : fix.time;
    if (unusable || isNullIsland(fix)) return withoutGps({ ...fix, time: at });
    return spec.assemble && at > fix.time ? ({ ...fix, sent: { at } } as SentFix) : fix;
  };
};

const IMEI = /(?:^|\/)(\d{15})(?:\/|$)/;
const BEFORE_DATA = /([^/]+)\/data$/;
const readReport = fieldReader('state.reported');

/** Trackers that publish Codec JSON. Numeric keys are the maker's AVL ids. */
const TELTONIKA_FIELDS: FieldMap = {
  vehicle: { from: 'vehicle' },
  time: { from: 'ts' },
  lat: { from: 'lat' },
  lon: { from: 'lon' },
  speed: { from: 'sp', unit: 'km/h' },
  heading: { from: 'ang' },
  odometer: { from: '16' },
  ignition: { from: '239' },
};

export const teltonika: ProfileFactory = (spec) => {
  const toFix = fixMapper(TELTONIKA_FIELDS, spec);
  return (payload, message, topicFields) => {
    const report = readReport(payload);
    if (!isPlainRecord(report)) {
      if (isPlainRecord(payload) && ('RSP' in payload || 'CMD' in payload)) return NOT_A_POSITION;
      throw new Error(`A Teltonika payload is {"state": {"reported": {…}}}; ${describeFields(payload)}`);
    }
    const topic = message.topic();
    const vehicle = topicFields?.vehicle ?? topicFields?.imei ?? (IMEI.exec(topic) ?? BEFORE_DATA.exec(topic))?.[1];
    if (vehicle === undefined) throw wrongTopic('teltonika', '…/IMEI/data, or one with a {vehicle} level', topic);
    const position = report.latlng ? String(report.latlng).split(',') : [undefined, undefined];
    if (position.length !== 2) throw new Error(`"latlng" holds ${show(report.latlng)}, which is not "LAT,LON"`);
    const fix = toFix({ ...report, vehicle, lat: position[0], lon: position[1] }, message.arrival);
    return String(report.sat) === '0' || fix.lat === undefined || isNullIsland(fix) ? withoutGps(fix) : fix;
  };
};

const FLESPI_FIELDS: FieldMap = {
  vehicle: { from: 'ident' },
  time: { from: 'timestamp' },
  lat: { from: 'position.latitude' },
  lon: { from: 'position.longitude' },
  accuracy: { from: 'position.accuracy' },
  speed: { from: 'position.speed', unit: 'km/h' },
  heading: { from: 'position.direction' },
  odometer: { from: 'vehicle.mileage', unit: 'km' },
  ignition: { from: 'engine.ignition.status' },
};

export const flespi: ProfileFactory = (spec) => {
  const toFix = fixMapper(FLESPI_FIELDS, spec);
  return (payload, message, topicFields) => {
    if (!isPlainRecord(payload)) throw new Error(`A flespi payload is an object; ${describeFields(payload)}`);
    const ident = topicFields?.vehicle ?? payload.ident ?? /\/devices\/([^/]+)$/.exec(message.topic())?.[1];
    const fix = toFix({ ...payload, ident }, message.arrival);
    if (fix.lat === undefined && fix.ignition === undefined) return NOT_A_POSITION;
    const isBlind = payload['position.valid'] === false || payload['position.satellites'] === 0 || isNullIsland(fix);
    return isBlind ? withoutGps(fix) : fix;
  };
};
