/** A record gets its MQTT topic or Kafka key as it enters the outbox. One that waits follows the sink's new settings. */
import { unpack } from 'msgpackr';
import type { Sink } from '../connector/connector.js';
import { createEncoder } from '../formats/encoder.js';
import type { OutputRecord } from '../storage/output-records.js';
import type { SinkSpec } from '../workflow/spec.js';
import { templateMatcher } from '../workflow/topics.js';

type RoutedSpec = Extract<SinkSpec, { type: 'mqtt' | 'kafka' }>;

export function rerouting(spec: RoutedSpec, sink: Sink): Sink {
  if (spec.type === 'kafka' && spec.key === undefined) return sink;
  const current = spec.type === 'mqtt' ? templateMatcher(spec.topic) : /./s;
  const { route } = createEncoder(spec);
  const routeOf = (record: OutputRecord): string => {
    try {
      return route(decoded(record.payload));
    } catch {
      // It lacks a field that the new settings need, and goes where it was meant to.
      return record.route;
    }
  };
  return {
    open: (mark) => sink.open(mark),
    close: () => sink.close(),
    write(records, receipt) {
      for (const record of records) {
        if (current.test(record.route)) continue;
        // In place, as the receipt knows it by its identity. A stored record's own `route` has no setter.
        Object.defineProperty(record, 'route', { value: routeOf(record), configurable: true });
      }
      return sink.write(records, receipt);
    },
  };
}

/** Its format may have changed too. Gives nothing for plain text. */
function decoded(payload: Buffer): unknown {
  for (const decode of [(): unknown => JSON.parse(payload.toString()), (): unknown => unpack(payload)]) {
    try {
      return decode();
    } catch {
      // It is in another format.
    }
  }
  return undefined;
}
