/** Feeds that send one field a topic, on change and with no timestamp. Their messages become parts for the assembler. */
import { messageOf } from '../../base/errors.js';
import type { VehicleFix } from '../../operators/vehicle-fix.js';
import { isPlainRecord } from '../../workflow/field-reader.js';
import { numberConverter } from '../fix-mapper.js';
import { isUnknown, show, toBoolean, trimmed, Unreadable } from '../values.js';
import { NOT_A_POSITION, type ProfileFactory, wrongTopic } from './profile.js';

/** A value of `undefined` says that the field is no longer known. */
export type PartValues = Omit<VehicleFix, 'vehicle' | 'time'> & { gpsLock?: boolean; parked?: boolean };

export interface Part {
  vehicle: string;
  time: number;
  part: { name: string; retained: boolean; values: PartValues };
}

type PartReader = (text: unknown) => PartValues;

function number(field: 'lat' | 'lon' | 'speed' | 'heading' | 'odometer', unit?: string): PartReader {
  const convert = numberConverter(field, { unit }, {});
  return (text) => ({ [field]: convert(text) });
}

const latitude = number('lat');
const longitude = number('lon');

function location(text: unknown): PartValues {
  if (isUnknown(text)) return { lat: undefined, lon: undefined };
  let point: unknown;
  try {
    point = JSON.parse(String(text));
  } catch {
    // Reported below.
  }
  if (!isPlainRecord(point)) throw new Unreadable('is not {"latitude": …, "longitude": …}');
  return { ...latitude(point.latitude), ...longitude(point.longitude) };
}

/** TeslaMate publishes no speed for a parked car, so the last one of the drive would stand. Its gear is then P or empty. */
function shiftState(text: unknown): PartValues {
  return { parked: !/^[DRN]$/i.test(String(text).trim()) };
}

/** A broker does not retain an empty gear, so a new subscriber learns from this that the retained speed is old. */
function carState(text: unknown): PartValues {
  const state = String(text).trim();
  if (state === 'driving') return { parked: false };
  // A car in a tunnel is offline too.
  return ['online', 'asleep', 'suspended', 'charging', 'updating'].includes(state) ? { parked: true } : {};
}

/** `pattern` captures the vehicle and then the name of the part. */
function partsProfile(
  profile: string,
  form: string,
  pattern: RegExp,
  readers: Record<string, PartReader>,
): ProfileFactory {
  return () => (text, message, topicFields) => {
    const topic = message.topic();
    const levels = pattern.exec(topic);
    if (!levels) throw wrongTopic(profile, form, topic);
    const [, vehicle, name] = levels;
    if (!Object.hasOwn(readers, name)) return NOT_A_POSITION;
    try {
      const part = { name, retained: message.retained, values: readers[name](text) };
      return { vehicle: trimmed(topicFields?.vehicle ?? vehicle), time: message.arrival, part } satisfies Part;
    } catch (error) {
      throw new Error(`The topic ${topic} holds ${show(text)}, which ${messageOf(error)}`);
    }
  };
}

export const teslamate = partsProfile('teslamate', 'teslamate/cars/ID/FIELD', /(?:^|\/)cars\/([^/]+)\/(.+)$/, {
  location,
  latitude,
  longitude,
  speed: number('speed', 'km/h'),
  heading: number('heading'),
  odometer: number('odometer', 'km'),
  shift_state: shiftState,
  state: carState,
});

export const ovms = partsProfile(
  'ovms',
  'ovms/USER/VEHICLE/metric/…',
  /([^/]+\/[^/]+)\/((?:metric|event|notify|client)(?:\/.*)?)$/,
  {
    'metric/v/p/latitude': latitude,
    'metric/v/p/longitude': longitude,
    'metric/v/p/speed': number('speed', 'km/h'),
    'metric/v/p/direction': number('heading'),
    'metric/v/p/odometer': number('odometer', 'km'),
    'metric/v/p/gpslock': (text) => ({ gpsLock: toBoolean(text) }),
    'metric/v/e/on': (text) => ({ ignition: toBoolean(text) }),
  },
);
