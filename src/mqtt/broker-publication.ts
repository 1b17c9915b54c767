import { generate, type IPublishPacket } from 'mqtt-packet';
import { messageOf } from '../base/errors.js';
import { ClientFault, REASON } from './broker-codes.js';
import { isValidTopic } from './broker-filters.js';
import type { MessageProperties, Publication } from './broker-message.js';

const PASSED_ON = new Set<string>([
  'payloadFormatIndicator',
  'messageExpiryInterval',
  'contentType',
  'responseTopic',
  'correlationData',
  'userProperties',
] satisfies (keyof MessageProperties)[]);

type Published = Pick<IPublishPacket, 'topic' | 'payload' | 'properties'> & { qos?: number; retain?: boolean };

/** Checks a PUBLISH or a will. */
export function publicationOf({ topic, payload, qos = 0, retain = false, properties }: Published): Publication {
  if (properties?.topicAlias !== undefined) throw new ClientFault(REASON.invalidTopicAlias, 'it uses topic aliases');
  if (!isValidTopic(topic))
    throw new ClientFault(REASON.invalidTopic, `it publishes to "${topic}", which is not a topic`);
  return { topic, payload: payload as Buffer, qos, retain, properties: passedOn(properties) };
}

/** The parser lets through properties that are repeated or cut short, which no subscriber could be sent. */
function passedOn(given: MessageProperties | undefined): MessageProperties | undefined {
  if (!given) return undefined;
  const properties = Object.fromEntries(Object.entries(given).filter(([name]) => PASSED_ON.has(name)));
  try {
    if (Object.values(properties).some(Array.isArray)) throw new Error('one is repeated');
    const packet = { cmd: 'publish', topic: '-', payload: '', qos: 0, dup: false, retain: false, properties } as const;
    generate(packet, { protocolVersion: 5 });
  } catch (error) {
    throw new ClientFault(REASON.malformedPacket, `a message has malformed properties: ${messageOf(error)}`);
  }
  return properties;
}
