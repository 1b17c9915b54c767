import { describeFields, fieldReader } from '../workflow/field-reader.js';
import { MAX_TOPIC_BYTES, splitTopicTemplate, toTopicLevel } from '../workflow/topics.js';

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
