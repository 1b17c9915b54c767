import { describeFields, isPlainRecord } from '../../workflow/field-reader.js';
import { fixMapper } from '../fields/fix-mapper.js';
import { NOT_A_POSITION, type ProfileFactory, wrongTopic } from './profile.js';

export const owntracks: ProfileFactory = (spec) => {
  const toFix = fixMapper(
    {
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
    },
    spec,
  );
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
