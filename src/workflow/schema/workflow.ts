/**
 * The schema of a whole workflow file, and the way back from a spec to what a file would say, so that one schema
 * checks both.
 */

import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import type { Problem } from '../../base/errors.js';
import { KEY_GROUPS } from '../../base/key-groups.js';
import { isLoopback } from '../../base/listening.js';
import { BYTES_IN } from '../../base/quantities.js';
import { builtInConnectors, DERIVED_KEYS, isConnectorSection, type Registry } from '../connectors.js';
import { isRecord } from '../field-reader.js';
import type { Path } from '../graph.js';
import type { BrokerSpec, BrokerUser, Budget, ClusterSpec, StorageSpec, WorkflowSpec } from '../spec.js';
import { userFilterProblem } from '../topics.js';
import { edge, edges, service, sinkSchema, sourceSchema, tableSchema } from './nodes.js';
import { providers, scheduling } from './scheduling.js';
import {
  choose,
  duration,
  type Form,
  formOf,
  integer,
  list,
  mapping,
  named,
  oneOf,
  picked,
  positiveDuration,
  type Schema,
  scalar,
  text,
  withForm,
} from './values.js';

const pemFile = text('the path of a PEM file');
const password = text('a password');
const filter = text('a topic filter, such as "fleet/{user}/#"', userFilterProblem);
const filters: Schema<string[]> = withForm(
  picked((input) => (Array.isArray(input) ? filter.array() : list(filter))),
  { kind: 'list', item: filter, mayBeEmpty: true },
);

const detailed: Schema<BrokerUser> = mapping({ password, publish: filters.optional(), subscribe: filters.optional() });
const user = choose<string | BrokerUser>([password, detailed], (input) => (isRecord(input) ? detailed : password));
const users = named(user, 'a map such as { NAME: PASSWORD }').refine(
  (given) => Object.keys(given).length > 0,
  'is empty, so nobody could connect',
);

export const broker: Schema<BrokerSpec> = mapping({
  host: text('a host name or an IP address').default('127.0.0.1'),
  port: integer(0, 65_535).default(1883),
  tls: mapping({ cert: pemFile, key: pemFile }).optional(),
  users: users.optional(),
});

export function openBrokerProblem({ host, users }: BrokerSpec): Problem | undefined {
  if (isLoopback(host) || Object.keys(users ?? {}).length > 0) return undefined;
  return {
    message: `the embedded broker will not listen on ${host}, beyond this machine, with no passwords`,
    hint: `Add users to it, as in broker: { users: { vans: "\${VANS_PASSWORD}" } }, or set its host to 127.0.0.1.`,
  };
}

export function plainBrokerWarning({ host, tls }: BrokerSpec): Problem | undefined {
  if (isLoopback(host) || tls) return undefined;
  return {
    message: `the embedded broker listens on ${host} in plain text, so passwords and positions can be read on the way`,
    hint: 'Add broker: { tls: { cert: FILE, key: FILE } }.',
  };
}

const ADDRESS = 'an address such as kafka1:9092';

const addresses = scalar(ADDRESS, (value) => {
  const parts = value.split(',').map((part) => part.trim());
  return parts.every((part) => /^(\[[\da-f:.]+\]|[^\s:/@]+)(:\d{1,5})?$/i.test(part)) ? parts : undefined;
});

/** A list, or addresses with commas between them, as Kafka's own tools take them. */
export const brokers = list(addresses).transform((lists) => lists.flat());
export const settings = named(text(), 'a map of librdkafka settings, such as { security.protocol: ssl }');
export const topicName = scalar('a name of ASCII letters, digits, ".", "-" and "_"', (value) =>
  /^[\w.-]{1,200}$/.test(value) && !/^\.\.?$/.test(value) ? value : undefined,
);

export const cluster: Schema<Omit<ClusterSpec, 'prefix'> & { prefix?: string }> = mapping({
  brokers,
  settings: settings.default(() => ({})),
  prefix: topicName.optional(),
  partitions: integer(1, KEY_GROUPS).default(6),
  replication: integer(1, 9).optional(),
  retention: duration().prefault('7d'),
  providers: providers.optional(),
});

const SMALLEST = 64_000;

export const size = scalar('a size such as 500MB or 2GB', (value, refuse) => {
  if (Number(value) > 0) return refuse('needs a unit', `Write ${value}MB for megabytes or ${value}GB for gigabytes.`);
  const [, number, unit] = /^\s*(\d+(?:\.\d+)?)\s*([kmgt]i?)?b?\s*$/.exec(value.toLowerCase()) ?? [];
  if (number === undefined) return undefined;
  const bytes = Math.round(Number(number) * (BYTES_IN[unit] ?? 1));
  if (!Number.isSafeInteger(bytes)) return refuse('is too large', 'The most is 9000TB.');
  return bytes >= SMALLEST ? bytes : refuse('is too small', 'The least is 64kB.');
});

/** A size alone stands for a map with that size. */
function budget(defaultSize: string, policy: Budget['whenFull']): Schema<Budget> {
  const whole = mapping({
    size: size.prefault(defaultSize),
    whenFull: oneOf([...new Set<Budget['whenFull']>(['push-back', 'drop-oldest', policy])]).default(policy),
  });
  const short = size.transform((bytes): Budget => ({ size: bytes, whenFull: policy }));
  return choose([short, whole], (input) => (isRecord(input) ? whole : short)).prefault({});
}

