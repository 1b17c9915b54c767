/** The JSON Schema of workflow files, for editors. Rules between keys, and those of the graph, are left to `check`. */

import * as z from 'zod';
import { type BuiltInConnector, builtInConnectors, isConnectorSection } from '../connectors.js';
import { type Form, formOf } from './values.js';
import { workflowSchema } from './workflow.js';

export type JsonSchema = Record<string, unknown>;
type Part = z.core.$ZodType;

export function workflowJsonSchema(): JsonSchema {
  return {
    // The newest draft that every editor reads.
    $schema: 'http://json-schema.org/draft-07/schema#',
    title: 'Contraflow workflow',
    ...jsonSchemaOf(workflowSchema()),
    patternProperties: { '^(x-|\\$schema$)': { description: 'Ignored. An x- key is a place for YAML anchors.' } },
  };
}

/** `path` holds the fixed keys above the value. Throws for a transform that is not made of the building blocks. */
export function jsonSchemaOf(schema: Part, path: string[] = []): JsonSchema {
  const form = formOf(schema);
  if (form) return ofForm(form, path);
  const { $schema: _, ...plain } = z.toJSONSchema(schema);
  return plain;
}

/** Any value may come from the environment. */
const orVariable = (pattern: string): string => `^\\s*(${pattern})\\s*$|\\$\\{`;
const anyCase = (words: readonly string[]): string =>
  words.join('|').replace(/[a-z]/g, (letter) => `[${letter}${letter.toUpperCase()}]`);

const FLAG_WORDS = ['true', 'false', 'yes', 'no', 'on', 'off', '1', '0'];
const DURATION = '0|(\\d+(\\.\\d+)?\\s*[mshdMSHD][a-zA-Z]*\\s*)+';

function ofForm(form: Form, path: string[]): JsonSchema {
  const description = 'expected' in form ? `Takes ${form.expected}.` : undefined;
  switch (form.kind) {
    case 'text':
      return { description, type: ['string', 'number', 'boolean'] };
    case 'integer':
      return {
        description,
        type: ['integer', 'string'],
        minimum: form.min,
        maximum: form.max,
        pattern: orVariable('\\+?\\d+'),
      };
    case 'flag':
      return {
        description,
        type: ['boolean', 'integer', 'string'],
        minimum: 0,
        maximum: 1,
        pattern: orVariable(anyCase(FLAG_WORDS)),
      };
    case 'duration':
      // Only 0 needs no unit.
      return { description, type: ['string', 'integer'], minimum: 0, maximum: 0, pattern: orVariable(DURATION) };
    case 'choice':
      return { anyOf: [{ enum: form.choices }, { type: 'string', pattern: orVariable(anyCase(form.choices)) }] };
    case 'either': {
      const options = form.options.map((option) => jsonSchemaOf(option, path));
      return options.length === 1 ? options[0] : { description: options[0].description, anyOf: options };
    }
    case 'list': {
      const item = jsonSchemaOf(form.item, path);
      const minItems = form.mayBeEmpty ? 0 : 1;
      return { description: 'Takes one entry or a list.', anyOf: [item, { type: 'array', minItems, items: item }] };
    }
    case 'named': {
      const item = jsonSchemaOf(form.item, path);
      return { type: 'object', additionalProperties: z.safeParse(form.item, null).success ? orEmpty(item) : item };
    }
    case 'mapping':
      return {
        ...ofMapping(form.shape, path),
        additionalProperties: form.others ? orEmpty(jsonSchemaOf(form.others, [...path, '*'])) : false,
      };
    case 'byType':
      return ofTypes(form, path);
  }
}

export function requiredKeys(shape: z.ZodRawShape): string[] {
  return Object.keys(shape).filter((key) => !z.safeParse(shape[key], undefined).success);
}

function ofMapping(shape: z.ZodRawShape, path: string[]): JsonSchema {
  const required = requiredKeys(shape);
  const properties = Object.entries(shape).map(([key, part]) => {
    const value = jsonSchemaOf(part, [...path, key]);
    const { defaultValue } = part._zod.def as { defaultValue?: unknown };
    const description = [meaningOf([...path, key]), value.description].filter(Boolean).join(' ');
    const shown = typeof defaultValue === 'object' ? undefined : defaultValue;
    return [key, { ...(required.includes(key) ? value : orEmpty(value)), description, default: shown }];
  });
  return { type: 'object', properties: Object.fromEntries(properties), required, ...('sql' in shape && NEEDS_INPUTS) };
}

