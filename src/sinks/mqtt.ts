import { ContraflowError } from '../errors.js';
import { type Connection, dial, stableClientId } from '../mqtt/connection.js';
import { resolveEndpoint } from '../mqtt/endpoint.js';
import { PublishWindow } from '../mqtt/publish-window.js';
import { Wire } from '../mqtt/wire.js';
import type { ConnectorContext, Sink } from '../runtime/connectors.js';
import type { OutputRecord } from '../storage/output-records.js';
import type { MqttSinkSpec } from '../workflow/spec.js';
import { EmbeddedSink } from './mqtt-embedded.js';

export function createMqttSink(spec: MqttSinkSpec, context: ConnectorContext): Sink {
  return spec.url === undefined ? new EmbeddedSink(spec, context) : remoteSink(spec, context);
}

/** Of an MQTT 5 PUBLISH with the user property `id`. */
function packetSize({ id, route, payload }: OutputRecord, qos: number): number {
  const withLength = (size: number): number => size + Math.ceil(Math.log2(size + 1) / 7);
  const properties = withLength(7 + Buffer.byteLength(id));
  return 1 + withLength(2 + Buffer.byteLength(route) + 2 * qos + properties + payload.length);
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
    async write(records, receipt) {
      if (!window || closing.signal.aborted) throw new ContraflowError('SINK_FAILED', 'The sink is not open.');
      const { qos, retain } = spec;
      const limit = connection?.connack.properties?.maximumPacketSize;
      for (const record of records) {
        const reject = (cause: string): void => receipt.reject(record, cause);
        // The broker would hang up on it, each time that it was sent.
        if (limit && packetSize(record, qos) > limit) {
          reject(`The message takes ${packetSize(record, qos)} bytes, but the broker's limit is ${limit}`);
          continue;
        }
        const properties = connection?.level === 5 ? { userProperties: { id: record.id } } : undefined;
        await window.publish(record.route, record.payload, { qos, retain, properties }, reject);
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
