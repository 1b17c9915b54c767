import { looseReader } from '../formats/loose-reader.js';
import { describeFields } from '../workflow/field-reader.js';
import type { SourceSpec } from '../workflow/spec.js';
import { show, Unreadable } from './fields/values.js';
import { TIMESTAMP_FORMS, timestampReader } from './timestamp.js';

type TimeNotation = Pick<SourceSpec, 'timezone' | 'dateOrder'>;

/** Gives a timestamp as epoch milliseconds, or throws `Unreadable` with the way out. */
export function timeConverter({ timezone, dateOrder }: TimeNotation): (value: unknown) => number {
  const read = timestampReader(timezone, dateOrder);
  const orders = (['dmy', 'mdy'] as const).map((order) => timestampReader(undefined, order));
  return (value) => {
    const time = read(value);
    if (time !== undefined) return time;
    if (orders.every((readAs) => readAs(value) === undefined)) {
      throw new Unreadable(`is no timestamp; use ${TIMESTAMP_FORMS}`);
    }
    if (dateOrder) throw new Unreadable(`is no date in the source's dateOrder, ${dateOrder}`);
    throw new Unreadable('may have the day or the month first; set dateOrder: dmy or dateOrder: mdy on the source');
  };
}

/** Reads a record's time field as epoch milliseconds, and throws if it is missing or unreadable. */
export function eventTimeReader(path: string, notation: TimeNotation = {}): (record: unknown) => number {
  const readField = looseReader(path);
  const toTime = timeConverter(notation);
  return (record) => {
    const value = readField(record);
    if (value === undefined) throw new Error(`The record has no time field "${path}"; ${describeFields(record)}`);
    try {
      return toTime(value);
    } catch (error) {
      throw new Error(`The time field "${path}" holds ${show(value)}, which ${(error as Unreadable).message}`);
    }
  };
}
