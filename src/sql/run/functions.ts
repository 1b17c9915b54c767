/** The operators and functions that give NULL if any argument is NULL, other than those of time. */

import { bearing, distance, h3Cell, h3Centre, h3Parent, type Point } from '../../operators/geo.js';
import {
  asBoolean,
  asList,
  asNumber,
  asText,
  booleanIn,
  castToText,
  compare,
  finite,
  isEqual,
  notA,
  numberIn,
} from './values.js';

/** The least and the most arguments, and what it does with them. */
export type Scalar = [least: number, most: number, run: (...values: unknown[]) => unknown];

const LONGEST_MADE_TEXT = 1 << 20;

const ofNumber = (run: (x: number) => number): Scalar => [1, 1, (x) => finite(run(asNumber(x)))];
const ofNumbers = (run: (a: number, b: number) => number): Scalar => [
  2,
  2,
  (a, b) => finite(run(asNumber(a), asNumber(b))),
];
const ofText = (run: (text: string) => unknown): Scalar => [1, 1, (text) => run(asText(text))];
const ofTexts = (run: (a: string, b: string) => unknown): Scalar => [2, 2, (a, b) => run(asText(a), asText(b))];

function divisor(value: number): number {
  if (value === 0) throw new RangeError('division by zero; to get NULL instead, divide by NULLIF(…, 0)');
  return value;
}

/** It moves the point in the decimal digits, so that 1.005 rounds as it reads. */
function toPlaces(cut: (size: number) => number): Scalar {
  const shifted = (value: number, places: number): number => {
    const [digits, exponent] = value.toExponential().split('e');
    return Number(`${digits}e${Number(exponent) + places}`);
  };
  const run = (given: unknown, places: unknown = 0): number => {
    const [value, shift] = [asNumber(given), Math.trunc(asNumber(places))];
    const size = shift === 0 ? cut(Math.abs(value)) : shifted(cut(shifted(Math.abs(value), shift)), -shift);
    return finite(value < 0 && size > 0 ? -size : size);
  };
  return [1, 2, run];
}

function castToNumber(value: unknown): number {
  if (typeof value === 'string') return numberIn(value) ?? notA('a number', value);
  return typeof value === 'boolean' ? Number(value) : asNumber(value);
}

function castToBoolean(value: unknown): boolean {
  if (typeof value === 'number') return value !== 0;
  return asBoolean(typeof value === 'string' ? (booleanIn(value) ?? value) : value);
}

const charactersOf = (text: unknown): string[] => Array.from(asText(text));

function substring(text: unknown, from: unknown, count: unknown = Number.MAX_SAFE_INTEGER): string {
  const [start, length] = [asNumber(from) - 1, asNumber(count)];
  if (length < 0) throw new RangeError('a length cannot be negative');
  return charactersOf(text)
    .slice(Math.max(0, start), Math.max(0, start + length))
    .join('');
}

function trimming(left: boolean, right: boolean): Scalar {
  const run = (text: unknown, unwanted: unknown = ' '): string => {
    const [characters, set] = [charactersOf(text), charactersOf(unwanted)];
    const isKept = (character: string): boolean => !set.includes(character);
    const [first, last] = [characters.findIndex(isKept), characters.findLastIndex(isKept)];
    return first < 0 ? '' : characters.slice(left ? first : 0, right ? last + 1 : undefined).join('');
  };
  return [1, 2, run];
}

function padding(left: boolean): Scalar {
  const run = (text: unknown, wanted: unknown, fill: unknown = ' '): string => {
    const length = Math.max(0, asNumber(wanted));
    if (length > LONGEST_MADE_TEXT) throw new RangeError('the result is too long');
    const [kept, filler] = [charactersOf(text).slice(0, length), charactersOf(fill)];
    const pad = Array.from({ length: length - kept.length }, (_, at) => filler[at % filler.length]);
    return (left ? [pad, kept] : [kept, pad]).flat().join('');
  };
  return [2, 3, run];
}

function position(text: string, part: string): number {
  const at = text.indexOf(part);
  return at < 0 ? 0 : charactersOf(text.slice(0, at)).length + 1;
}

function splitPart(text: unknown, separator: unknown, place: unknown): string {
  const parts = asText(separator) === '' ? [asText(text)] : asText(text).split(asText(separator));
  return parts.at(asNumber(place) - Number(asNumber(place) > 0)) ?? '';
}

function member(holder: unknown, name: unknown, firstIndex: number): unknown {
  if (typeof name === 'number')
    return Array.isArray(holder) ? holder[name < 0 && !firstIndex ? holder.length + name : name - firstIndex] : null;
  const isObject = typeof holder === 'object' && !Array.isArray(holder);
  return isObject && Object.hasOwn(holder as object, asText(name)) ? Reflect.get(holder as object, asText(name)) : null;
}

function memberText(holder: unknown, name: unknown): string | null {
  const found = member(holder, name, 0) ?? null;
  return found === null ? null : castToText(found);
}

export function pointOf(lat: unknown, lon: unknown): Point {
  const point = { lat: asNumber(lat), lon: asNumber(lon) };
  return Math.abs(point.lat) <= 90 ? point : notA('a latitude', lat);
}

const round = toPlaces(Math.round);
const length: Scalar = [1, 1, (value) => (Array.isArray(value) ? value : charactersOf(value)).length];
const power = ofNumbers((base, exponent) => base ** exponent);
const remainder = ofNumbers((a, b) => a % divisor(b));

