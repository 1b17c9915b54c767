import { ContraflowError } from '../errors.js';
import { type Connection, dial, stableClientId } from '../mqtt/connection.js';
import { resolveEndpoint } from '../mqtt/endpoint.js';
import { PublishWindow } from '../mqtt/publish-window.js';
import { PublishingWire } from '../mqtt/publishing-wire.js';
import type { ConnectorContext, Sink } from '../runtime/connectors.js';
import type { MqttSinkSpec } from '../workflow/spec.js';
import { EmbeddedSink } from './mqtt-embedded.js';

export function createMqttSink(spec: MqttSinkSpec, context: ConnectorContext): Sink {
  return spec.url === undefined ? new EmbeddedSink(spec, context) : remoteSink(spec, context);
}

/** One connection with a clean session: the outbox, not the client, remembers what is still to be sent. */
function remoteSink(spec: MqttSinkSpec, context: ConnectorContext): Sink {
  const closing = new AbortController();
  let connection: Connection<PublishingWire> | undefined;
  let window: PublishWindow | undefined;
  return {
    async open() {
      const endpoint = await resolveEndpoint(spec, 'SINK_FAILED');
      connection = await dial(endpoint, {
        version: spec.version,
        keepalive: spec.keepalive,
        clientId: spec.clientId ?? stableClientId(context),
        clean: true,
        wrap: (socket, level) => new PublishingWire(socket, level),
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
          const { id, route: topic, payload, traceparent } = record;
          const userProperties = traceparent ? ['id', id, 'traceparent', traceparent] : ['id', id];
          const message = { topic, payload, qos, retain, userProperties };
          const onAnswer = (refusal?: string): void => {
            answered[index] = 1;
            if (refusal) receipt.reject(record, refusal);
          };
          if (window.isFull) await window.publish(message, onAnswer);
          else window.send(message, onAnswer);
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
