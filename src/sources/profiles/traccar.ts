/** What a Traccar server forwards: each position together with its device. */
import { describeFields, isPlainRecord } from '../../workflow/field-reader.js';
import { fixMapper } from '../fields/fix-mapper.js';
import { timestampReader } from '../timestamp.js';
import { isNullIsland, NO_GPS_FIX, NOT_A_POSITION, type ProfileFactory, withoutGps } from './profile.js';
import type { SentFix } from './repeats.js';

export const traccar: ProfileFactory = (spec) => {
  const toFix = fixMapper(
    {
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
    },
    spec,
  );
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
