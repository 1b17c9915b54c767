/** Makes a `VehicleFix` of any record, from a map of where each field is and in which unit. */

import type { VehicleFix } from '../operators/geo.js';
import { FIX_FIELDS, pathsOf, typeOf, unitsOf } from '../workflow/feeds.js';
import { describeFields } from '../workflow/field-reader.js';
import type { FieldMap, FieldSpec } from '../workflow/spec.js';
import type { DecodeOutput } from './codec.js';
import type { TimeNotation } from './time/event-time.js';
import { faultOf, timeConverter, valueReader } from './time/event-time.js';
import { asSent, isUnknown, show, toBoolean, toExactText, toNumber, toText, trimmed, Unreadable } from './values.js';

/** `arrival` is the time of a fix whose map has no `time`, and `name` the vehicle of one whose map has no `vehicle`. */
type FixMapper = (record: unknown, arrival: number, name?: string, output?: DecodeOutput) => VehicleFix;
type Converter = (value: unknown, arrival: number, output?: DecodeOutput) => unknown;
type NumberConverter = (value: unknown) => number | undefined;

// Rounding keeps round figures round: 36 km/h is 10 m/s exactly.
const rounded = (number: number): number =>
  Math.abs(number) < 9000 ? Math.round(number * 1e12) / 1e12 : Number(number.toPrecision(15));

export function fixMapper(map: FieldMap, notation: TimeNotation): FixMapper {
  const { vehicle, time, ...measured } = map;
  const readVehicle = vehicle && reader('vehicle', vehicle, notation);
  const readTime = time && reader('time', time, notation);
  const others = Object.entries(measured).map(([name, field]) => ({ name, read: reader(name, field, notation) }));
  return (record, arrival, fileName, output) => {
    const fix: Record<string, unknown> = {
      vehicle: readVehicle ? readVehicle(record, arrival) : vehicleNamed(fileName),
      time: readTime ? readTime(record, arrival) : arrival,
    };
    for (const { name, read } of others) {
      const value = read(record, arrival, output);
      if (value !== undefined) fix[name] = value;
    }
    if ((fix.lat === undefined) === (fix.lon === undefined)) return fix as unknown as VehicleFix;
    const { lat: _lat, lon: _lon, ...withoutPosition } = fix;
    return withoutPosition as unknown as VehicleFix;
  };
}

function vehicleNamed(fileName = ''): string {
  const name = trimmed(fileName);
  if (name === '') throw new Error('A fix needs a vehicle; map one under fields, or set vehicle: { value: NAME }');
  return name;
}

function reader(name: string, field: FieldSpec, notation: TimeNotation): Converter {
  const paths = pathsOf(field);
  const read = paths.length > 0 ? valueReader(field) : (): unknown => field.value;
  // A constant is written in the workflow, so the feed's decimal mark does not apply.
  const convert = converter(name, field, paths.length > 0 ? notation : { ...notation, decimal: '.' });
  const isRequired = name === 'vehicle' || name === 'time';
  const place =
    paths.map((path) => (/^\d+$/.test(path) ? `column ${path}` : `"${path}"`)).join(' with ') || 'its value';
  return (record, arrival, output) => {
    const value = read(record);
    try {
      const result = convert(value, arrival);
      if (result !== undefined || !isRequired) return result;
    } catch (error) {
      if (!(error instanceof Unreadable)) throw error;
      const fault = `The ${name} field, ${place}, ${faultOf(field, value, error)}`;
      if (Object.hasOwn(FIX_FIELDS, name)) throw new Error(fault);
      // A broken probe must not cost the position.
      output?.warn?.(`${fault}. Such values are left out, and their fixes are kept.`, `sensor ${name}`);
      return undefined;
    }
    const isAbsent = value === undefined || paths.length === 2;
    const found = isAbsent ? `is empty or missing; ${describeFields(record)}` : `holds ${show(value)}`;
    throw new Error(`A fix needs a ${name}, but ${place} ${found}`);
  };
}

function converter(name: string, field: FieldSpec, notation: TimeNotation): Converter {
  const type = typeOf(name, field);
  if (type === 'time') return timeConverter(field, notation);
  if (type === 'number') return numberConverter(name, field, notation);
  if (type === 'text') return toExactText;
  return type === 'boolean' ? toBoolean : asSent;
}

