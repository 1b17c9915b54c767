import type { SinkSpec } from '../spec.js';
import { topicTemplateProblem } from '../topic-pattern.js';
import { edges } from './edges.js';
import { httpSink } from './http-sink.js';
import { mqttConnection, mqttConnectionRules, payloadFormat } from './mqtt.js';
import { byType, flag, mapping, oneOf, type Schema, text } from './values.js';

const mqtt = mapping(
  {
    type: oneOf(['mqtt']),
    from: edges,
    topic: text('a topic such as "results/{vehicle}"', topicTemplateProblem),
    format: payloadFormat,
    retain: flag.default(false),
    ...mqttConnection,
  },
  mqttConnectionRules,
);

const file = mapping({ type: oneOf(['file']), from: edges, path: text('the path of a file') });
const stdout = mapping({ type: oneOf(['stdout']), from: edges });

export const sink: Schema<SinkSpec> = byType<SinkSpec>({ mqtt, http: httpSink, file, stdout });
