import type { SinkSpec } from '../spec.js';
import { topicTemplateProblem } from '../topics.js';
import { httpSink } from './http-sink.js';
import { brokers, settings, topicName } from './kafka.js';
import { mqttConnection, mqttConnectionRules, payloadFormat } from './mqtt.js';
import { edges } from './services.js';
import { byType, flag, mapping, oneOf, type Schema, site, text } from './values.js';

const mqtt = mapping(
  {
    type: oneOf(['mqtt']),
    from: edges,
    site,
    topic: text('a topic such as "results/{vehicle}"', topicTemplateProblem),
    format: payloadFormat,
    retain: flag.default(false),
    ...mqttConnection,
  },
  mqttConnectionRules,
);

const file = mapping({ type: oneOf(['file']), from: edges, site, path: text('the path of a file') });
const stdout = mapping({ type: oneOf(['stdout']), from: edges, site });

const kafka = mapping(
  {
    type: oneOf(['kafka']),
    from: edges,
    site,
    topic: topicName,
    key: text('the name of a field').optional(),
    format: payloadFormat,
    brokers: brokers.optional(),
    settings: settings.optional(),
  },
  (given, refuse) => {
    if (given.settings && !given.brokers) {
      refuse('needs brokers beside it', "A sink on the cluster's Kafka takes the cluster's settings.", ['settings']);
    }
  },
);

export const sink: Schema<SinkSpec> = byType<SinkSpec>({ mqtt, http: httpSink, file, stdout, kafka });
