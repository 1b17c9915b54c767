/** A source's `fields` and `time`: where each value of a `VehicleFix` is found, and in which unit. */

import { CLOCK_UNITS, FIX_FIELDS, pathsOf, profileFacts, unitName, unitNames } from '../feeds.js';
import { isRecord } from '../field-reader.js';
import type { FieldMap, FieldSpec, FixField, ValueType } from '../spec.js';
import { didYouMean, suggestOrList } from '../suggest.js';
import { choose, flag, integer, list, mapping, type Refuse, type Schema, scalar, text } from './values.js';

type Given = Record<string, unknown>;

const NUMBER = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:\d\d)?)?$/;
const TYPES = new Map<string, ValueType>([
  ['number', 'number'],
  ['float', 'number'],
  ['text', 'text'],
  ['string', 'text'],
  ['boolean', 'boolean'],
  ['bool', 'boolean'],
]);
/** What feeds call the fields of a fix. */
const OTHER_NAMES: Partial<Record<FixField, string[]>> = {
  vehicle: ['vehicleid'],
  time: ['timestamp', 'datetime', 'ts'],
  lat: ['latitude'],
  lon: ['longitude', 'long', 'lng'],
  speed: ['velocity'],
  heading: ['bearing', 'course'],
  odometer: ['odo', 'mileage'],
  ignition: ['ign'],
};
/** Near to a field of a fix, and yet meant. */
const SENSOR_NAME = /^(accelerator|alt|altitude.*|attitude|bat|heating|loading|router|timer|tire|wind)$/i;

const fixFields = Object.keys(FIX_FIELDS) as FixField[];
const path = text('a name, a dotted path or a column number from 0');
const signed = scalar('a number', (written) =>
  NUMBER.test(written) && Number.isFinite(Number(written)) ? Number(written) : undefined,
);
const type = scalar('number, text or boolean', (written) => TYPES.get(written.toLowerCase()));
const epoch = scalar('gps, or a time such as 2000-01-01 or 2026-03-04T08:00:00Z', (written) => {
  if (written.toLowerCase() === 'gps') return 'gps';
  const [, date, clock = '00:00', zone = 'Z'] = ISO_TIME.exec(written) ?? [];
  const isDay = new Date(`${date}T00:00Z`).toJSON()?.startsWith(date);
  return (isDay && new Date(`${date}T${clock}${zone}`).toJSON()) || undefined;
});

/** One path, or a list of the two that make the value. */
function oneOrTwo(parts: string): Schema<string | string[]> {
  const two = list(path);
  return choose<string | string[]>([path, two], (input, refuse) => {
    if (!Array.isArray(input)) return path;
    if (input.length !== 0 && input.length !== 2) refuse('needs two entries', `Write [${parts}], or one name.`);
    return two;
  });
}

function unitOf(name: string): Schema<string> {
  const units = unitNames(name);
  return scalar('a unit', (written, refuse) => {
    const instead = Object.hasOwn(FIX_FIELDS, name)
      ? `${name} has no unit.`
      : 'Convert a sensor with scale and offset.';
    if (units.length === 0) return refuse('does not apply', instead);
    const unit = unitName(written);
    return units.includes(unit) ? unit : refuse(`cannot be "${written}"`, suggestOrList(written, units));
  });
}

function fieldRules(name: string, given: Given, refuse: Refuse): void {
  if (given.from === undefined && given.value === undefined) {
    refuse('is missing', 'Give it the name of a field, or give a constant as value.', ['from']);
  }
  if (given.from !== undefined && given.value !== undefined) {
    refuse('cannot go with from', 'Remove one of the two.', ['value']);
  }
  const scaled = ['scale', 'offset'].find((key) => given[key] !== undefined);
  const held = FIX_FIELDS[name as FixField] ?? type.safeParse(given.type).data ?? (scaled && 'number');
  if (scaled && held !== 'number' && name === '') refuse('applies only to a number', 'Remove it.', [scaled]);
  if (typeof given.value === 'string' && name !== 'lat' && name !== 'lon') {
    const problem = { number: signed, boolean: flag }[held as string]?.safeParse(given.value).error;
    if (problem) refuse(`cannot be "${given.value}"`, `It takes a ${held}.`, ['value']);
  }
  if (name === 'time') timeRules(given, refuse);
}

function timeRules({ from, unit: written, epoch: since }: Given, refuse: Refuse): void {
  const unit = typeof written === 'string' ? unitName(written) : undefined;
  const isPair = Array.isArray(from);
  if (isPair && unit && unit !== 'serial' && !CLOCK_UNITS.includes(unit)) {
    refuse("is the clock's when there are two fields", `Choose from: ${CLOCK_UNITS.join(', ')}.`, ['unit']);
  }
  if (!isPair && unit?.startsWith('hhmm')) refuse('needs a date too', 'Write from: [date, clock].', ['unit']);
  if (since !== undefined && (isPair || !unit || unit === 'serial')) {
    refuse('applies only to a count', 'Give one field, and a unit such as s or ms.', ['epoch']);
  }
}

