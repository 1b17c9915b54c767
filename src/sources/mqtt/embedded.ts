/** The MQTT source on the embedded broker. It takes messages as they come in, with no client in between. */
import { isDeepStrictEqual } from 'node:util';
import type { ConnectorContext, Listener } from '../../connector/define.js';
import { type BrokerLease, leaseEmbeddedBroker } from '../../mqtt/broker/broker.js';
import { sourceTopics } from '../../mqtt/broker/intake.js';
import type { MqttSourceSpec } from '../../mqtt/settings.js';
import { usesEmbeddedBroker } from '../../workflow/connectors.js';

export function embeddedSource(spec: MqttSourceSpec, context: ConnectorContext): Listener {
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
