/** Turns a journalled message into records: parse the payload, apply the profile, add topic fields, read the time. */

import { Packr } from 'msgpackr';
import { messageOf } from '../base/errors.js';
import { EntryCursor, type JournalledMessage } from '../storage/entries.js';
import { settingOf, topicFiltersOf, traitsOf } from '../workflow/connectors.js';
import { type PROFILES, pathsOf, profileFacts, timeFieldOf } from '../workflow/feeds.js';
import { isPlainRecord, isRecord } from '../workflow/field-reader.js';
import type { SourceSpec } from '../workflow/spec.js';
import { foldName } from '../workflow/suggest.js';
import { type TopicFields, toMqttFilter, topicMatcher } from '../workflow/topics.js';
import type { DecodeOutput, Decoder } from './codec.js';
import { FieldWatch, fileAdviser } from './field-watch.js';
import { fixMapper } from './fix-mapper.js';
import { nmeaAdvice } from './framer.js';
import { jsonItems, jsonLimitProblem, parseExactJson } from './json.js';
import { JsonShapes } from './json-shapes.js';
import { msgpackItems, msgpackParser } from './msgpack.js';
import { ovms, teslamate } from './profiles/assembler.js';
import { GTFS_SCHEMA, gtfsRealtime, parsedEntities, protobufEntities } from './profiles/gtfs-rt.js';
import { flespi, hfp, owntracks, teltonika, traccar } from './profiles/json-feeds.js';
import type { ProfileFactory } from './profiles/profile.js';
import { protobufParser } from './protobuf.js';
import { eventTimeReader } from './time/event-time.js';
import { isRoundedId, ROUNDED, trimmed } from './values.js';

type ValueDecoder = (
  value: unknown,
  fields: TopicFields | undefined,
  message: JournalledMessage,
  output: DecodeOutput,
) => void;

export function createDecoder(spec: SourceSpec): Decoder {
  const parse = payloadParser(spec);
  const watch = spec.fields && FieldWatch.ofMap(spec.fields);
  const decodeValue = spec.profile === undefined ? fieldsDecoder(spec, watch) : profileDecoder(spec, watch);
  const advise = fileAdviser(spec);
  const traits = traitsOf('sources', spec);
  const patterns = topicFiltersOf(spec);
  const hasFields = patterns.some((pattern) => toMqttFilter(pattern) !== pattern);
  // A broker has filtered by topic already; a capture holds whatever was recorded.
  const mustMatch = traits.finite ? spec.format === 'capture' && patterns.length > 0 : hasFields;
  const match = mustMatch ? topicMatcher(patterns) : undefined;
  // Other sources split arrays before the journal, so what is still an array there is one record.
  const splitsArrays = (!traits.finite && !traits.posted) || spec.format === 'capture';
  const keyField = settingOf<string>(spec, traits.keyField);
  const narrows = spec.profile === undefined && !spec.fields && !['protobuf', 'text', 'msgpack'].includes(spec.format);

  const decode: Decoder = (message, output, wanted) => {
    if (message.tombstone) return output.skip('tombstone');
    const matched = match?.(message.topic());
    if (match && !matched) return output.skip('other topic');
    const fields = hasFields ? matched : keyAs(keyField, message);
    const value = parse(message, narrows ? wanted : undefined);
    advise?.(value, output);
    if (!splitsArrays || !Array.isArray(value)) return decodeValue(value, fields, message, output);
    if (value.length === 0) output.skip('empty array');
    for (const item of value) decodeValue(item, fields, message, output);
  };
  decode.narrows = narrows;
  decode.split = messageSplitter(spec, splitsArrays, parse);
  decode.census = () => watch?.census();
  return decode;
}

/** A Kafka message's key is journalled as its topic. */
function keyAs(field: string | undefined, message: JournalledMessage): TopicFields | undefined {
  if (field === undefined) return undefined;
  const key = message.topic();
  return key === '' ? undefined : { [field]: key };
}

function plainDecoder(spec: SourceSpec): ValueDecoder {
  const time = timeFieldOf(spec);
  const readTime = time && eventTimeReader(time, spec);
  return (value, fields, message, output) => {
    const record = withTopicFields(value, fields);
    // A record that is a fix already needs no map, but its id must still be one key.
    if (isRecord(record) && typeof record.vehicle === 'string') {
      const vehicle = trimmed(record.vehicle);
      if (isRoundedId(vehicle)) throw new Error(`The vehicle field holds "${vehicle}", which ${ROUNDED}`);
      record.vehicle = vehicle;
    }
    output.record(record, readTime ? readTime(record, message.arrival) : message.arrival);
  };
}

