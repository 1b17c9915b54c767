/** What the Kafka source and sink declare alike, and the check that the client library takes their settings. */

import { ContraflowError, messageOf, type Problem } from '../base/errors.js';
import type { CheckContext } from '../connector/define.js';
import type { Path, SettingProblem } from '../workflow/graph.js';
import { brokers, settings } from '../workflow/schema/workflow.js';
import type { KafkaConnectionSpec, Traits, WorkflowSpec } from '../workflow/spec.js';
import { connectionOf, loadKafka, settingsOf } from './session.js';

export const kafkaConnection = { brokers: brokers.optional(), settings: settings.optional() };

export const KAFKA_DOCS = {
  brokers: "Kafka's brokers. Left out: the cluster's.",
  settings: "librdkafka's settings, such as those for TLS and SASL.",
};

export const KAFKA_TRAITS: Traits = {
  paths: { settings: 'librdkafka' },
  fallback: { setting: 'brokers', to: 'cluster' },
};

/** Refuses what no retry could mend: a missing client, or a setting that it does not take. It opens no connection. */
export function checkKafkaConnector(own: Partial<KafkaConnectionSpec>, { workflow, path }: CheckContext): void {
  const ownerOf = (key: string): Path => (own.settings?.[key] === undefined ? ['cluster'] : path);
  checkConnection(() => connectionOf(own, workflow.cluster), [...path, 'type'], ownerOf);
}

/** The same for the `cluster` block, which `run` has no need of. */
export function checkClusterKafka({ cluster }: WorkflowSpec): void {
  const path = ['cluster'];
  if (cluster)
    checkConnection(
      () => cluster,
      path,
      () => path,
    );
}

/** `ownerOf` says under what a setting was written. */
function checkConnection(connection: () => KafkaConnectionSpec, at: Path, ownerOf: (key: string) => Path): void {
  let setting = at;
  try {
    const { Producer } = loadKafka();
    const { brokers, settings = {} } = connection();
    for (const [key, value] of Object.entries(settings)) {
      setting = [...ownerOf(key), 'settings', key];
      new Producer(settingsOf({ brokers, settings: { [key]: value } }), {});
    }
  } catch (cause) {
    const problem: Problem =
      cause instanceof ContraflowError
        ? cause.problems[0]
        : { message: `a Kafka setting is refused: ${messageOf(cause)}`, hint: "Settings take librdkafka's names." };
    const placed: SettingProblem = { ...problem, setting };
    throw new ContraflowError('KAFKA_FAILED', placed, { cause });
  }
}