/** `name` is empty for a sensor. */
function mapped(name: FixField | ''): Schema<FieldSpec> {
  const isCoordinate = name === 'lat' || name === 'lon';
  const from = name === 'time' ? oneOrTwo('date, clock') : isCoordinate ? oneOrTwo('degrees, hemisphere') : path;
  const long = mapping(
    {
      from: from.optional(),
      value: text('a constant').optional(),
      unit: unitOf(name).optional(),
      ...(name === '' && { type: type.optional() }),
      ...((name === '' || FIX_FIELDS[name] === 'number') && { scale: signed.optional(), offset: signed.optional() }),
      ...(name === 'time' && { epoch: epoch.optional(), year: integer(1970, 2199).optional() }),
    },
    (given, refuse) => fieldRules(name, given, refuse),
  ) as Schema<FieldSpec>;
  const short = from.transform((paths) => ({ from: paths }));
  return choose<FieldSpec>([short, long], (input) => (isRecord(input) ? long : short));
}

/** A workflow's scalars are all text, so a constant shows its type as a CSV cell does. */
const sensor = mapped('').transform((field): FieldSpec => {
  if (field?.value === undefined || field.type !== undefined) return field;
  if (/^(true|false)$/i.test(field.value)) return { ...field, type: 'boolean' };
  return /^-?(0|[1-9]\d{0,14})(\.\d+)?$/.test(field.value) ? { ...field, type: 'number' } : field;
});

/** A slip for a field of a fix would be mapped as a sensor, and the services would go without that field. */
function sensorRules(name: string, given: Given, refuse: Refuse): void {
  if (name in Object.prototype || name === 'toJSON' || name.trim() === '') {
    refuse('cannot be the name of a field', 'Choose another name.', [name]);
    return;
  }
  const entry = given[name];
  if ((isRecord(entry) && entry.type !== undefined) || SENSOR_NAME.test(name)) return;
  const meant =
    fixFields.find((known) => OTHER_NAMES[known]?.includes(name.toLowerCase())) ??
    fixFields.find((known) => didYouMean(name, spellingsOf(known)));
  if (!meant || given[meant] !== undefined) return;
  const hint = `Did you mean "${meant}"? If it is a sensor of its own, give it a type, as in { from: NAME, type: number }.`;
  refuse('is not a field of a fix', hint, [name]);
}

/** Too many words are one slip away from the shorter of the other names. */
function spellingsOf(known: FixField): string[] {
  return [known, ...(OTHER_NAMES[known] ?? []).filter((other) => other.length >= 8)];
}

export const fields = mapping(
  Object.fromEntries(fixFields.map((name) => [name, mapped(name).optional()])),
  (given, refuse) => {
    if (given.lat !== undefined && given.lon === undefined) refuse('is missing', 'A position needs both.', ['lon']);
    if (given.lon !== undefined && given.lat === undefined) refuse('is missing', 'A position needs both.', ['lat']);
    for (const name of Object.keys(given)) if (!Object.hasOwn(FIX_FIELDS, name)) sensorRules(name, given, refuse);
  },
  sensor,
) as Schema<FieldMap>;

const timeField = mapped('time');
const timeName = text('the name of a field');

/** The source's own `time`. One name stays text, as stored plans have it. */
export const time: Schema<string | FieldSpec> = choose<string | FieldSpec>([timeField], (input) =>
  typeof input === 'string' ? timeName : timeField,
);

/** For a source that has no file's name to take the vehicle from. */
export function vehicleRule({ fields: map, profile }: Given, refuse: Refuse): void {
  if (profile || !isRecord(map) || (map.vehicle ?? '') !== '') return;
  refuse('is missing', 'Name the field that holds it, or give a constant: { value: van7 }.', ['fields', 'vehicle']);
}

/** Beside a profile, `fields` adds to each fix from the payload that gave it. */
export function profileRules({ fields: map, profile }: Given, refuse: Refuse): void {
  if (!isRecord(map)) return;
  const facts = profileFacts(profile);
  const isOnePayload = !facts?.inParts && facts?.format !== 'protobuf';
  for (const [name, field] of Object.entries(map)) {
    if (name === 'time') refuse('cannot go with a profile', 'Remove it: the profile sets the time.', ['fields', name]);
    else if (!isOnePayload && !(isRecord(field) && field.value !== undefined)) {
      const hint = 'Its fixes do not each have a payload to read, so only a constant can be added: { value: van }.';
      refuse(`cannot go with the ${profile} profile`, hint, ['fields', name]);
    }
  }
}

export function mapsByIndex(map: FieldMap | undefined): boolean {
  const paths = Object.values(map ?? {}).flatMap(pathsOf);
  return paths.length > 0 && paths.every((name) => /^\d+$/.test(name));
}
