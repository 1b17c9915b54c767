/** The MQTT source. It subscribes at the broker at its `url`, or else takes messages from the embedded broker. */

import { isDeepStrictEqual } from 'node:util';
import type { ConnectorContext } from '../../connector/connector.js';
import { defineSource, type Listener } from '../../connector/define.js';
import { type BrokerLease, leaseEmbeddedBroker } from '../../mqtt/broker/broker.js';
import { sourceTopics } from '../../mqtt/broker/intake.js';
import {
  MQTT_DOCS,
  MQTT_TRAITS,
  type MqttSourceSpec,
  mqttConnection,
  mqttConnectionRules,
} from '../../mqtt/settings.js';
import { usesEmbeddedBroker } from '../../workflow/connectors.js';
import { profileFacts } from '../../workflow/profiles.js';
import {
  messageSourceRules,
  payloadKeys,
  sourceKeys,
  topicFilters,
  withFormat,
} from '../../workflow/schema/connectors.js';
import { duration, mapping, oneOf } from '../../workflow/schema/values.js';
import { sharedOverlapProblem } from '../../workflow/topics.js';
import { RemoteSource } from './remote.js';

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
  open: (spec, context) => (spec.url === undefined ? embeddedSource(spec, context) : new RemoteSource(spec, context)),
});

/** Takes messages from the embedded broker as they come in, with no client in between. */
function embeddedSource(spec: MqttSourceSpec, context: ConnectorContext): Listener {
  const { workflow, name } = context;
  let attached: { lease: BrokerLease; detach(): Promise<void> } | undefined;
  return {
    async start(inlet) {
      const lease = leaseEmbeddedBroker(context);
      // Attached before the port opens, so that the first message finds it.
      attached = { lease, detach: lease.broker.intake.attach({ workflow, name, ...sourceTopics(spec.topic), inlet }) };
      await lease.ready;
      inlet.connected(true);
    },
    async close() {
      if (!attached) return;
      const { lease, detach } = attached;
      attached = undefined;
      const detached = detach();
      if (!restartsOnSameBroker(spec, context)) return detached.then(lease.release);
      // Clients stay connected, and what they publish meanwhile waits for the source's new settings.
      lease.broker.intake.expect(workflow, name);
      void lease.broker.intake.sourcesAttached().then(lease.release);
      return detached;
    },
  };
}

function restartsOnSameBroker(spec: MqttSourceSpec, { name, broker, currentSpec }: ConnectorContext): boolean {
  const now = currentSpec?.();
  const next = now?.sources[name];
  if (!now || !next || !usesEmbeddedBroker('sources', next) || next.site !== spec.site) return false;
  const sameAddress = now.broker.host === broker.host && now.broker.port === broker.port;
  return sameAddress && !isDeepStrictEqual([next, now.broker], [spec, broker]);
}
