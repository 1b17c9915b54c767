import { ContraflowError, messageOf, type Place, type Problem } from '../errors.js';
import type { Path } from '../workflow/graph.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { settingsOf } from './connection.js';
import { loadKafka } from './library.js';
import { connectionOf } from './session.js';

/** Refuses what no retry could mend: a missing client, or a setting that it does not take. It opens no connection. */
export function checkKafkaConnectors(spec: WorkflowSpec, placeOf?: (path: Path) => Place): void {
  for (const section of ['sources', 'sinks'] as const) {
    for (const [name, node] of Object.entries(spec[section])) {
      if (node.type !== 'kafka') continue;
      let path: Path = [section, name, 'type'];
      try {
        const { Producer } = loadKafka();
        const { brokers, settings } = connectionOf(node, spec.cluster);
        for (const [key, value] of Object.entries(settings)) {
          path = node.settings?.[key] === undefined ? ['cluster', 'settings', key] : [section, name, 'settings', key];
          new Producer(settingsOf({ brokers, settings: { [key]: value } }), {});
        }
      } catch (cause) {
        const problem: Problem =
          cause instanceof ContraflowError
            ? cause.problems[0]
            : { message: `a Kafka setting is refused: ${messageOf(cause)}`, hint: "Settings take librdkafka's names." };
        throw new ContraflowError('KAFKA_FAILED', { ...problem, place: placeOf?.(path) }, { cause });
      }
    }
  }
}
