import { C1, type Options, Unpackr } from 'msgpackr';
import { messageOf } from '../errors.js';
import type { JournalledMessage } from '../storage/entries.js';
import type { SourceSpec } from '../workflow/spec.js';
import { GTFS_SCHEMA } from './profiles/gtfs-rt.js';
import { protobufParser } from './protobuf.js';

export type PayloadParser = (message: JournalledMessage) => unknown;

/** File sources journal CSV rows and capture payloads as JSON. */
export function payloadParser({ format, assemble, schema, protoDefaults }: SourceSpec): PayloadParser {
  if (format === 'protobuf') {
    // Only the gtfs-rt profile may go without a .proto file.
    const parse = protobufParser(schema ?? GTFS_SCHEMA, protoDefaults);
    return (message) => parse(message.payload());
  }
  if (format === 'text' || assemble) return (message) => message.text();
  if (format === 'msgpack') return msgpackParser();
  return (message) => parseJson(message.text());
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text.charCodeAt(0) === 0xfeff ? text.slice(1) : text);
  } catch (error) {
    if (text.trim() === '') throw new Error('The payload is empty, but the source expects JSON');
    const hint = text[0] === '\ufffd' ? '; it looks binary, so check the source\'s "format"' : '';
    throw new Error(`The payload is not valid JSON: ${messageOf(error)}${hint}`);
  }
}

function msgpackParser(): PayloadParser {
  const unpackr = new Unpackr({
    useRecords: false,
    // The journal's buffer does not outlive the call.
    copyBuffers: true,
    // A number where that is exact, else a BigInt. The library's types lack this value.
    int64AsType: 'auto' as Options['int64AsType'],
  });
  return (message) => {
    const bytes = message.payload();
    if (bytes.length === 0) throw new Error('The payload is empty, but the source expects MessagePack');
    try {
      const value: unknown = unpackr.unpack(bytes);
      if (value === C1) throw new Error('it is the reserved byte 0xC1');
      return value;
    } catch (error) {
      const cause = bytes[0] === 0x7b ? 'it looks like JSON, so check the source\'s "format"' : messageOf(error);
      throw new Error(`The payload is not valid MessagePack: ${cause}`);
    }
  };
}
