/** Turns a journalled message into records: parse the payload, apply the profile, add topic fields, read the time. */
import { messageOf } from '../errors.js';
import type { DecodeOutput, Decoder } from '../runtime/connectors.js';
import type { JournalledMessage } from '../storage/entries.js';
import { isPlainRecord } from '../workflow/field-reader.js';
import type { SourceSpec } from '../workflow/spec.js';
import { type TopicFields, toMqttFilter, topicMatcher } from '../workflow/topic-pattern.js';
import { eventTimeReader } from './event-time.js';
import { payloadParser } from './payload.js';
import { createProfile } from './profiles/index.js';

type ValueDecoder = (
  value: unknown,
  fields: TopicFields | undefined,
  message: JournalledMessage,
  output: DecodeOutput,
) => void;

export function createDecoder(spec: SourceSpec): Decoder {
  const parse = payloadParser(spec.format);
  const decodeValue = spec.profile === undefined ? plainDecoder(spec) : profileDecoder(spec, spec.profile);
  const patterns = spec.type === 'http' ? [] : (spec.topic ?? []);
  const hasFields = patterns.some((pattern) => toMqttFilter(pattern) !== pattern);
  // A broker has filtered by topic already; a capture holds whatever was recorded.
  const mustMatch = spec.type === 'mqtt' ? hasFields : spec.format === 'capture' && patterns.length > 0;
  const match = mustMatch ? topicMatcher(patterns) : undefined;
  // Other sources split arrays before the journal, so what is still an array there is one record.
  const splitsArrays = spec.type === 'mqtt' || spec.format === 'capture';

  return (message, output) => {
    const matched = match?.(message.topic());
    if (match && !matched) return output.skip('other topic');
    const fields = hasFields ? matched : undefined;
    const value = parse(message);
    if (!splitsArrays || !Array.isArray(value)) return decodeValue(value, fields, message, output);
    if (value.length === 0) output.skip('empty array');
    for (const [index, item] of value.entries()) {
      try {
        decodeValue(item, fields, message, output);
      } catch (error) {
        throw new Error(`Item ${index + 1} of ${value.length}: ${messageOf(error)}`);
      }
    }
  };
}

function plainDecoder({ time, timezone }: SourceSpec): ValueDecoder {
  const readTime = time === undefined ? undefined : eventTimeReader(time, timezone);
  return (value, fields, message, output) => {
    let record = value;
    if (fields) record = isPlainRecord(value) ? Object.assign(value, fields) : { ...fields, value };
    output.record(record, readTime ? readTime(record) : message.arrival);
  };
}

function profileDecoder(spec: SourceSpec, name: string): ValueDecoder {
  const profile = createProfile(name, spec);
  return (value, fields, message, output) => {
    const result = profile(value, message);
    if ('skip' in result) output.skip(result.skip);
    else output.record(fields ? { ...fields, ...result } : result, result.time);
  };
}
