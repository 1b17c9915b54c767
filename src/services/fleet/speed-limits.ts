/** Which speed limit holds for a fix: that of its zones, of its vehicle, or of everywhere else. */

import { type Point, type Table, type Tables, type Zone, type ZoneIndex, zoneIndex } from 'contraflow';
import { type CleanFix, isPlaced, round, swapWarning } from './fix.js';
import type { Report } from './follow-vehicle.js';
import { warnOfRows, zoneTableIn } from './tables.js';

export interface Limit {
  limitKmh: number;
  zone?: string;
}

type Fields = Record<string, unknown>;
type Warner = Pick<Report<never>, 'warn'>;

const KMH_PER_MPH = 1.609344;
const LIMIT_NAME = /^(limit|max[_ ]?speed|speed[_ ]?limit)[_ ]?(kmh|mph)?$|^max[_ ]?kmh$/i;
const LIMIT_TEXT = /^\s*(\d+(?:[.,]\d+)?)\s*(mph|km\/?h|kph)?\s*$/i;
const ADVICE = 'give it a property such as "limitKmh": 50 or "maxspeed": "30 mph"';
/** These come first, so that a zone which has others too means what it always has. */
const FIRST_NAMES = /^(limit_?kmh|max_?speed|speed_?limit|limit)$/i;

/** In km/h, or else what is wrong with it. Undefined if there is none. */
function limitIn(fields: Fields): number | string | undefined {
  const filled = Object.entries(fields).filter(([, value]) => value !== null);
  const [name, written] =
    filled.find(([other]) => FIRST_NAMES.test(other)) ?? filled.find(([other]) => LIMIT_NAME.test(other)) ?? [];
  if (name === undefined) return undefined;
  const [, amount = '', unit = name] = LIMIT_TEXT.exec(String(written)) ?? [];
  const limitKmh = round(Number(amount.replace(',', '.')) * (/mph$/i.test(unit) ? KMH_PER_MPH : 1));
  return limitKmh > 0 ? limitKmh : `has the limit ${JSON.stringify(written)}`;
}

export interface SpeedZones extends Pick<ZoneIndex, 'swappedAt' | 'faults'> {
  limitsAt(point: Point): Limit[];
}

function speedZones({ zones, at, swappedAt, faults: unread }: ZoneIndex): SpeedZones {
  const limits = new Map<Zone, Limit>();
  const faults = [...unread];
  for (const zone of zones) {
    const limitKmh = limitIn(zone.properties) ?? 'has no limit';
    if (typeof limitKmh === 'number') limits.set(zone, { limitKmh, zone: zone.id });
    else faults.push(`zone "${zone.id}" ${limitKmh}; ${ADVICE}`);
  }
  return { limitsAt: (point) => at(point).flatMap((zone) => limits.get(zone) ?? []), swappedAt, faults };
}

export function readSpeedZones(geojson: unknown): SpeedZones {
  const zones = speedZones(zoneIndex(geojson));
  if (zones.faults.length > 0) throw new TypeError(zones.faults[0]);
  return zones;
}

/** An empty cell is a vehicle with no limit of its own. A table with no such column at all is a mistake. */
function vehicleLimits({ rows }: Table): { limits: Map<string, Limit>; faults: string[] } {
  const [limits, faults] = [new Map<string, Limit>(), [] as string[]];
  const fields = [...rows].map(([vehicle, row]): [string, Fields] => [vehicle, Object(row)]);
  const hasColumn = fields.some(([, row]) => Object.keys(row).some((name) => LIMIT_NAME.test(name)));
  for (const [vehicle, row] of fields) {
    const limitKmh = hasColumn ? limitIn(row) : 'has no limit';
    if (typeof limitKmh === 'number') limits.set(vehicle, { limitKmh });
    else if (limitKmh !== undefined) faults.push(`vehicle "${vehicle}" ${limitKmh}; ${ADVICE}`);
  }
  return { limits, faults };
}

/** Works `read` out once for each version of the rows, and warns each time of what it left out. */
function perVersion<T extends { faults: readonly string[] }>(table: Table, read: () => T): (report: Warner) => T {
  const made = new WeakMap<object, T>();
  return (report) => {
    const result = made.get(table.rows) ?? read();
    made.set(table.rows, result);
    warnOfRows(table, result.faults, report);
    return result;
  };
}

interface LimitParams {
  limitKmh: number;
  zones?: SpeedZones;
  zoneTable?: string;
  vehicleTable?: string;
}

/** The lowest of its zones' limits and its vehicle's holds. With neither, `limitKmh` does. */
export function speedLimits(params: LimitParams, tables: Tables): (fix: CleanFix, report: Warner) => Limit {
  const elsewhere: Limit = { limitKmh: params.limitKmh };
  const zoneTable = zoneTableIn(tables, params.zoneTable, params.vehicleTable);
  const vehicleTable = params.vehicleTable === undefined ? undefined : tables[params.vehicleTable];
  const zonesNow = zoneTable && perVersion(zoneTable, () => speedZones(zoneIndex(zoneTable)));
  const vehiclesNow = vehicleTable && perVersion(vehicleTable, () => vehicleLimits(vehicleTable));
  return (fix, report) => {
    const limits: Limit[] = [];
    for (const zones of [params.zones, zonesNow?.(report)]) {
      if (!zones || !isPlaced(fix)) continue;
      const [swapped] = zones.swappedAt(fix);
      if (swapped) report.warn(swapWarning(swapped.id));
      limits.push(...zones.limitsAt(fix));
    }
    const own = vehiclesNow?.(report).limits.get(String(fix.vehicle));
    if (own) limits.push(own);
    return limits.sort((a, b) => a.limitKmh - b.limitKmh)[0] ?? elsewhere;
  };
}
