import { isDeepStrictEqual } from 'node:util';
import type { ConnectorContext, LiveSource } from '../../connector/connector.js';
import { type BrokerLease, leaseEmbeddedBroker } from '../../mqtt/broker/broker.js';
import { sourceTopics } from '../../mqtt/broker/intake.js';
import type { MqttSourceSpec } from '../../workflow/spec.js';
import { RemoteSource } from './remote.js';

export { holdEmbeddedBrokers } from '../../mqtt/broker/intake.js';

export function createMqttSource(spec: MqttSourceSpec, context: ConnectorContext): LiveSource {
  return spec.url === undefined ? embeddedSource(spec, context) : new RemoteSource(spec, context);
}

/** Takes messages from the embedded broker as they come in, with no client in between. */
export function embeddedSource(spec: MqttSourceSpec, context: ConnectorContext): LiveSource {
  const { workflow, name } = context;
  let attached: { lease: BrokerLease; detach(): Promise<void> } | undefined;
  return {
    kind: 'live',
    async start(inlet) {
      const lease = leaseEmbeddedBroker(context);
      // Attached before the port opens, so that the first message finds it.
      attached = { lease, detach: lease.broker.intake.attach({ workflow, name, ...sourceTopics(spec.topic), inlet }) };
      await lease.ready;
      inlet.connected(true);
    },
    async stop() {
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
  if (!now || next?.type !== 'mqtt' || next.url || next.site !== spec.site) return false;
  const sameAddress = now.broker.host === broker.host && now.broker.port === broker.port;
  return sameAddress && !isDeepStrictEqual([next, now.broker], [spec, broker]);
}
