/** Names a file's vehicle after its path, for a source whose `fields` map none. */
import { basename, dirname, join } from 'node:path';
import type { MatchingFiles } from '../../runtime/load/matching-files.js';

const YEAR = String.raw`(?:19|20)\d\d`;
const YEAR_FIRST = String.raw`${YEAR}(?:[-_./](?:0\d|1[0-2])(?:[-_./][0-3]\d)?|(?:0\d|1[0-2])[0-3]\d(?:\d{4}|\d{6})?)`;
const DATE = String.raw`(?:${YEAR_FIRST}|\d\d?[-_.]\d\d?[-_.]20\d\d)(?:[T_ -][\d:._-]+Z?)?`;
const KIND = '(?:tracks?|trips?|logs?|gps|gpslog|data|export|positions|telemetry|can|canbus|obd2?|nmea|gnss|sensors)';
/** A file or folder whose name says when or what was recorded, and not by which vehicle. */
const NO_VEHICLE = `(?:${DATE}|${KIND}(?:[-_ ]?${DATE})?)`;
const ENDS_WITH_NO_VEHICLE = new RegExp(`(?:/${NO_VEHICLE})+$`, 'i');

const MONTH = '(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?';
/** Such a name could be a vehicle's, but above a vehicle's own file or folder it stands for a stretch of time. */
const PERIOD = String.raw`(?:${YEAR}[-_ ]?)?(?:${MONTH}(?:[-_ ]?${YEAR})?|(?:w|week|q|day)[-_ ]?\d\d?)|${YEAR}(?:/\d\d?)*`;
const NEUTRAL_FOLDERS = new RegExp(
  String.raw`/(?:(?:date|dt|year|month|day|hour)=[^/]*|${DATE}/\d\d|${NO_VEHICLE}|${PERIOD})(?=/)`,
  'gi',
);

/**
 * The vehicle of a file that `glob` matched: the last part of its name that can tell vehicles apart. Other files do not
 * count, so that one which is added later renames no vehicle.
 */
export function vehicleOfFile(name: string, glob: string): string {
  return basename(vehiclePath(name, glob));
}

/** Warns of the first two files that give one vehicle although they lie in folders that may stand for two. */
export function vehicleClash({ folder, names }: MatchingFiles, glob: string): string | undefined {
  const firsts = new Map<string, { name: string; place: string }>();
  for (const name of names) {
    const place = vehiclePath(name, glob).replace(NEUTRAL_FOLDERS, '');
    const vehicle = basename(place);
    const first = firsts.get(vehicle) ?? { name, place };
    firsts.set(vehicle, first);
    if (first.place === place) continue;
    const spelt = join(folder, name.replace(/[^/]+\//g, '*/'));
    const wayOut =
      vehicleOfFile(name, spelt) === vehicleOfFile(first.name, spelt) || basename(name) !== basename(first.name)
        ? 'give each folder a source of its own, with vehicle: { value: NAME } under fields'
        : `let the folders name them with path: ${spelt}`;
    return `${first.name} and ${name} are read as one vehicle, "${vehicle}". If they are two, ${wayOut}, or map a column to vehicle`;
  }
  return undefined;
}

/** The name, behind a slash, up to the part that is the vehicle. */
function vehiclePath(name: string, glob: string): string {
  const stem = `/${name.replace(/(?<=[^/])(\.[^./]*)?(\.gz)?$/i, '')}`;
  // In "*/front.csv" every file has the same name. With ** the one file is only being looked for.
  const isShared = name.includes('/') && !glob.includes('**') && basename(glob).startsWith(`${basename(stem)}.`);
  return (isShared ? dirname(stem) : stem).replace(ENDS_WITH_NO_VEHICLE, '') || stem;
}
