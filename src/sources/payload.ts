import { messageOf } from '../base/errors.js';
import { parseExactJson } from '../formats/exact-json.js';
import { jsonLimitProblem } from '../formats/json-limits.js';
import type { JournalledMessage } from '../storage/entries.js';
import { profileFacts } from '../workflow/profiles.js';
import type { SourceSpec } from '../workflow/spec.js';
import { msgpackParser } from './msgpack.js';
import { GTFS_SCHEMA } from './profiles/gtfs-rt.js';
import { protobufParser } from './protobuf.js';

export type PayloadParser = (message: JournalledMessage) => unknown;

/** File sources journal CSV rows and capture payloads as JSON. */
export function payloadParser({ format, profile, schema, protoDefaults }: SourceSpec): PayloadParser {
  if (format === 'protobuf') {
    // Only the gtfs-rt profile may go without a .proto file.
    const parse = protobufParser(schema ?? GTFS_SCHEMA, protoDefaults);
    return (message) => parse(message.payload());
  }
  if (format === 'text' || profileFacts(profile)?.inParts) return (message) => message.text();
  if (format === 'msgpack') {
    const parse = msgpackParser();
    return (message) => parse(message.payload());
  }
  return (message) => parseJson(message.text());
}

/** Receivers' logs come as .log, .txt and much else, so their extension does not give the format. */
export function nmeaAdvice(line: string): string | undefined {
  const isNmea = /\$[A-Z]{2}(?:RMC|GGA|GNS|GLL|VTG|GSA|GSV|ZDA),/.test(line);
  return isNmea ? 'This looks like NMEA 0183; to read fixes from such a file, set format: nmea' : undefined;
}

function parseJson(text: string): unknown {
  const problem = jsonLimitProblem(text);
  if (problem) throw new Error(problem);
  try {
    return parseExactJson(text.charCodeAt(0) === 0xfeff ? text.slice(1) : text);
  } catch (error) {
    if (text.trim() === '') throw new Error('The payload is empty, but the source expects JSON');
    const advice = nmeaAdvice(text);
    if (advice) throw new Error(`The payload is not valid JSON. ${advice}`);
    const hint = text[0] === '\ufffd' ? '; it looks binary, so check the source\'s "format"' : '';
    throw new Error(`The payload is not valid JSON: ${messageOf(error)}${hint}`);
  }
}
