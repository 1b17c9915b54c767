import { describeFields, isPlainRecord } from '../../workflow/field-reader.js';
import { fixMapper } from '../fields/fix-mapper.js';
import { isNullIsland, NOT_A_POSITION, type ProfileFactory, withoutGps } from './profile.js';

export const flespi: ProfileFactory = (spec) => {
  const toFix = fixMapper(
    {
      vehicle: { from: 'ident' },
      time: { from: 'timestamp' },
      lat: { from: 'position.latitude' },
      lon: { from: 'position.longitude' },
      accuracy: { from: 'position.accuracy' },
      speed: { from: 'position.speed', unit: 'km/h' },
      heading: { from: 'position.direction' },
      odometer: { from: 'vehicle.mileage', unit: 'km' },
      ignition: { from: 'engine.ignition.status' },
    },
    spec,
  );
  return (payload, message, topicFields) => {
    if (!isPlainRecord(payload)) throw new Error(`A flespi payload is an object; ${describeFields(payload)}`);
    const ident = topicFields?.vehicle ?? payload.ident ?? /\/devices\/([^/]+)$/.exec(message.topic())?.[1];
    const fix = toFix({ ...payload, ident }, message.arrival);
    if (fix.lat === undefined && fix.ignition === undefined) return NOT_A_POSITION;
    const isBlind = payload['position.valid'] === false || payload['position.satellites'] === 0 || isNullIsland(fix);
    return isBlind ? withoutGps(fix) : fix;
  };
};
