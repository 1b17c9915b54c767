/** Reads the zone that a date names, by its name, abbreviation or offset. */
import { type FromWallClock, HOUR, wallClockReader } from '../../base/wall-clock.js';
import { Unreadable } from '../values.js';

/** Hours east of UTC. Those with two meanings or more are in wide use for each. */
// biome-ignore format: a table
const ABBREVIATIONS = new Map<string, number[]>(Object.entries({
  Z: [0], UT: [0], UTC: [0], GMT: [0], WET: [0], WEST: [1], BST: [1], CET: [1], CEST: [2], MET: [1], MEST: [2],
  MEZ: [1], MESZ: [2], EET: [2], EEST: [3], MSK: [3], TRT: [3], WAT: [1], CAT: [2], SAST: [2], EAT: [3], IDT: [3],
  PKT: [5], ICT: [7], WIB: [7], WITA: [8], WIT: [9], HKT: [8], SGT: [8], MYT: [8], PHT: [8], JST: [9], KST: [9],
  AWST: [8], ACST: [9.5], ACDT: [10.5], AEST: [10], AEDT: [11], NZST: [12], NZDT: [13], HST: [-10], AKST: [-9],
  AKDT: [-8], PST: [-8], PDT: [-7], MST: [-7], MDT: [-6], CDT: [-5], EST: [-5], EDT: [-4], ADT: [-3], NST: [-3.5],
  NDT: [-2.5], BRT: [-3], ART: [-3], CST: [-6, 8], IST: [5.5, 1, 2], AST: [-4, 3],
}));
/** Manila's clocks say PST, and Havana's CDT. These count only where the source's timezone agrees. */
const RARER_MEANINGS: Record<string, number[] | undefined> = { PST: [8], CDT: [-4], BST: [6] };

/** JavaScript adds the zone's long name, Go a monotonic clock, and Temporal a calendar. */
const REMARK = / ?\(.*\)$| ?m=[+-][\d.]+$|\[u-ca=[\w-]+\]$/;
/** Where there is an offset, a name before or after it adds nothing. */
const OFFSET =
  /^(?:GMT|UTC?|[a-z]{3,5} )?([+−-])(\d\d?)(?::?([0-5]\d))?(?: ?\[.+\]| [a-z][\w/+-]*| [+-]\d{2,4})?$|^Z\[.+\]$/i;
const ZONE_NAME = /^\[?([a-z]+(?:\/[\w+-]+)+|UTC)\]?$/i;

/** Reads the zone that a date names. The source's `timezone` settles an abbreviation that is ambiguous or rare. */
export function zoneReader(timezone?: string): (wall: number, zone: string) => number | undefined {
  const fromOwnClock = timezone === undefined ? undefined : wallClockReader(timezone);
  const named = new Map<string, FromWallClock>();
  return (wall, written) => {
    const zone = written.replace(REMARK, '');
    const offset = OFFSET.exec(zone);
    if (offset) {
      const [, sign, hours = 0, minutes = 0] = offset;
      return +hours > 23 ? undefined : wall - (sign === '+' ? 1 : -1) * (+hours * HOUR + +minutes * 60_000);
    }
    const name = ZONE_NAME.exec(zone)?.[1].toLowerCase();
    if (name === undefined) return fromAbbreviation(wall, zone.toUpperCase(), fromOwnClock);
    try {
      if (!named.has(name)) named.set(name, wallClockReader(name));
    } catch {
      throw new Unreadable('names a time zone that does not exist');
    }
    return named.get(name)?.(wall);
  };
}

function fromAbbreviation(wall: number, zone: string, fromOwnClock?: FromWallClock): number | undefined {
  const own = fromOwnClock?.(wall);
  const usual = ABBREVIATIONS.get(zone);
  const wayOut = 'set timezone on the source to the place where it was written';
  if (!usual) {
    if (!/^[A-Z]{2,4}T$/.test(zone)) return undefined;
    if (own === undefined) throw new Unreadable(`is in the zone ${zone}, which is not known; ${wayOut}`);
    return own;
  }
  if (own !== undefined) {
    const times = [...usual, ...(RARER_MEANINGS[zone] ?? [])].map((hours) => wall - hours * HOUR);
    // When the clocks go back, the abbreviation knows better than the zone which hour it is.
    const agreed = times.find((time) => time === own) ?? times.find((time) => time - own === HOUR);
    if (agreed !== undefined) return agreed;
  }
  if (usual.length > 1) throw new Unreadable(`is in ${zone}, as several zones are called; ${wayOut}`);
  return wall - usual[0] * HOUR;
}
