/** Turns a record into what its sink sends: a payload, and a route such as an MQTT topic or a Kafka key. */

import { Packr } from 'msgpackr';
import { messageOf } from '../base/errors.js';
import type { OutputRecord } from '../storage/output-records.js';
import { settingOf, traitsOf } from '../workflow/connectors.js';
import { fieldReader } from '../workflow/field-reader.js';
import { pathMatcher, splitPath } from '../workflow/path-template.js';
import type { PayloadFormat, SinkSpec } from '../workflow/spec.js';
import { templateMatcher } from '../workflow/topics.js';
import type { Encoder } from './codec.js';
import { LF } from './framer.js';
import { exactInteger } from './json.js';
import { pathFiller, topicFiller } from './templates.js';

/** A sink that writes lines adds the line ending itself. */
export function createEncoder(spec: SinkSpec): Encoder {
  const serialize = serializerOf(settingOf<PayloadFormat>(spec, traitsOf('sinks', spec).payloadFormat));
  return { route: routerOf(spec), payload: (value) => serialize(checkedData(value)) };
}

function checkedData(value: unknown): unknown {
  if (value === undefined) throw new Error('The record is undefined; does a map() in the service lack a return?');
  if (value instanceof Promise) throw new Error('The record is a promise; use mapAsync in place of an async map()');
  if (typeof value !== 'function' && typeof value !== 'symbol') return value;
  throw new Error(`The record is a ${typeof value}, but a sink takes plain data`);
}

function serializerOf(format: PayloadFormat | undefined): Encoder['payload'] {
  if (format === 'text') return (value) => (typeof value === 'object' ? toJson(value) : String(value));
  return format === 'msgpack' ? msgpackSerializer() : toJson;
}

function msgpackSerializer(): Encoder['payload'] {
  // Standard MessagePack only: other languages cannot read the library's own extensions.
  const packr = new Packr({
    useRecords: false,
    variableMapSize: true,
    encodeUndefinedAsNil: true,
    largeBigIntToString: true,
  });
  return (value) => {
    try {
      return packr.pack(value);
    } catch (error) {
      const cause = error instanceof RangeError ? 'it is circular or too large' : messageOf(error);
      throw new Error(`The record cannot be written as MessagePack: ${cause}`);
    }
  };
}

/** One line of JSON. Maps become objects, Sets arrays, and BigInts numbers or, if too large for that, strings. */
export function toJson(value: unknown): string {
  // A replacer doubles the cost, so it runs only where plain JSON threw or may have hidden something as `{}`.
  try {
    const json = JSON.stringify(value);
    if (!json.includes('{}')) return json;
  } catch {
    // The second attempt names the cause.
  }
  try {
    const json: string | undefined = JSON.stringify(value, replacer);
    if (json === undefined) throw new Error('it has no JSON form');
    return json;
  } catch (error) {
    throw new Error(`The record cannot be written as JSON: ${messageOf(error).split('\n')[0]}`);
  }
}

function replacer(key: string, value: unknown): unknown {
  if (typeof value === 'bigint') return exactInteger(value);
  if (value instanceof Set) return [...value];
  if (value instanceof Map) {
    const hasPlainKeys = [...value.keys()].every((name) => typeof name !== 'object');
    return hasPlainKeys ? Object.fromEntries(value) : [...value];
  }
  if (value instanceof Error) return { name: value.name, message: value.message };
  if (value instanceof Promise) throw new Error(`"${key}" is a promise; await it in mapAsync`);
  return value;
}

export function toLines(records: OutputRecord[]): Buffer {
  const payloads = records.map((record) => record.payload);
  const lines = Buffer.allocUnsafe(payloads.reduce((size, payload) => size + payload.length + 1, 0));
  let at = 0;
  for (const payload of payloads) {
    lines.set(payload, at);
    at += payload.length;
    lines[at++] = LF;
  }
  return lines;
}

function routerOf(spec: SinkSpec): Encoder['route'] {
  const { route } = traitsOf('sinks', spec);
  if (route?.holds === 'time') return (_record, time) => String(time);
  const written = settingOf<string>(spec, route?.setting);
  if (written === undefined) return () => '';
  if (route?.holds === 'path') return pathFiller(splitPath(written).name, settingOf(spec, 'timezone'));
  return route?.holds === 'template' ? topicFiller(written) : keyReader(written);
}

/** What the routes that a sink's settings give look like, and how a record with another gets one. */
function routesOf(spec: SinkSpec): [RegExp, (record: unknown) => string] | undefined {
  const { route } = traitsOf('sinks', spec);
  const written = settingOf<string>(spec, route?.setting);
  if (written === undefined) return undefined;
  if (route?.holds === 'field') return [/./s, keyReader(written)];
  if (route?.holds === 'template') return [templateMatcher(written), topicFiller(written)];
  const { name } = splitPath(written);
  // Its old file may be none of the new path's, so it must get one whatever it lacks.
  return name === '' ? undefined : [pathMatcher(name), pathFiller(name, settingOf(spec, 'timezone'), 'unknown')];
}

/**
 * A record gets its route as it enters the outbox. If the sink's settings change while it waits, this gives it the one
 * that they call for. It gives nothing for a sink with no routes.
 */
export function rerouter(
  spec: SinkSpec,
  decode: (payload: Buffer) => unknown,
): ((records: OutputRecord[]) => OutputRecord[]) | undefined {
  const routes = routesOf(spec);
  if (!routes) return undefined;
  const [current, routeOf] = routes;
  return (records) => {
    for (const record of records) {
      if (current.test(record.route)) continue;
      try {
        // In place, as the receipt knows it by its identity. A stored record's own `route` has no setter.
        Object.defineProperty(record, 'route', { value: routeOf(decode(record.payload)), configurable: true });
      } catch {
        // It lacks a field that the new settings need, and goes where it was meant to.
      }
    }
    return records;
  };
}

function keyReader(path: string): (record: unknown) => string {
  const read = fieldReader(path);
  return (record) => {
    const key = read(record);
    if (typeof key === 'string' || typeof key === 'number' || typeof key === 'bigint') return String(key);
    throw new Error(`The record's "${path}" is not text or a number, so it cannot be the message's key`);
  };
}