export const storage: Schema<StorageSpec> = mapping({
  journal: budget('4GB', 'push-back'),
  outbox: budget('4GB', 'push-back'),
  deadLetters: budget('4GB', 'drop-unreadable'),
  bundles: size.prefault('500MB'),
  history: duration().optional(),
  syncInterval: positiveDuration('1s', '5s').prefault('1s'),
});

// The name becomes a folder and a part of URLs.
const name = scalar('a name of letters, digits, "-" and "_", at most 100 long', (value) =>
  /^[\p{L}\p{N}][\p{L}\p{M}\p{N}_-]{0,99}$/u.test(value) ? value.normalize() : undefined,
);

const nodes = (kind: string): string => `a map with a name for each ${kind}, and its keys below that name`;

/** Both names default to the file's. */
type Written = Omit<WorkflowSpec, 'name' | 'cluster'> & { name?: string; cluster?: z.output<typeof cluster> };

let built: { registry: Registry; schema: Schema<Written> } | undefined;

/** It depends on the connectors that are registered. */
export function workflowSchema(): Schema<Written> {
  const registry = builtInConnectors();
  if (built?.registry !== registry) built = { registry, schema: schemaWith(registry) };
  return built.schema;
}

function schemaWith(registry: Registry): Schema<Written> {
  return mapping(
    {
      name: name.optional(),
      broker: broker.prefault({}),
      latency: duration('5s').optional(),
      storage: storage.prefault({}),
      scheduling: scheduling.optional(),
      cluster: cluster.optional(),
      sources: named(sourceSchema(registry), nodes('source')),
      tables: named(tableSchema(registry), nodes('table')).optional(),
      services: named(service, nodes('service')).prefault({}),
      sinks: named(sinkSchema(registry), nodes('sink')).prefault({}),
    },
    ({ sources }, refuse) => {
      if (isRecord(sources) && Object.keys(sources).length === 0) refuse('is empty', 'Add a source.', ['sources']);
    },
  );
}

type Part = z.core.$ZodType | undefined;

/** Whether loading a workflow adds this key to the map at `path`. */
function isDerived([section, ...rest]: Path, key: string): boolean {
  if (section === 'scheduling') return rest.length === 0 && key === 'bundle';
  return isConnectorSection(section) && rest.length === 1 && DERIVED_KEYS[section].includes(key);
}

/** What does not fit the schema is passed on as it is, for the schema to refuse. */
export function asWritten(spec: unknown): unknown {
  return written(workflowSchema(), spec, []);
}

export function writtenEdges(from: unknown): unknown {
  return written(edges, from, []);
}

function written(schema: Part, value: unknown, path: Path): unknown {
  const form = formOf(schema);
  if (!form) return value;
  if (form.kind === 'either') {
    const fits = (option: Part): boolean => shapeOf(formOf(option)) === shapeOfValue(value);
    return written(form.options.find(fits) ?? form.options[0], value, path);
  }
  if (typeof value === 'number') return `${value}${unitOf(form)}`;
  if (typeof value === 'boolean') return String(value);
  if (form.kind === 'list') {
    const item = (one: unknown): unknown => written(form.item, form.item === edge ? withWholeNode(one) : one, path);
    return Array.isArray(value) ? value.map(item) : item(value);
  }
  if (!isRecord(value)) return value;
  if (form.kind === 'byType') {
    return written(own(form.schemas, String(value.type).toLowerCase()) ?? form.other?.schema, value, path);
  }
  if (form.kind !== 'named' && form.kind !== 'mapping') return value;
  const entries = Object.entries(value).flatMap(([key, inner]) => {
    if (inner === undefined || isDerived(path, key)) return [];
    const part = form.kind === 'named' ? form.item : (own(form.shape, key) ?? form.others);
    // Some rules refuse a key that is written, whatever its value.
    const isDefault = form.kind === 'mapping' && part && isDeepStrictEqual(z.safeParse(part, undefined).data, inner);
    return isDefault ? [] : [[key, written(part, inner, [...path, key])]];
  });
  return Object.fromEntries(entries);
}

function shapeOf(form: Form | undefined): string {
  if (form?.kind === 'list') return 'list';
  return form?.kind === 'mapping' || form?.kind === 'named' || form?.kind === 'byType' ? 'map' : 'scalar';
}

function shapeOfValue(value: unknown): string {
  if (Array.isArray(value)) return 'list';
  return isRecord(value) ? 'map' : 'scalar';
}

/** A spec counts milliseconds and bytes. */
function unitOf(form: Form): string {
  if (form.kind === 'duration') return 'ms';
  return form === formOf(size) ? 'B' : '';
}

function withWholeNode(input: unknown): unknown {
  if (!isRecord(input) || input.output === undefined) return input;
  const { node, output, ...settings } = input;
  return { node: `${node}.${output}`, ...settings };
}

function own(parts: Record<string, Part>, key: string): Part {
  return Object.hasOwn(parts, key) ? parts[key] : undefined;
}
