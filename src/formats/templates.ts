/** Fills the `{field}`s of a topic, a file's path or a request's body from a record. */

import { wallClockOf } from '../base/wall-clock.js';
import { describeFields, fieldReader, isRecord } from '../workflow/field-reader.js';
import { TIME_PARTS } from '../workflow/path-template.js';
import { MAX_TOPIC_BYTES, splitTemplate, toTopicLevel } from '../workflow/topics.js';
import { cellOf, ownTimeOf, textOf } from './cells.js';

/** `time` is the record's event time. */
type Filler = (record: unknown, time?: number) => string;

/** `after` is the literal text that follows the field, if another field follows that. */
type FieldFiller = (path: string, after: string | undefined) => Filler;

function filler(template: string, fieldFiller: FieldFiller): Filler {
  const parts = splitTemplate(template).map((part, index, all): Filler => {
    return index % 2 === 0 ? () => part : fieldFiller(part, index + 2 < all.length ? all[index + 1] : undefined);
  });
  return (record, time) => {
    let text = '';
    for (const part of parts) text += part(record, time);
    return text;
  };
}

function requiredReader(subject: string, path: string): (record: unknown) => unknown {
  const read = fieldReader(path);
  return (record) => {
    const value = read(record);
    if (value !== undefined) return value;
    throw new Error(`The ${subject} needs the field "${path}", which the record lacks; ${describeFields(record)}`);
  };
}

function scalarReader(subject: string, path: string): (record: unknown) => string {
  const read = requiredReader(subject, path);
  return (record) => {
    const value = read(record);
    if (typeof value === 'string') return value;
    if (typeof value === 'number') return String(value).replace('+', '');
    if (typeof value === 'boolean' || typeof value === 'bigint') return String(value);
    const found = value === null ? 'null' : 'an object';
    throw new Error(`The ${subject} needs text or a number in "${path}", but it is ${found}`);
  };
}

/** Values are percent-encoded where needed, so that each stays one level. */
export function topicFiller(template: string): Filler {
  const fill = filler(template, (path) => {
    const read = scalarReader('topic', path);
    return (record) => toTopicLevel(read(record));
  });
  return (record) => {
    const topic = fill(record);
    if (topic === '') throw new Error(`The topic ${template} is empty for this record`);
    if (topic.length * 3 > MAX_TOPIC_BYTES && Buffer.byteLength(topic) > MAX_TOPIC_BYTES) {
      throw new Error(`The topic ${template} is longer than ${MAX_TOPIC_BYTES} bytes for this record`);
    }
    return topic;
  };
}

/** File systems allow 255, and the sink's temporary files add a few. */
const MAX_NAME_BYTES = 230;
/** Windows drops a dot or a space at the end of a name, and takes a few names for devices. */
const UNSAFE_IN_NAME = /[^\p{L}\p{M}\p{N} ._-]|^[. ]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))./giu;

const percentEncoded = (text: string): string => Buffer.from(text).toString('hex').toUpperCase().replace(/../g, '%$&');

/**
 * Values are percent-encoded, so that none leaves its folder and no two share a file. With `fallback`, that stands in
 * for a value that would make the record a dead letter.
 */
export function pathFiller(template: string, timezone: string | undefined, fallback?: string): Filler {
  if (template === '') return () => '';
  const wallClock = wallClockOf(timezone);
  const strict: FieldFiller = (path, after) => timeFiller(path, wallClock) ?? nameFiller(path, after);
  const fillerOf = (fieldOf: FieldFiller): Filler => {
    const fill = filler(template, fieldOf);
    return (record, time) => {
      const path = fill(record, time);
      if (path.length * 3 <= MAX_NAME_BYTES) return path;
      if (path.split(/[/\\]/).every((name) => Buffer.byteLength(name) <= MAX_NAME_BYTES)) return path;
      throw new Error(`The path ${template} has a name of more than ${MAX_NAME_BYTES} bytes for this record`);
    };
  };
  if (fallback === undefined) return fillerOf(strict);
  const lenient = fillerOf((path, after) => orElse(strict(path, after), () => fallback));
  return orElse(
    lenient,
    filler(template, () => () => fallback),
  );
}

function orElse(first: Filler, second: Filler): Filler {
  return (record, time) => {
    try {
      return first(record, time);
    } catch {
      return second(record, time);
    }
  };
}

function timeFiller(path: string, wallClock: (time: number) => number): Filler | undefined {
  const range = TIME_PARTS.get(path);
  if (!range) return undefined;
  return (record, eventTime) => {
    const time = ownTimeOf(record) ?? eventTime;
    if (time === undefined || !(time >= YEAR_1000 && time < YEAR_9999)) {
      throw new Error('The path needs a date, but the record has no time');
    }
    return isoHourOf(wallClock(time)).slice(...range);
  };
}

function nameFiller(path: string, after: string | undefined): Filler {
  const read = scalarReader('path', path);
  // In {route}-{vehicle}, a "-" in the route could otherwise be the one between the two.
  const separator = after === undefined || /[/\\]/.test(after) ? undefined : [...after][0];
  return (record) => {
    const name = read(record).replace(UNSAFE_IN_NAME, percentEncoded);
    if (name === '') throw new Error(`The path needs text or a number in "${path}", but it is empty`);
    return separator ? name.replaceAll(separator, percentEncoded) : name;
  };
}

const HOUR = 3_600_000;
const [YEAR_1000, YEAR_9999] = [Date.UTC(1000, 0), Date.UTC(9999, 0)];
let lastHour = { hour: Number.NaN, iso: '' };

/** Formatting a date costs more than all the rest of a path. */
function isoHourOf(time: number): string {
  const hour = Math.floor(time / HOUR);
  if (hour !== lastHour.hour) lastHour = { hour, iso: new Date(hour * HOUR).toISOString() };
  return lastHour.iso;
}

/** Text, or JSON data whose texts are templates. */
export type BodyTemplate = string | number | boolean | null | BodyTemplate[] | { [key: string]: BodyTemplate };

/** Gives text for text, and otherwise JSON, in which a value is always part of a string. Each value is `quoted`. */
export function bodyFiller(template: BodyTemplate, quoted: (value: string) => string): (record: unknown) => string {
  const fill = dataFiller(template, quoted);
  return typeof template === 'string' ? (fill as Filler) : (record) => JSON.stringify(fill(record));
}

function dataFiller(template: BodyTemplate, quoted: (value: string) => string): (record: unknown) => unknown {
  if (typeof template === 'string') {
    return filler(template, (path) => {
      const read = requiredReader('template', path);
      return (record) => quoted(textOf(cellOf(path, read(record))));
    });
  }
  if (Array.isArray(template)) {
    const items = template.map((item) => dataFiller(item, quoted));
    return (record) => items.map((fill) => fill(record));
  }
  if (!isRecord(template)) return () => template;
  const entries = Object.entries(template).map(([key, item]) => [key, dataFiller(item, quoted)] as const);
  return (record) => Object.fromEntries(entries.map(([key, fill]) => [key, fill(record)]));
}
