/** What a Traccar server forwards: each position together with its device. */
import { describeFields, isPlainRecord } from '../../workflow/field-reader.js';
import { fixMapper } from '../fields/fix-mapper.js';
import { isNullIsland, NO_GPS_FIX, NOT_A_POSITION, type ProfileFactory } from './profile.js';

export const traccar: ProfileFactory = (spec) => {
  const toFix = fixMapper(
    {
      vehicle: { from: 'device.uniqueId' },
      time: { from: 'position.fixTime' },
      lat: { from: 'position.latitude' },
      lon: { from: 'position.longitude' },
      speed: { from: 'position.speed', unit: 'knots' },
      heading: { from: 'position.course' },
      odometer: { from: 'position.attributes.odometer' },
      ignition: { from: 'position.attributes.ignition' },
      kind: { from: 'device.category' },
    },
    spec,
  );
  return (payload, message) => {
    // An event carries a copy of a position that was forwarded already.
    if (isPlainRecord(payload) && payload.event) return NOT_A_POSITION;
    if (!isPlainRecord(payload) || !isPlainRecord(payload.position)) {
      throw new Error(`A Traccar payload is {"position": {…}, "device": {…}}; ${describeFields(payload)}`);
    }
    if (payload.position.outdated === true) return { skip: 'outdated' };
    if (payload.position.valid === false) return NO_GPS_FIX;
    const fix = toFix(payload, message.arrival);
    return isNullIsland(fix) ? NO_GPS_FIX : fix;
  };
};
