import { type BrokerLease, leaseEmbeddedBroker } from '../../mqtt/broker-lease.js';
import type { ConnectorContext, LiveSource } from '../../runtime/connectors.js';
import type { MqttSourceSpec } from '../../workflow/spec.js';
import { topicMatcher } from '../../workflow/topic-pattern.js';

/** Takes messages from the embedded broker as they come in, with no client in between. */
export function embeddedSource(spec: MqttSourceSpec, { broker, workflow, name, log }: ConnectorContext): LiveSource {
  let lease: BrokerLease | undefined;
  let detach: (() => Promise<void>) | undefined;
  return {
    kind: 'live',
    async start(inlet) {
      const matches = topicMatcher(spec.topic);
      lease = leaseEmbeddedBroker({ workflow, broker, log });
      // Attached before the port opens, so that the first message finds it.
      detach = lease.broker.intake.attach({ workflow, name, matches, inlet });
      await lease.ready;
      inlet.connected(true);
    },
    async stop() {
      await detach?.();
      await lease?.release();
    },
  };
}