/** Reads one value of a field, and gives it in the unit of `VehicleFix`. */
export function numberConverter(name: string, field: FieldSpec, { decimal }: TimeNotation): NumberConverter {
  const { unit, scale = 1, offset = 0 } = field;
  const factor = (unit === undefined ? undefined : unitsOf(name)[unit]) ?? 1;
  const isAsSent = factor === 1 && scale === 1 && offset === 0;
  const convert: NumberConverter = (value) => {
    const number = toNumber(value, decimal);
    return number === undefined || isAsSent ? number : rounded((number * scale + offset) * factor);
  };
  if (name === 'lat' || name === 'lon') return coordinateConverter(name, field, convert);
  if (name !== 'accuracy') return convert;
  return (value) => {
    const metres = convert(value);
    // Phones and trackers write 0 or -1 when they do not know.
    return metres !== undefined && metres > 0 ? metres : undefined;
  };
}

function coordinateConverter(axis: 'lat' | 'lon', field: FieldSpec, asNumber: NumberConverter): NumberConverter {
  const limit = axis === 'lat' ? 90 : 180;
  const isPacked = field.unit === 'ddmm';
  const single: NumberConverter = (value) => {
    const written = typeof value === 'string' ? readCoordinate(trimmed(value), axis, isPacked) : undefined;
    if (written !== undefined) return rounded(written);
    const number = asNumber(value);
    return isPacked && number !== undefined ? rounded(fromDegreesMinutes(number)) : number;
  };
  const withHemisphere: NumberConverter = (value) => {
    const [size, side] = value as unknown[];
    const degrees = isUnknown(side) ? undefined : single(size);
    if (degrees === undefined) return undefined;
    const sign = readCoordinate(`1 ${toText(side)?.[0]}`, axis, false);
    if (sign !== 1 && sign !== -1) throw new Unreadable('has no hemisphere: N, S, E or W');
    return sign * Math.abs(degrees);
  };
  const convert = pathsOf(field).length === 2 ? withHemisphere : single;
  return (value) => {
    const degrees = convert(value);
    if (degrees === undefined || Math.abs(degrees) <= limit) return degrees;
    const packed = field.unit === undefined && Math.abs(degrees) <= limit * 100 ? ' (ddmm for NMEA)' : '';
    throw new Unreadable(
      `is not within ±${limit} degrees; check its unit${packed}, and that lat and lon are not swapped`,
    );
  };
}

const NUMBER = String.raw`(\d+(?:[.,]\d+)?)`;
const SECONDS = String.raw`(?:${NUMBER}\s*(?:["″”]|['′’]{2})?)?`;
const MINUTES = String.raw`(?:${NUMBER}\s*(?:['′’:\s]\s*${SECONDS})?)?`;
/** Latitudes and longitudes as maps and receivers write them: 50.5N, N 50° 30.25', 50°30'15"N or NMEA's 5030.25N. */
const ANGLE = new RegExp(
  String.raw`^([NSEW]|[-+−])?\s*${NUMBER}\s*(?:(?:[°º˚:\s]|deg)\s*${MINUTES})?[\s,]*([NSEW])?$`,
  'i',
);
const LONGEST = 40;
const HEMISPHERES = { lat: 'NS', lon: 'EW' };

const toFloat = (text = '0'): number => Number(text.replace(',', '.'));

/** NMEA packs degrees and minutes into one number. */
function fromDegreesMinutes(packed: number): number {
  const minutes = Math.abs(packed) % 100;
  if (minutes >= 60) throw new Unreadable('has 60 minutes or more');
  return Math.trunc(packed / 100) + (Math.sign(packed) * minutes) / 60;
}

/** Degrees, or `undefined` for a plain number and for what is no angle. `isPacked` says that it is in NMEA's form. */
function readCoordinate(text: string, axis: 'lat' | 'lon', isPacked: boolean): number | undefined {
  const parts = text.length <= LONGEST && /[^-+−\d.,]/.test(text) ? ANGLE.exec(text) : null;
  if (!parts) return undefined;
  const [, before, degrees, minutes, seconds, after] = parts;
  if (before && after) throw new Unreadable('has both a sign and a hemisphere, or two hemispheres');
  const side = (before ?? after ?? '+').toUpperCase();
  if (/[NSEW]/.test(side) && !HEMISPHERES[axis].includes(side)) {
    throw new Unreadable(`is a ${axis === 'lat' ? 'longitude' : 'latitude'}; check that lat and lon are not swapped`);
  }
  if (toFloat(minutes) >= 60 || toFloat(seconds) >= 60) throw new Unreadable('has 60 minutes or seconds, or more');
  if ((minutes && /[.,]/.test(degrees)) || (seconds && /[.,]/.test(minutes))) return undefined;
  const size =
    !minutes && (isPacked || /^\d{4,5}(?!\d)/.test(degrees))
      ? fromDegreesMinutes(toFloat(degrees))
      : toFloat(degrees) + toFloat(minutes) / 60 + toFloat(seconds) / 3600;
  return /[-−SW]/.test(side) ? 0 - size : size;
}
