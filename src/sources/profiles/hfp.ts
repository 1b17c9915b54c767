/** Helsinki's High-Frequency Positioning feed, versions 1 and 2. */
import type { VehicleFix } from '../../operators/vehicle-fix.js';
import { describeFields, isPlainRecord } from '../../workflow/field-reader.js';
import { eventTimeReader } from '../event-time.js';
import { NOT_A_POSITION, type ProfileFactory, wrongTopic } from './profile.js';

// Journey type and temporal type, in v2 the event, then mode, operator and vehicle. A bridge may add a prefix.
const TOPIC = /(?:^|\/)hfp\/(?:v1|v2\/[^/]*)\/[^/]*\/[^/]*\/([^/]*)\/([^/]+\/[^/]+)(?:\/([^/]*))?/;
const EVENT = /^[A-Z]{2,8}$/;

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
    const levels = TOPIC.exec(topic);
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
  return isPlainRecord(payload) && Object.keys(payload).some((key) => EVENT.test(key) && isPlainRecord(payload[key]));
}
