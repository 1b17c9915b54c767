import type { ConnectorContext, LiveSource } from '../../connector/connector.js';
import type { MqttSourceSpec } from '../../workflow/spec.js';
import { embeddedSource } from './embedded-source.js';
import { RemoteSource } from './remote-source.js';

export { holdEmbeddedBrokers } from '../../mqtt/intake.js';

export function createMqttSource(spec: MqttSourceSpec, context: ConnectorContext): LiveSource {
  return spec.url === undefined ? embeddedSource(spec, context) : new RemoteSource(spec, context);
}
