import { describeFields, fieldReader } from '../workflow/field-reader.js';
import { TIMESTAMP_FORMS, timestampReader } from './timestamp.js';

/** Reads a record's time field as epoch milliseconds, and throws if it is missing or unreadable. */
export function eventTimeReader(path: string, timezone?: string): (record: unknown) => number {
  const readField = fieldReader(path);
  const readTimestamp = timestampReader(timezone);
  return (record) => {
    const value = readField(record);
    const time = readTimestamp(value);
    if (time !== undefined) return time;
    if (value === undefined) throw new Error(`The record has no time field "${path}"; ${describeFields(record)}`);
    throw new Error(`The time field "${path}" holds ${show(value)}, which is no timestamp; use ${TIMESTAMP_FORMS}`);
  };
}

function show(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.slice(0, 60));
  return typeof value === 'object' && value !== null ? 'an object' : String(value);
}
