import type { FixField } from './spec.js';

const KM_H = 1 / 3.6;
const MILE = 1609.344;
const KNOT = 1852 / 3600;
const ANGLE = { deg: 1, rad: 180 / Math.PI };
const COORDINATE = { ...ANGLE, microdeg: 1e-6, e7: 1e-7, semicircles: 180 / 2 ** 31 };

/** For each field that has units: what one of each is in the unit of `VehicleFix`. */
export const UNITS = {
  time: { s: 1000, ms: 1, us: 1e-3, ns: 1e-6 },
  lat: COORDINATE,
  lon: COORDINATE,
  speed: { 'm/s': 1, 'km/h': KM_H, mph: MILE / 3600, knots: KNOT, 'cm/s': 0.01, 'ft/s': 0.3048 },
  heading: ANGLE,
  acceleration: { 'm/s2': 1, g: 9.80665, mg: 0.00980665, 'km/h/s': KM_H, 'ft/s2': 0.3048 },
  odometer: { m: 1, km: 1000, miles: MILE, ft: 0.3048, nmi: 1852 },
};

const SPELLINGS: [RegExp, string][] = [
  [/^(kmh|kph|kmph|km\/hr)$/, 'km/h'],
  [/^(knot|kn|kts?)$/, 'knots'],
  [/^mps$/, 'm/s'],
  [/^mi\/h$/, 'mph'],
  [/^(mi|mile)$/, 'miles'],
  [/^met(re|er)s?$/, 'm'],
  [/^kilomet(re|er)s?$/, 'km'],
  [/^feet$/, 'ft'],
  [/^(degrees?|°)$/, 'deg'],
  [/^radians?$/, 'rad'],
  [/^sec(ond)?s?$/, 's'],
  [/^milli(second)?s$/, 'ms'],
  [/^(μs|micro(second)?s)$/, 'us'],
  [/^nano(second)?s$/, 'ns'],
];

export function unitsOf(field: FixField): Record<string, number> {
  return (UNITS as Partial<Record<FixField, Record<string, number>>>)[field] ?? {};
}

/** The name that `UNITS` has for a unit as people write it, such as `KPH`, `m/s²` or `epoch ms`. */
export function unitName(written: string): string {
  const name = written
    .normalize('NFKC')
    .toLowerCase()
    .replace(/^(epoch|unix)[-_]?|[\s^]/g, '');
  return SPELLINGS.find(([spelling]) => spelling.test(name))?.[1] ?? name;
}
