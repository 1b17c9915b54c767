/** Makes a `VehicleFix` of any record, from a map of where each field is and in which unit. */

import { looseReader } from '../../formats/loose-reader.js';
import type { VehicleFix } from '../../operators/vehicle-fix.js';
import { describeFields } from '../../workflow/field-reader.js';
import type { FieldMap, FieldSpec, FixField, SourceSpec } from '../../workflow/spec.js';
import { unitsOf } from '../../workflow/units.js';
import { timeConverter } from '../event-time.js';
import { isUnknown, show, toBoolean, toNumber, toText, Unreadable } from './values.js';

/** `arrival` is the time of a fix whose map has no `time`. */
export type FixMapper = (record: unknown, arrival: number) => VehicleFix;
type Notation = Pick<SourceSpec, 'timezone' | 'dateOrder' | 'decimal'>;
type Converter = (value: unknown) => string | number | boolean | undefined;

const LIMITS: Partial<Record<FixField, number>> = { lat: 90, lon: 180 };

export function fixMapper(map: FieldMap, notation: Notation): FixMapper {
  const { vehicle, time, ...measured } = map;
  const readVehicle = reader('vehicle', vehicle, notation);
  const readTime = time && reader('time', time, notation);
  const others = Object.entries(measured).map(([name, field]) => ({
    name,
    read: reader(name as FixField, field, notation),
  }));
  return (record, arrival) => {
    const fix: Record<string, unknown> = { vehicle: readVehicle(record), time: readTime ? readTime(record) : arrival };
    for (const { name, read } of others) {
      const value = read(record);
      if (value !== undefined) fix[name] = value;
    }
    if ((fix.lat === undefined) === (fix.lon === undefined)) return fix as unknown as VehicleFix;
    const { lat: _lat, lon: _lon, ...withoutPosition } = fix;
    return withoutPosition as unknown as VehicleFix;
  };
}

function reader(name: FixField, { from, unit }: FieldSpec, notation: Notation): Converter {
  const read = looseReader(from);
  const convert = converter(name, unit, notation);
  const isRequired = name === 'vehicle' || name === 'time';
  const place = /^\d+$/.test(from) ? `column ${from}` : `"${from}"`;
  return (record) => {
    const value = read(record);
    try {
      const result = convert(value);
      if (result !== undefined || !isRequired) return result;
    } catch (error) {
      if (!(error instanceof Unreadable)) throw error;
      throw new Error(`The ${name} field, ${place}, holds ${show(value)}, which ${error.message}`);
    }
    const found = value === undefined ? `is empty or missing; ${describeFields(record)}` : `holds ${show(value)}`;
    throw new Error(`A fix needs a ${name}, but ${place} ${found}`);
  };
}

/** Reads one value of a field, and gives it in the unit of `VehicleFix`. */
export function converter(name: FixField, unit: string | undefined, notation: Notation): Converter {
  if (name === 'vehicle' || name === 'kind' || name === 'route') return toText;
  if (name === 'ignition') return toBoolean;
  if (name === 'time' && unit === undefined) {
    const toTime = timeConverter(notation);
    return (value) => (isUnknown(value) ? undefined : toTime(value));
  }
  const factor = unit === undefined ? 1 : unitsOf(name)[unit];
  const limit = LIMITS[name] ?? Infinity;
  return (value) => {
    const number = toNumber(value, notation.decimal);
    if (number === undefined) return undefined;
    if (name === 'time') return Math.round(number * factor);
    // Rounding keeps round figures round: 36 km/h is 10 m/s exactly.
    const result = factor === 1 ? number : Math.round(number * factor * 1e12) / 1e12;
    if (Math.abs(result) <= limit) return result;
    throw new Unreadable(`is not within ±${limit} degrees; check its unit, and that lat and lon are not swapped`);
  };
}
