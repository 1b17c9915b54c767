/** Teltonika trackers that publish Codec JSON. Numeric keys are the maker's AVL ids. */
import { describeFields, fieldReader, isPlainRecord } from '../../workflow/field-reader.js';
import { fixMapper } from '../fields/fix-mapper.js';
import { show } from '../fields/values.js';
import { isNullIsland, NOT_A_POSITION, type ProfileFactory, withoutGps, wrongTopic } from './profile.js';

const IMEI = /(?:^|\/)(\d{15})(?:\/|$)/;
const BEFORE_DATA = /([^/]+)\/data$/;
const readReport = fieldReader('state.reported');

export const teltonika: ProfileFactory = (spec) => {
  const toFix = fixMapper(
    {
      vehicle: { from: 'vehicle' },
      time: { from: 'ts' },
      lat: { from: 'lat' },
      lon: { from: 'lon' },
      speed: { from: 'sp', unit: 'km/h' },
      heading: { from: 'ang' },
      odometer: { from: '16' },
      ignition: { from: '239' },
    },
    spec,
  );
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
