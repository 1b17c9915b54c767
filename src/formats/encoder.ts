import { Packr } from 'msgpackr';
import { messageOf } from '../base/errors.js';
import type { OutputRecord } from '../storage/output-records.js';
import { settingOf, traitsOf } from '../workflow/connectors.js';
import type { PayloadFormat, SinkSpec } from '../workflow/spec.js';
import type { Encoder } from './codec.js';
import { LF } from './framer.js';
import { routerOf } from './routes.js';

type Serializer = Encoder['payload'];

const serializers: Record<PayloadFormat, () => Serializer> = {
  json: () => toJson,
  text: () => (value) => (typeof value === 'object' ? toJson(value) : String(value)),
  msgpack: msgpackSerializer,
};

/** A sink that writes lines adds the line ending itself. */
export function createEncoder(spec: SinkSpec): Encoder {
  const serialize = serializers[settingOf<PayloadFormat>(spec, traitsOf('sinks', spec).payloadFormat) ?? 'json']();
  return {
    route: routerOf(spec),
    payload(value) {
      assertData(value);
      return serialize(value);
    },
  };
}

function assertData(value: unknown): void {
  if (value === undefined) throw new Error('The record is undefined; does a map() in the service lack a return?');
  if (value instanceof Promise) throw new Error('The record is a promise; use mapAsync in place of an async map()');
  if (typeof value === 'function' || typeof value === 'symbol') {
    throw new Error(`The record is a ${typeof value}, but a sink takes plain data`);
  }
}

function msgpackSerializer(): Serializer {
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
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : value.toString();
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
