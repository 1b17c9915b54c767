import { ContraflowError } from '../errors.js';
import { type Connection, dial, stableClientId } from '../mqtt/connection.js';
import { resolveEndpoint } from '../mqtt/endpoint.js';
import { PublishWindow } from '../mqtt/publish-window.js';
import { Wire } from '../mqtt/wire.js';
import type { ConnectorContext, Sink } from '../runtime/connectors.js';
import type { MqttSinkSpec } from '../workflow/spec.js';
import { EmbeddedSink } from './mqtt-embedded.js';

export function createMqttSink(spec: MqttSinkSpec, context: ConnectorContext): Sink {
  return spec.url === undefined ? new EmbeddedSink(spec, context) : remoteSink(spec, context);
}

/** One connection with a clean session: the outbox, not the client, remembers what is still to be sent. */
function remoteSink(spec: MqttSinkSpec, context: ConnectorContext): Sink {
  const closing = new AbortController();
  let connection: Connection | undefined;
  let window: PublishWindow | undefined;
  return {
    async open() {
      const endpoint = await resolveEndpoint(spec, 'SINK_FAILED');
      connection = await dial(endpoint, {
        version: spec.version,
        keepalive: spec.keepalive,
        clientId: spec.clientId ?? stableClientId(context),
        clean: true,
        wrap: (socket) => new Wire(socket),
        signal: closing.signal,
      });
      if (closing.signal.aborted) await connection.end();
      window = new PublishWindow(connection, endpoint.label, 'SINK_FAILED');
      return undefined;
    },
    async write(records) {
      if (!window || closing.signal.aborted) throw new ContraflowError('SINK_FAILED', 'The sink is not open.');
      const { qos, retain } = spec;
      for (const record of records) {
        const properties = connection?.level === 5 ? { userProperties: { id: record.id } } : undefined;
        await window.publish(record.route, record.payload, { qos, retain, properties });
      }
      await window.drained();
      return undefined;
    },
    async close() {
      closing.abort();
      await connection?.end();
    },
  };
}
