/** The Kafka source. It takes each message exactly once, because offsets are journalled with the messages. */

import { defineSource } from '../../connector/define.js';
import { checkKafkaConnector, KAFKA_DOCS, KAFKA_TRAITS, kafkaConnection } from '../../kafka/settings.js';
import { messageSourceRules, payloadKeys, sourceKeys, withFormat } from '../../workflow/schema/connectors.js';
import { topicName } from '../../workflow/schema/kafka.js';
import { list, mapping, oneOf, text } from '../../workflow/schema/values.js';
import { KafkaReader } from './reader.js';

export const kafkaSource = defineSource({
  description: 'Reads Kafka topics.',
  settings: mapping(
    {
      type: oneOf(['kafka']),
      topic: list(topicName),
      start: oneOf(['earliest', 'latest']).default('earliest'),
      key: text('the name of a field').optional(),
      ...kafkaConnection,
      ...payloadKeys,
      ...sourceKeys,
    },
    messageSourceRules,
  ).transform((source) => ({ ...withFormat(source), topic: [...new Set(source.topic)] })),
  docs: {
    ...KAFKA_DOCS,
    topic: 'The topics to read.',
    key: "The field that is given the message's key.",
    start: 'Where it begins in a topic that it has never read.',
  },
  ...KAFKA_TRAITS,
  ownPosition: true,
  keyField: 'key',
  check: checkKafkaConnector,
  open: (spec, context) => new KafkaReader(spec, context),
});
