/** The MQTT sink. It publishes to the broker at its `url`, or else into the embedded broker. */

import { defineSink } from '../../connector/define.js';
import { MQTT_DOCS, MQTT_TRAITS, mqttConnection, mqttConnectionRules } from '../../mqtt/settings.js';
import { payloadFormat, sinkKeys } from '../../workflow/schema/nodes.js';
import { flag, mapping, text } from '../../workflow/schema/values.js';
import { topicTemplateProblem } from '../../workflow/topics.js';

export const mqttSink = defineSink({
  description: 'Publishes each record as an MQTT message.',
  settings: mapping(
    {
      ...sinkKeys('mqtt'),
      topic: text('a topic such as "results/{vehicle}"', topicTemplateProblem),
      format: payloadFormat,
      retain: flag.default(false),
      ...mqttConnection,
    },
    mqttConnectionRules,
  ),
  docs: { ...MQTT_DOCS, topic: 'Each {field} is filled from the record.', retain: 'Publishes retained messages.' },
  ...MQTT_TRAITS,
  route: { setting: 'topic', holds: 'template' },
  payloadFormat: 'format',
  async open(spec, context) {
    if (spec.url === undefined) return new (await import('./embedded.js')).EmbeddedSink(spec, context);
    return new (await import('./remote.js')).RemoteSink(spec, context);
  },
});