/** Only a query names its own. */
const NEEDS_INPUTS = {
  anyOf: [
    { required: ['from'] },
    { required: ['sql'] },
    { required: ['module'], properties: { module: { type: 'string', pattern: '\\.[sS][qQ][lL]$' } } },
  ],
};

function ofTypes({ schemas, other }: Extract<Form, { kind: 'byType' }>, path: string[]): JsonSchema {
  const names = Object.keys(schemas);
  const type = ofForm({ kind: 'choice', choices: names }, path);
  const branch = (isType: JsonSchema, schema: JsonSchema): JsonSchema => ({
    if: { required: ['type'], properties: { type: { type: 'string', ...isType } } },
    // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
    then: schema,
  });
  const allOf = names.map((name) => {
    const { description } = connectorAt([...path, name]) ?? {};
    return branch(
      { pattern: `^${anyCase([name])}$` },
      { description, ...jsonSchemaOf(schemas[name], [...path, name]) },
    );
  });
  if (other) {
    const isOther = { type: 'string', pattern: other.pattern.source };
    (type.anyOf as JsonSchema[]).push(isOther);
    allOf.push(branch(isOther, jsonSchemaOf(other.schema, path)));
  }
  const description = meaningOf([...path, 'type']);
  return { type: 'object', required: ['type'], properties: { type: { ...type, description } }, allOf };
}

function connectorAt([section, type]: string[]): BuiltInConnector | undefined {
  if (!isConnectorSection(section)) return undefined;
  const connectors = builtInConnectors()[section];
  return Object.hasOwn(connectors, type) ? connectors[type] : undefined;
}

/** A key that is left empty counts as left out. */
function orEmpty(schema: JsonSchema): JsonSchema {
  if (Array.isArray(schema.anyOf)) return { ...schema, anyOf: [...schema.anyOf, { type: 'null' }] };
  return schema.type ? { ...schema, type: [schema.type, 'null'].flat() } : schema;
}

