/** A record as a point in InfluxDB's line protocol. */

import { foldName } from '../workflow/suggest.js';
import { type Cell, ownTimeOf, type Row, rowOf, textOf, timeOf } from './cells.js';

export interface PointSettings {
  measurement: string;
  /** Left out: the usual names of what a record is about, and of its kind. */
  tags?: string[];
}

/** The fields that say what a record is about. */
const SUBJECTS = new Set(
  'vehicle vehicleId device deviceId imei vin plate key cell junction station camera'.split(' ').map(foldName),
);
/** The fields that tell apart the records of one subject at one time. */
const KINDS = new Set(['type', 'kind', 'event', 'phase', 'zone', 'route']);
const NANOS_PER_MS = 1_000_000;

const isSubject = (name: string): boolean => SUBJECTS.has(foldName(name));

/** Throws if the protocol cannot hold the record. `id` is the record's, and `eventTime` serves if it states no time. */
export function lineWriter({
  measurement,
  tags,
}: PointSettings): (record: unknown, id: string, eventTime: number) => string {
  const head = measurement.replace(/[, ]/g, '\\$&');
  const isTag = (name: string): boolean => (tags ? tags.includes(name) : isSubject(name) || KINDS.has(name));
  return (record, id, eventTime) => {
    const row = rowOf(record);
    const ownTime = ownTimeOf(record);
    const time = ownTime ?? Math.floor(eventTime);
    const statesTime = ownTime !== undefined || holdsTime(row, time);
    // InfluxDB keeps this name for the timestamp.
    if (timeOf(row.get('time')) === time) row.delete('time');

    let series = head;
    const fields: string[] = [];
    let [subjectIsTag, subjectIsField] = [false, false];
    for (const [name, cell] of row) {
      if (cell === null) continue;
      const key = escapedName(name === 'time' ? 'time_' : name);
      if (!isTag(name)) {
        fields.push(`${key}=${fieldValue(cell)}`);
        subjectIsField ||= isSubject(name);
      } else if (cell !== '') {
        series += `,${key}=${tagValue(name, textOf(cell))}`;
        subjectIsTag ||= tags !== undefined || isSubject(name);
      }
    }
    // Points with the same tags and time are one point, so those that may be different records are set apart.
    const offset = statesTime && subjectIsTag && !subjectIsField ? 0 : offsetOf(id);
    return `${series} ${fields.join(',') || 'count=1'} ${BigInt(time) * BigInt(NANOS_PER_MS) + BigInt(offset)}`;
  };
}

/** Whether the event time was read from a field, and is not merely when a batch of records arrived. */
function holdsTime(row: Row, time: number): boolean {
  return [...row.values()].some((cell) => timeOf(cell) === time || cell === time / 1000);
}

/** Nanoseconds within a millisecond. Ids that differ in one number, as neighbours do, never get the same. */
function offsetOf(id: string): number {
  return (id.split('~')[0].match(/\d+/g) ?? []).reduce((sum, step) => (sum * 7919 + Number(step)) % NANOS_PER_MS, 0);
}

/** Every number is a float, or a field that first held 20 would refuse 20.5. */
function fieldValue(cell: Exclude<Cell, null>): string {
  return typeof cell === 'string' ? `"${cell.replace(/["\\]/g, '\\$&')}"` : String(cell.valueOf());
}

/** Outside a string, the protocol has no way to write a line break, or a backslash that seems to escape what follows. */
const UNWRITABLE = /[\n\r]|\\(?=[,= "]|$)/;

function escapedName(name: string): string {
  if (!UNWRITABLE.test(name)) return name.replace(/[,= ]/g, '\\$&');
  throw new Error(`InfluxDB cannot take the name ${JSON.stringify(name)}, for its line break or backslash`);
}

function tagValue(name: string, value: string): string {
  if (!UNWRITABLE.test(value)) return value.replace(/[,= ]/g, '\\$&');
  throw new Error(
    `InfluxDB cannot take ${JSON.stringify(value)} in the tag "${name}", for its line break or backslash`,
  );
}
