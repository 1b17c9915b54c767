/** Decodes protobuf messages into plain records, by a schema that the spec carries. */

import { createRequire } from 'node:module';
import type * as Protobuf from 'protobufjs';
import { messageOf } from '../base/errors.js';
import { MAX_PAYLOAD_VALUES, TOO_DEEP, TOO_MANY_VALUES } from '../base/limits.js';
import type { ProtoSchema } from '../workflow/spec.js';
import { binaryFault, PastLimit } from './codec.js';
import { exactInteger } from './json.js';

type Fields = Record<string, unknown>;

/** `fillDefaults` reads a plain proto3 field that was not sent as its zero value. */
export function protobufParser({ types, message }: ProtoSchema, fillDefaults = false): (bytes: Buffer) => unknown {
  const { Root, Type, Enum, MapField, Reader, util } = protobufLibrary();
  const root = Root.fromJSON(types as Protobuf.INamespace);
  root.resolveAll();
  const top = root.lookupType(message);

  function plainMessage(type: Protobuf.Type, decoded: Fields): unknown {
    const isWellKnown = type.parent?.fullName === '.google.protobuf';
    if (isWellKnown && type.name === 'Timestamp') {
      return new Date(Number(decoded.seconds) * 1000 + Number(decoded.nanos) / 1e6).toISOString();
    }
    if (isWellKnown && type.fields.value && type.name.endsWith('Value'))
      return plainValue(type.fields.value, decoded.value);
    const record: Fields = {};
    for (const field of type.fieldsArray) {
      const value = decoded[field.name];
      if (field.repeated) record[field.name] = (value as unknown[]).map((item) => plainValue(field, item));
      else if (field instanceof MapField) record[field.name] = plainMap(field, value as Fields);
      else if (value == null) continue;
      else if (Object.hasOwn(decoded, field.name) || (fillDefaults && !field.hasPresence)) {
        record[field.name] = plainValue(field, value);
      }
    }
    return record;
  }

  function plainMap(field: Protobuf.MapField, map: Fields): Fields {
    const isUnsigned = /^(uint|fixed)/.test(field.keyType);
    const keyOf = (key: string): string =>
      field.keyType.endsWith('64') ? String(util.longFromKey(key, isUnsigned)) : key;
    return Object.fromEntries(Object.entries(map).map(([key, value]) => [keyOf(key), plainValue(field, value)]));
  }

  function plainValue({ resolvedType, type }: Protobuf.FieldBase, value: unknown): unknown {
    if (resolvedType instanceof Type) return plainMessage(resolvedType, (value ?? resolvedType.create()) as Fields);
    if (resolvedType instanceof Enum) return resolvedType.valuesById[value as number] ?? value;
    if (type === 'float') return shortestFloat(value as number);
    if (type === 'bytes') return Buffer.from(value as Uint8Array).toString('base64');
    return type.endsWith('64') ? exactInteger(String(value)) : value;
  }

  /** Every field opens with a tag, so counting tags bounds what decoding builds. */
  function countingReader(bytes: Buffer): Protobuf.Reader {
    const reader = Reader.create(bytes);
    const read = reader.tag.bind(reader);
    let values = 0;
    reader.tag = (): number => {
      if (++values > MAX_PAYLOAD_VALUES) throw new PastLimit(TOO_MANY_VALUES);
      return read();
    };
    return reader;
  }

  return (bytes) => {
    try {
      if (bytes.length === 0) throw new Error('it is empty');
      const decoded = top.decode(bytes.length > MAX_PAYLOAD_VALUES ? countingReader(bytes) : bytes);
      return plainMessage(top, decoded as unknown as Fields);
    } catch (error) {
      if (error instanceof PastLimit) throw error;
      if (/max(imum)? (nesting )?depth/i.test(messageOf(error))) throw new Error(TOO_DEEP);
      throw new Error(`The payload is not a protobuf ${top.name}: ${binaryFault(bytes, error)}`);
    }
  };
}

/** The 32-bit float nearest to 60.17 is 60.16999816894531; this gives back what the sender wrote. */
function shortestFloat(value: number): number {
  for (let digits = 6; digits < 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return Number(value.toPrecision(9));
}

let library: typeof Protobuf | undefined;

/** Most workflows never need the library, and decoders are made synchronously, so it is required at its first use. */
export function protobufLibrary(): typeof Protobuf {
  library ??= createRequire(import.meta.url)('protobufjs/light.js') as typeof Protobuf;
  return library;
}
