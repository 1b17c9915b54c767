import { ContraflowError } from '../errors.js';
import { type Connection, dial, stableClientId } from '../mqtt/connection.js';
import { resolveEndpoint } from '../mqtt/endpoint.js';
import { PublishWindow } from '../mqtt/publish-window.js';
import { Wire } from '../mqtt/wire.js';
import type { ConnectorContext, Sink } from '../runtime/connectors.js';
import type { MqttSinkSpec } from '../workflow/spec.js';
import { EmbeddedSink } from './mqtt-embedded.js';
import { SinkWire } from './mqtt-wire.js';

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
        wrap: (socket, level) => (level === 5 ? new SinkWire(socket) : new Wire(socket)),
        signal: closing.signal,
      });
      if (closing.signal.aborted) await connection.end();
      window = new PublishWindow(connection, endpoint.label, 'SINK_FAILED');
      return undefined;
    },
    async write(records, receipt) {
      if (!window || closing.signal.aborted) throw new ContraflowError('SINK_FAILED', 'The sink is not open.');
      const { qos, retain } = spec;
      const answered = new Uint8Array(records.length + 1);
      try {
        for (const [index, record] of records.entries()) {
          const { traceparent } = record;
          const properties =
            connection?.level === 5
              ? { userProperties: { id: record.id, ...(traceparent && { traceparent }) } }
              : undefined;
          await window.publish(record.route, record.payload, { qos, retain, properties }, (refusal) => {
            answered[index] = 1;
            if (refusal) receipt.reject(record, refusal);
          });
        }
        await window.drained();
      } catch (error) {
        // A broker may hang up after a refusal, so the next connection must start past that record.
        const settled = answered.indexOf(0);
        if (settled > 0) await receipt.settled(settled);
        throw error;
      }
      return undefined;
    },
    async close() {
      closing.abort();
      await connection?.end();
    },
  };
}
