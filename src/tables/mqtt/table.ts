/** The table of a broker's retained messages, with a row for each topic. */

import { defineTable } from '../../connector/define.js';
import { MQTT_DOCS, MQTT_TRAITS, mqttConnection, mqttConnectionRules } from '../../mqtt/settings.js';
import { tableKeys } from '../../workflow/schema/nodes.js';
import { mapping, text } from '../../workflow/schema/values.js';
import { sharePrefixOf, topicPatternProblem } from '../../workflow/topics.js';

const topic = text('a topic filter such as "fleet/{vehicle}/info"', (pattern) =>
  sharePrefixOf(pattern) ? 'a shared subscription gets no retained messages' : topicPatternProblem(pattern),
);

const { qos: _qos, ...connection } = mqttConnection;

export const mqttTable = defineTable({
  description: 'Has a row for each retained message under a topic filter.',
  settings: mapping({ ...tableKeys('mqtt', '1s'), topic, ...connection }, mqttConnectionRules),
  docs: {
    ...MQTT_DOCS,
    topic: 'A filter. Its {name} levels match like +, and become the key and fields of the row.',
    key: 'The field that tells its rows apart. Left out: the {name} levels of the topic.',
    every: 'How long changes gather before they take effect.',
    clientId: 'Left out: a random id.',
  },
  ...MQTT_TRAITS,
  async open(spec, context) {
    if (spec.url === undefined) return new (await import('./embedded.js')).EmbeddedTable(spec.topic, context);
    return (await import('./remote.js')).openRemoteTable(spec, context);
  },
});
