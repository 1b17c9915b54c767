/** A source's `fields`: where each field of a `VehicleFix` is found, and in which unit. */

import { isRecord } from '../field-reader.js';
import type { FieldMap, FieldSpec, FixField } from '../spec.js';
import { suggestOrList } from '../suggest.js';
import { unitName, unitsOf } from '../units.js';
import { choose, mapping, type Schema, scalar, text } from './values.js';

const from = text('a name, a dotted path or a column number from 0');

function unitOf(field: FixField): Schema<string> {
  const units = Object.keys(unitsOf(field));
  return scalar('a unit', (written, refuse) => {
    if (units.length === 0) return refuse('does not apply', `${field} has no unit.`);
    const name = unitName(written);
    return units.includes(name) ? name : refuse(`cannot be "${written}"`, suggestOrList(written, units));
  });
}

function mapped(field: FixField): Schema<FieldSpec> {
  const short = from.transform((name) => ({ from: name }));
  const long = mapping({ from, unit: unitOf(field).optional() });
  return choose<FieldSpec>([short, long], (input) => (isRecord(input) ? long : short));
}

export const fields: Schema<FieldMap> = mapping(
  {
    vehicle: mapped('vehicle'),
    time: mapped('time').optional(),
    lat: mapped('lat').optional(),
    lon: mapped('lon').optional(),
    speed: mapped('speed').optional(),
    heading: mapped('heading').optional(),
    acceleration: mapped('acceleration').optional(),
    odometer: mapped('odometer').optional(),
    kind: mapped('kind').optional(),
    route: mapped('route').optional(),
    ignition: mapped('ignition').optional(),
  },
  (given, refuse) => {
    if (given.lat !== undefined && given.lon === undefined) refuse('is missing', 'A position needs both.', ['lon']);
    if (given.lon !== undefined && given.lat === undefined) refuse('is missing', 'A position needs both.', ['lat']);
  },
);

export function mapsByIndex(map: FieldMap | undefined): boolean {
  return map !== undefined && Object.values(map).every((field) => /^\d+$/.test(field.from));
}