/** What an editor says of each key. A name holds the key, after as many of the keys and types above it as it needs. */
const MEANINGS: Record<string, string> = {
  name: "The workflow's name. Left out: the file's.",
  broker: 'The embedded broker, which serves each MQTT source and sink that has no url.',
  'broker.host': 'Where it listens.',
  'broker.port': 'The port that it listens on.',
  'broker.users': 'Who may connect: each with a password, or with a map of password, publish and subscribe.',
  'users.password': "The user's password; best read from an environment variable.",
  'users.publish': "Where the user may publish. {user} is the user's name. Left out: where a source listens.",
  'users.subscribe': "What the user may subscribe to. {user} is the user's name. Left out: nothing.",
  latency: 'How long messages may gather before they are processed. Longer saves CPU. Left out: 100ms.',
  storage: 'How much disk the workflow may take, and how often it syncs.',
  journal: 'The budget for messages that have come in.',
  outbox: 'The budget for records that wait for a sink.',
  deadLetters: 'The budget for what failed.',
  bundles: 'The budget for the code of past versions.',
  history: "For how long messages are kept for a replay, within the journal's budget. 0 keeps none. Left out: 24h.",
  syncInterval: 'The longest that an acknowledgement waits for its sync. Longer saves disk writes.',
  size: 'The most that is kept.',
  whenFull: 'Whether to refuse what is new, drop what is oldest, or drop only dead letters that are unreadable.',

  sources: 'Where messages come from, by name.',
  tables: 'Rows that services look things up in, and that may change while they run, by name.',
  'tables.type': 'A built-in table, or your own by its path or package. It decides which other keys apply.',
  'tables.site': 'In a cluster, only a node of this site reads it.',
  'tables.*.site': 'In a cluster, only a node of this site reads it.',
  'tables.key': 'The field that tells its rows apart. Left out: id.',
  'tables.*.key': 'The field that tells its rows apart. Left out: id.',
  'tables.every': 'The pause between two reads.',
  'tables.*.every': 'The pause between two reads.',
  services: 'What processes them, by name.',
  'services.tables': 'The names of the tables that it reads.',
  sinks: 'Where records go, by name.',
  type: 'Decides which other keys apply.',
  'sources.type': 'A built-in source, or your own by its path or package. It decides which other keys apply.',
  'sinks.type': 'A built-in sink, or your own by its path or package. It decides which other keys apply.',
  site: 'Keeps it on one of the sites under scheduling.',
  format: 'How payloads are encoded.',

  proto: 'The schema of protobuf payloads.',
  message: 'The type of protobuf payloads.',
  protoDefaults: 'Whether an absent protobuf field gets its default value.',
  profile: 'Turns a known feed into VehicleFix records.',
  fields: 'Maps any other feed onto VehicleFix records.',
  'fields.*': 'Where this field is found in a message.',
  'fields.*.from': 'Where it is found.',
  'fields.*.value': 'A constant, in place of from.',
  'fields.*.type': "What a sensor's value is read as. Left out: as it was sent.",
  'fields.*.scale': 'What the value is multiplied by.',
  'fields.*.offset': 'What is added after the scale.',
  'time.from': 'The field with the event time, or a list of the date and the clock.',
  'time.value': 'A constant, in place of from.',
  'time.epoch': 'What a time with a unit counts from. Left out: 1970.',
  'time.year': 'For dates that have none.',
  unit: 'What the feed measures it in.',
  time: "The field with the event time. Left out: the profile's, else the arrival time.",
  timezone: 'For timestamps with no zone. Left out: UTC.',
  dateOrder: 'For dates such as 01/02/2026.',
  decimal: 'The decimal mark of numbers written as text.',
  lateness: 'How far the watermark trails the newest event time. A file with none is sorted first.',
  maxAhead: 'A record this far ahead of its arrival, and of most senders, is a dead letter.',
  idleTimeout: 'Once a source has been silent for this long, its windows close.',
  dedupe: 'The fields that identify a record which its sender publishes twice.',
  dedupeFor: 'How long dedupe remembers.',

  tls: 'Certificates for an encrypted connection.',
  cert: 'The certificate to present.',
  'tls.key': "The certificate's private key.",
  brokers: "Kafka's brokers.",
  settings: "librdkafka's settings, such as those for TLS and SASL.",

  from: 'The sources and services that it reads.',
  node: 'What is read; SERVICE.OUTPUT is a side output.',
  as: 'Renames the input.',
  share: 'How much of the stream takes this edge.',
  by: 'Records with the same value here take the same edge.',
  module: 'Your own code. Give this, use or sql.',
  use: 'Code that comes with Contraflow. Give this, module or sql.',
  sql: 'A query, whose FROM names its inputs. Give this, module or use.',
  functions: 'A module whose exported functions the query can call.',
  'services.params': "Passed to the service. { $file: PATH } gives a file's content.",
  replicas: 'The size of its pool. Left out: the scheduler decides.',
  min: 'The fewest replicas.',
  max: 'The most replicas.',
  maxKeys: 'How many keys may hold state.',

  scheduling: 'Who sizes the pools, to what objective, and where.',
  scheduler: 'What sizes the pools.',
  'scheduling.params': 'Passed to the scheduler.',
  objective: 'What the scheduler aims for: a lag or a throughput.',
  lag: 'The longest that a message should wait.',
  throughput: 'The rate to keep up.',
  priority: "The workflow's weight when capacity is short.",
  policy: 'Which site a new replica comes from.',
  budget: 'For replicas and egress together.',
  sites: 'Where replicas can run, by name. The first is home.',
  slots: 'How many replicas it holds.',
  price: 'Of one replica.',
  boot: 'How long a new replica takes to be ready.',
  egress: 'The price of data that leaves the site.',

  cluster: 'The Kafka on which `contraflow node` runs the workflow across machines.',
  prefix: 'Begins the name of each topic, group and transaction. Left out: contraflow.NAME.',
  partitions: 'Into how many tasks the work is cut.',
  replication: 'How many copies Kafka keeps of each topic.',
  retention: 'How long Kafka keeps the journal, outboxes and dead letters.',
  providers: "What starts and stops each site's nodes.",
  'providers.*.slots': 'How many replicas each node holds.',
  'providers.*.timeout': "How long a node may take to come up, beyond the site's boot.",
  workers: 'The most threads of each node.',
  'command.start': 'Run to add a node.',
  'command.stop': 'Run to release a node.',
  namespace: 'Where the scaled object is.',
  statefulSet: 'The object to scale. Give this or deployment.',
  deployment: 'The object to scale. Give this or statefulSet.',
  kubeconfig: "Left out: the usual one, or the pod's service account.",
  context: 'Left out: the current one.',
};

const BY_LENGTH = Object.keys(MEANINGS)
  .map((name) => name.split('.'))
  .sort((a, b) => b.length - a.length);

/** A connector's own docs come first. Then the longest name that fits the end of `path` wins. A `*` fits any key. */
function meaningOf(path: string[]): string {
  const own = connectorAt(path)?.docs?.[path.slice(2).join('.')];
  if (own) return own;
  const name = BY_LENGTH.find((keys) => keys.every((key, at) => key === '*' || key === path.at(at - keys.length)));
  if (!name) throw new Error(`The key ${path.join('.')} has no entry in MEANINGS`);
  return MEANINGS[name.join('.')];
}