function fieldsDecoder(spec: SourceSpec, watch: FieldWatch | undefined): ValueDecoder {
  const { fields: map } = spec;
  if (!map) return plainDecoder(spec);
  const time = timeFieldOf(spec);
  const toFix = fixMapper(time ? { ...map, time } : map, spec);
  return (value, fields, message, output) => {
    const record = withTopicFields(value, fields);
    watch?.see(record);
    const fix = toFix(record, message.arrival, map.vehicle ? undefined : message.topic(), output);
    output.record(fix, fix.time);
  };
}

function withTopicFields(value: unknown, fields: TopicFields | undefined): unknown {
  if (!fields) return value;
  return isPlainRecord(value) ? Object.assign(value, fields) : { ...fields, value };
}

function profileDecoder(spec: SourceSpec, watch: FieldWatch | undefined): ValueDecoder {
  const profile = profiles[spec.profile as ProfileName](spec);
  const toFurther = spec.fields && fixMapper(spec.fields, spec);
  return (value, fields, message, output) => {
    const result = profile(value, message, fields);
    for (const reading of Array.isArray(result) ? result : [result]) {
      if ('skip' in reading) output.skip(reading.skip);
      else if (toFurther) {
        const record = withTopicFields(value, fields);
        watch?.see(record);
        const further = toFurther(record, reading.time, reading.vehicle, output);
        output.record({ ...fields, ...reading, ...further }, reading.time);
      } else output.record(fields ? { ...fields, ...reading } : reading, reading.time);
    }
  };
}

type PayloadParser = (message: JournalledMessage, wanted?: ReadonlySet<string>) => unknown;

/** Whether the source itself may read a record's outermost field of that name. It finds its time by any spelling. */
function readsField(spec: SourceSpec, name: string): boolean {
  return (
    name === 'vehicle' || pathsOf(timeFieldOf(spec) ?? {}).some((path) => foldName(path).startsWith(foldName(name)))
  );
}

/** File sources journal CSV rows and capture payloads as JSON. */
function payloadParser(spec: SourceSpec): PayloadParser {
  const { format, profile, schema, protoDefaults } = spec;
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
  const shapes = new JsonShapes((name) => readsField(spec, name));
  return (message, wanted) => {
    if (!(message instanceof EntryCursor)) return parseJson(message.text());
    return shapes.parse(message.bytes, message.payloadStart, message.end, wanted) ?? parseJson(message.text(), shapes);
  };
}

function parseJson(given: string, shapes?: JsonShapes): unknown {
  const text = given.charCodeAt(0) === 0xfeff ? given.slice(1) : given;
  const problem = jsonLimitProblem(text);
  if (problem) throw new Error(problem);
  try {
    const value = parseExactJson(text);
    shapes?.missed(text);
    return value;
  } catch (error) {
    if (text.trim() === '') throw new Error('The payload is empty, but the source expects JSON');
    const advice = nmeaAdvice(text);
    if (advice) throw new Error(`The payload is not valid JSON. ${advice}`);
    const hint = text[0] === '\ufffd' ? '; it looks binary, so check the source\'s "format"' : '';
    throw new Error(`The payload is not valid JSON: ${messageOf(error)}${hint}`);
  }
}

type ProfileName = keyof typeof PROFILES;

const profiles: Record<ProfileName, ProfileFactory> = {
  hfp,
  owntracks,
  traccar,
  teltonika,
  flespi,
  teslamate,
  ovms,
  'gtfs-rt': gtfsRealtime,
};

/** Cuts a message that failed into smaller ones of the same form, so that a bad item or entity costs only itself. */
function messageSplitter(spec: SourceSpec, splitsArrays: boolean, parse: PayloadParser): Decoder['split'] {
  const isFeed = spec.profile === 'gtfs-rt';
  if (spec.format === 'text' || profileFacts(spec.profile)?.inParts) return undefined;
  if (spec.format === 'protobuf') return (message) => (isFeed ? protobufEntities(message.payload()) : undefined);
  const isMsgpack = spec.format === 'msgpack';
  const items = isMsgpack ? msgpackItems : jsonItems;
  const packr = new Packr({ useRecords: false, variableMapSize: true });
  const encode = (value: unknown): Buffer => Buffer.from(isMsgpack ? packr.pack(value) : JSON.stringify(value));
  return (message) => {
    const parts = splitsArrays ? items(message.payload()) : undefined;
    if (parts || !isFeed) return parts;
    try {
      const value = parse(message);
      return parsedEntities(splitsArrays && Array.isArray(value) ? value[0] : value, encode);
    } catch {
      return undefined;
    }
  };
}
