import { ID_HEADER, Writer } from '../kafka/writers.js';
import type { ConnectorContext, Sink } from '../runtime/connectors.js';
import type { KafkaConnectionSpec, KafkaSinkSpec } from '../workflow/spec.js';

export function createKafkaSink(spec: KafkaSinkSpec, context: ConnectorContext): Sink {
  const connection = spec.brokers
    ? { brokers: spec.brokers, settings: spec.settings ?? {} }
    : (context.kafka as KafkaConnectionSpec);
  let writer: Promise<Writer> | undefined;
  return {
    async open() {
      writer = Writer.open(connection);
      await writer;
      return undefined;
    },
    async write(records) {
      const open = await (writer as Promise<Writer>);
      await Promise.all(
        records.map(({ id, route, payload }) =>
          open.send({ topic: spec.topic, key: route || undefined, value: payload, headers: [{ [ID_HEADER]: id }] }),
        ),
      );
      return undefined;
    },
    async close() {
      await (await writer?.catch(() => undefined))?.close();
    },
  };
}
