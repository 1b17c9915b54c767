import { ContraflowError, messageOf, type Place, type Problem } from '../base/errors.js';
import type { Path } from '../workflow/graph.js';
import type { KafkaConnectionSpec, WorkflowSpec } from '../workflow/spec.js';
import { loadKafka } from './library.js';
import { connectionOf, settingsOf } from './session.js';

type PlaceOf = (path: Path) => Place;

/** Refuses what no retry could mend: a missing client, or a setting that it does not take. It opens no connection. */
export function checkKafkaConnectors(spec: WorkflowSpec, placeOf?: PlaceOf): void {
  for (const section of ['sources', 'sinks'] as const) {
    for (const [name, node] of Object.entries(spec[section])) {
      if (node.type !== 'kafka') continue;
      const owner = (key: string): Path => (node.settings?.[key] === undefined ? ['cluster'] : [section, name]);
      check(() => connectionOf(node, spec.cluster), [section, name, 'type'], owner, placeOf);
    }
  }
}

/** The same, and for the `cluster` block too, which `run` has no need of. */
export function checkKafka(spec: WorkflowSpec, placeOf?: PlaceOf): void {
  const { cluster } = spec;
  checkKafkaConnectors(spec, placeOf);
  if (cluster)
    check(
      () => cluster,
      ['cluster'],
      () => ['cluster'],
      placeOf,
    );
}

/** `owner` says under what a setting was written. */
function check(connection: () => KafkaConnectionSpec, at: Path, owner: (key: string) => Path, placeOf?: PlaceOf): void {
  let path = at;
  try {
    const { Producer } = loadKafka();
    const { brokers, settings = {} } = connection();
    for (const [key, value] of Object.entries(settings)) {
      path = [...owner(key), 'settings', key];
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
