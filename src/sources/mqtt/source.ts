/** The MQTT source. It subscribes at the broker at its `url`, or else takes messages from the embedded broker. */

import { defineSource } from '../../connector/define.js';
import { MQTT_DOCS, MQTT_TRAITS, mqttConnection, mqttConnectionRules } from '../../mqtt/settings.js';
import { profileFacts } from '../../workflow/feeds.js';
import { messageSourceRules, payloadKeys, sourceKeys, topicFilters, withFormat } from '../../workflow/schema/nodes.js';
import { duration, mapping, oneOf } from '../../workflow/schema/values.js';
import { sharedOverlapProblem } from '../../workflow/topics.js';

const settings = mapping(
  {
    type: oneOf(['mqtt']),
    topic: topicFilters.optional(),
    ...payloadKeys,
    ...mqttConnection,
    sessionExpiry: duration('49710d').prefault('7d'),
    ...sourceKeys,
  },
  (given, refuse) => {
    messageSourceRules(given, refuse);
    mqttConnectionRules(given, refuse);
    const overlap = sharedOverlapProblem(topicFilters.safeParse(given.topic).data ?? []);
    if (overlap) refuse(overlap, 'Give both the same $share/GROUP/, or neither.', ['topic']);
    if (given.topic !== undefined || given.profile !== undefined) return;
    const hint = 'Give it a filter such as fleet/{vehicle}/telemetry. A lone "#" needs quotes, or it is a comment.';
    refuse('is missing', hint, ['topic']);
  },
).transform((source) => ({
  ...withFormat(source),
  topic: [...(source.topic ?? profileFacts(source.profile)?.topic ?? [])],
}));

export const mqttSource = defineSource({
  description: 'Subscribes to MQTT topics.',
  settings,
  docs: {
    ...MQTT_DOCS,
    topic: 'Filters. A {name} level matches like + and becomes a field.',
    sessionExpiry: 'How long the broker keeps the session; 0 is a clean session.',
  },
  ...MQTT_TRAITS,
  topics: 'topic',
  async open(spec, context) {
    if (spec.url === undefined) return (await import('./embedded.js')).embeddedSource(spec, context);
    return new (await import('./remote.js')).RemoteSource(spec, context);
  },
});
