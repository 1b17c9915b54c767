/** A record's route within its sink, such as an MQTT topic or a Kafka key, by the sink's `route` trait. */

import type { OutputRecord } from '../storage/output-records.js';
import { settingOf, topicTemplateOf, traitsOf } from '../workflow/connectors.js';
import { describeFields, fieldReader } from '../workflow/field-reader.js';
import type { SinkSpec } from '../workflow/spec.js';
import { MAX_TOPIC_BYTES, splitTopicTemplate, templateMatcher, toTopicLevel } from '../workflow/topics.js';

/** A throw makes the record a dead letter. */
export function routerOf(spec: SinkSpec): (record: unknown) => string {
  const { route } = traitsOf('sinks', spec);
  const written = settingOf<string>(spec, route?.setting);
  if (written === undefined) return () => '';
  return route?.holds === 'template' ? topicFiller(written) : keyReader(written);
}

/**
 * A record gets its route as it enters the outbox. If the sink's settings change while it waits, this gives it the one
 * that they call for. It gives nothing for a sink with no routes.
 */
export function rerouter(
  spec: SinkSpec,
  decode: (payload: Buffer) => unknown,
): ((records: OutputRecord[]) => OutputRecord[]) | undefined {
  if (settingOf(spec, traitsOf('sinks', spec).route?.setting) === undefined) return undefined;
  const template = topicTemplateOf(spec);
  const current = template === undefined ? /./s : templateMatcher(template);
  const routeOf = routerOf(spec);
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

/** Fills `{field}` from the record. Values are percent-encoded where needed, so that each stays one level. */
export function topicFiller(template: string): (record: unknown) => string {
  const parts = splitTopicTemplate(template).map((part, index) => (index % 2 === 1 ? levelReader(part) : () => part));
  return (record) => {
    let topic = '';
    for (const part of parts) topic += part(record);
    if (topic === '') throw new Error(`The topic ${template} is empty for this record`);
    if (topic.length * 3 > MAX_TOPIC_BYTES && Buffer.byteLength(topic) > MAX_TOPIC_BYTES) {
      throw new Error(`The topic ${template} is longer than ${MAX_TOPIC_BYTES} bytes for this record`);
    }
    return topic;
  };
}

function levelReader(path: string): (record: unknown) => string {
  const read = fieldReader(path);
  return (record) => {
    const value = read(record);
    if (typeof value === 'string') return toTopicLevel(value);
    if (typeof value === 'number') return String(value).replace('+', '');
    if (typeof value === 'boolean' || typeof value === 'bigint') return String(value);
    if (value === undefined) {
      throw new Error(`The topic needs the field "${path}", which the record lacks; ${describeFields(record)}`);
    }
    throw new Error(
      `The topic needs text or a number in "${path}", but it is ${value === null ? 'null' : 'an object'}`,
    );
  };
}
