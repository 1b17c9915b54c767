/** Latitudes and longitudes as maps and receivers write them: 50.5N, N 50° 30.25', 50°30'15"N or NMEA's 5030.25N. */
import { Unreadable } from './values.js';

const NUMBER = String.raw`(\d+(?:[.,]\d+)?)`;
const SECONDS = String.raw`(?:${NUMBER}\s*(?:["″”]|['′’]{2})?)?`;
const MINUTES = String.raw`(?:${NUMBER}\s*(?:['′’:\s]\s*${SECONDS})?)?`;
const ANGLE = new RegExp(
  String.raw`^([NSEW]|[-+−])?\s*${NUMBER}\s*(?:(?:[°º˚:\s]|deg)\s*${MINUTES})?[\s,]*([NSEW])?$`,
  'i',
);
const LONGEST = 40;
const HEMISPHERES = { lat: 'NS', lon: 'EW' };

const toFloat = (text = '0'): number => Number(text.replace(',', '.'));

/** NMEA packs degrees and minutes into one number. */
export function fromDegreesMinutes(packed: number): number {
  const minutes = Math.abs(packed) % 100;
  if (minutes >= 60) throw new Unreadable('has 60 minutes or more');
  return Math.trunc(packed / 100) + (Math.sign(packed) * minutes) / 60;
}

/** Degrees, or `undefined` for a plain number and for what is no angle. `isPacked` says that it is in NMEA's form. */
export function readCoordinate(text: string, axis: 'lat' | 'lon', isPacked: boolean): number | undefined {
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