export const FUNCTIONS: Record<string, Scalar> = {
  '=': [2, 2, isEqual],
  '<>': [2, 2, (a, b) => !isEqual(a, b)],
  '<': [2, 2, (a, b) => compare(a, b) < 0],
  '<=': [2, 2, (a, b) => compare(a, b) <= 0],
  '>': [2, 2, (a, b) => compare(a, b) > 0],
  '>=': [2, 2, (a, b) => compare(a, b) >= 0],
  NOT: [1, 1, (value) => !asBoolean(value)],

  '+': [2, 2, (a, b) => finite(asNumber(a) + asNumber(b))],
  '-': [1, 2, (a, b) => (b === undefined ? 0 - asNumber(a) : finite(asNumber(a) - asNumber(b)))],
  '*': [2, 2, (a, b) => finite(asNumber(a) * asNumber(b))],
  '/': [2, 2, (a, b) => finite(asNumber(a) / divisor(asNumber(b)))],
  '%': remainder,
  '^': power,
  '&': ofNumbers((a, b) => Number(BigInt(a) & BigInt(b))),
  '|': ofNumbers((a, b) => Number(BigInt(a) | BigInt(b))),
  '>>': ofNumbers((a, b) => Math.floor(a / 2 ** b)),
  '<<': ofNumbers((a, b) => a * 2 ** b),
  mod: remainder,
  div: ofNumbers((a, b) => Math.trunc(a / divisor(b))),
  power,
  pow: power,
  round,
  trunc: toPlaces(Math.trunc),
  abs: ofNumber(Math.abs),
  sign: ofNumber(Math.sign),
  floor: ofNumber(Math.floor),
  ceil: ofNumber(Math.ceil),
  ceiling: ofNumber(Math.ceil),
  sqrt: ofNumber(Math.sqrt),
  exp: ofNumber(Math.exp),
  ln: ofNumber(Math.log),
  log10: ofNumber(Math.log10),
  log: [
    1,
    2,
    (a, b) => finite(b === undefined ? Math.log10(asNumber(a)) : Math.log2(asNumber(b)) / Math.log2(asNumber(a))),
  ],
  pi: [0, 0, () => Math.PI],
  radians: ofNumber((degrees) => (degrees * Math.PI) / 180),
  degrees: ofNumber((radians) => (radians * 180) / Math.PI),
  sin: ofNumber(Math.sin),
  cos: ofNumber(Math.cos),
  tan: ofNumber(Math.tan),
  asin: ofNumber(Math.asin),
  acos: ofNumber(Math.acos),
  atan: ofNumber(Math.atan),
  atan2: ofNumbers(Math.atan2),

  '||': [2, 2, (a, b) => (Array.isArray(a) ? a.concat(b) : castToText(a) + castToText(b))],
  length,
  char_length: length,
  lower: ofText((text) => text.toLowerCase()),
  upper: ofText((text) => text.toUpperCase()),
  substring: [2, 3, substring],
  substr: [2, 3, substring],
  left: [2, 2, (text, count) => charactersOf(text).slice(0, asNumber(count)).join('')],
  right: [2, 2, (text, count) => (count === 0 ? '' : charactersOf(text).slice(-asNumber(count)).join(''))],
  btrim: trimming(true, true),
  ltrim: trimming(true, false),
  rtrim: trimming(false, true),
  lpad: padding(true),
  rpad: padding(false),
  position: ofTexts(position),
  strpos: ofTexts(position),
  starts_with: ofTexts((text, start) => text.startsWith(start)),
  replace: [3, 3, (text, from, to) => (from === '' ? text : asText(text).split(asText(from)).join(asText(to)))],
  split_part: [3, 3, splitPart],
  string_to_array: ofTexts((text, separator) => (text === '' ? [] : separator === '' ? [text] : text.split(separator))),

  '[]': [2, 2, (holder, name) => member(holder, name, 1)],
  '->': [2, 2, (holder, name) => member(holder, name, 0)],
  '->>': [2, 2, memberText],
  cardinality: [1, 1, (list) => asList(list).length],
  array_length: [1, 2, (list, level = 1) => (level === 1 ? asList(list).length : notA('1, the only dimension', level))],
  array_to_string: [
    2,
    2,
    (list, glue) =>
      asList(list)
        .filter((item) => item !== null)
        .map(castToText)
        .join(asText(glue)),
  ],

  $number: [1, 1, asNumber],
  '::NUMERIC': [1, 1, castToNumber],
  '::INTEGER': [1, 1, (value) => round[2](castToNumber(value))],
  '::TEXT': [1, 1, castToText],
  '::BOOLEAN': [1, 1, castToBoolean],
  '::JSON': [1, 1, (value) => (typeof value === 'string' ? JSON.parse(value) : value)],

  distance: [4, 4, (lat1, lon1, lat2, lon2) => distance(pointOf(lat1, lon1), pointOf(lat2, lon2))],
  bearing: [4, 4, (lat1, lon1, lat2, lon2) => bearing(pointOf(lat1, lon1), pointOf(lat2, lon2))],
  h3_cell: [3, 3, (lat, lon, resolution) => h3Cell(pointOf(lat, lon), asNumber(resolution))],
  h3_parent: [2, 2, (cell, resolution) => h3Parent(asText(cell), asNumber(resolution))],
  h3_centre: ofText(h3Centre),
};
