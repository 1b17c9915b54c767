import { Packr } from 'msgpackr';
import { messageOf } from '../base/errors.js';
import type { Encoder } from '../connector/connector.js';
import { fieldReader } from '../workflow/field-reader.js';
import type { PayloadFormat, SinkSpec } from '../workflow/spec.js';
import { toJson } from './json.js';
import { topicFiller } from './topic-template.js';

type Serializer = Encoder['payload'];

const serializers: Record<PayloadFormat, () => Serializer> = {
  json: () => toJson,
  text: () => (value) => (typeof value === 'object' ? toJson(value) : String(value)),
  msgpack: msgpackSerializer,
};

/** File and stdout sinks get JSON, and add the line ending themselves. */
export function createEncoder(spec: SinkSpec): Encoder {
  const serialize = serializers['format' in spec ? spec.format : 'json']();
  return {
    route: routeOf(spec),
    payload(value) {
      assertData(value);
      return serialize(value);
    },
  };
}

function routeOf(spec: SinkSpec): Encoder['route'] {
  if (spec.type === 'mqtt') return topicFiller(spec.topic);
  if (spec.type !== 'kafka' || spec.key === undefined) return () => '';
  const read = fieldReader(spec.key);
  return (value) => {
    const key = read(value);
    if (typeof key === 'string' || typeof key === 'number' || typeof key === 'bigint') return String(key);
    throw new Error(`The record's "${spec.key}" is not text or a number, so it cannot be the message's key`);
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
