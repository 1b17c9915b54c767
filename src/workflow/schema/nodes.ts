/** The schemas of a workflow's nodes: a service, and the keys from which each source and sink builds its own. */

import * as z from 'zod';
import { KEY_GROUPS } from '../../base/key-groups.js';
import { HIGHEST_MAX_KEYS } from '../../base/limits.js';
import { isTimeZone } from '../../base/wall-clock.js';
import { type BuiltInConnector, isFiniteSource, OWN_TYPE, type Registry } from '../connectors.js';
import { isAssembled, PROFILES, profileFacts } from '../feeds.js';
import { isRecord } from '../field-reader.js';
import {
  type EdgeSpec,
  type FileFormat,
  isQuery,
  isSqlFile,
  type ReplicaRange,
  type ServiceSpec,
  type SinkSpec,
  type SourceSpec,
  type TableSpec,
} from '../spec.js';
import { topicPatternProblem } from '../topics.js';
import { fields, profileRules, time, vehicleRule } from './fields.js';
import {
  byType,
  choose,
  duration,
  flag,
  integer,
  list,
  mapping,
  named,
  oneOf,
  picked,
  positiveDuration,
  type Refuse,
  type Schema,
  scalar,
  site,
  text,
  withForm,
} from './values.js';

const output: Schema<EdgeSpec> = text('the name of a source or service', (written) =>
  written.includes('.') && !written.includes(',') && !/^[^.]+\.[^.]+$/.test(written)
    ? 'a side output is written SERVICE.OUTPUT, such as speeds.late'
    : undefined,
).transform((written) => {
  // A list that lacks its brackets stays whole, for the graph's check to explain.
  const [node, side] = written.includes(',') ? [written] : written.split('.');
  return side === undefined ? { node } : { node, output: side };
});

const share: Schema<number> = scalar('a part of the whole, such as 0.3 or 30%', (written) => {
  const [, digits, sign] = /^\s*(\d*[.,]?\d+)\s*(%?)\s*$/.exec(written) ?? [];
  // Shifted as text, so that 29% and 0.29 are the same number.
  const part = Number(`${digits?.replace(',', '.')}e${sign ? -2 : 0}`);
  return part > 0 && part <= 1 ? part : undefined;
});

const detailed: Schema<EdgeSpec> = mapping({
  node: output,
  as: text('the name by which the service knows this input').optional(),
  share: share.optional(),
  by: text('the name of a field').optional(),
}).transform(({ node, ...settings }) => ({ ...node, ...settings }));

export const edge: Schema<EdgeSpec> = choose([output, detailed], (input) => (isRecord(input) ? detailed : output));
export const edges: Schema<EdgeSpec[]> = list(edge);

/** A replica owns at least one key group. */
export const MAX_REPLICAS = KEY_GROUPS;

const bound = integer(1, MAX_REPLICAS);
const range = mapping({ min: bound.default(1), max: bound.default(MAX_REPLICAS) }, ({ min, max }, refuse) => {
  if (Number(min) > Number(max)) refuse(`has a min (${min}) above its max (${max})`, 'Swap the two.');
});
const fixed = integer(1, MAX_REPLICAS, `a number from 1 to ${MAX_REPLICAS}, auto, or a range: { min: 1, max: 4 }`);

const replicas = choose<ReplicaRange | undefined>([fixed, oneOf(['auto']), range], (input) => {
  if (typeof input === 'string' && input.toLowerCase() === 'auto') return z.transform(() => undefined);
  return isRecord(input) ? range : fixed.transform((count) => ({ min: count, max: count }));
});

const NO_INPUT_HINT =
  'Give it the name of a source or service. One that starts from a timer needs that too, for its clock; any source will do, even one of { type: http } that is sent nothing.';

/** A query's are known only once it is planned. */
const serviceEdges = withForm(
  picked((input) => (input === undefined || isEmptyList(input) ? z.transform((): EdgeSpec[] => []) : edges)),
  { kind: 'list', item: edge },
);

const isEmptyList = (input: unknown): boolean => Array.isArray(input) && input.length === 0;

export const service: Schema<ServiceSpec> = mapping(
  {
    from: serviceEdges,
    module: text('the path of a TypeScript, JavaScript or SQL file').optional(),
    use: text('the name of a built-in service').optional(),
    sql: text('a query').optional(),
    functions: text('the path of a TypeScript or JavaScript file').optional(),
    params: named(z.unknown(), 'a map of names and values').default(() => ({})),
    tables: list(text('the name of a table')).optional(),
    replicas: replicas.optional(),
    site,
    // At least one for each key group.
    maxKeys: integer(MAX_REPLICAS, HIGHEST_MAX_KEYS).optional(),
  },
  (given, refuse) => {
    const hint = 'Give it module: ./file.ts for your own code, use: NAME for a built-in service, or sql: with a query.';
    const [first, second] = ['module', 'use', 'sql'].filter((key) => given[key]);
    if (second) refuse(`has both "${first}" and "${second}"`, hint);
    if (!first) refuse('has neither "module" nor "use"', hint);
    if (given.functions && !isQuery(given))
      refuse('applies only to a query', 'Import them in the module.', ['functions']);
    const namesItsInputs = given.sql || isSqlFile(given.module);
    if (!namesItsInputs && (given.from === undefined || isEmptyList(given.from)))
      refuse('is missing', NO_INPUT_HINT, ['from']);
  },
).transform(({ replicas, ...rest }) => (replicas ? { ...rest, replicas } : rest));

const timezone = scalar('a time zone such as Europe/Helsinki or UTC', (zone) => (isTimeZone(zone) ? zone : undefined));

const field = text('the name of a field');
const rowKey = field.optional();
export const topicFilters = list(text('a topic filter such as "fleet/{vehicle}/telemetry"', topicPatternProblem));

const MARKS = new Map(
  Object.entries({ comma: ',', semicolon: ';', tab: '\t', '\\t': '\t', pipe: '|', space: ' ', point: '.', dot: '.' }),
);
export const punctuationOf = (written: string): string => MARKS.get(written.toLowerCase()) ?? written;

const decimal = scalar('"." or ","', (written) =>
  (['.', ','] as const).find((mark) => mark === punctuationOf(written)),
);

export function sourceRules(given: Record<string, unknown>, refuse: Refuse): void {
  if (given.profile) profileRules(given, refuse);
  if (!isFiniteSource(given)) vehicleRule(given, refuse);
  if (given.time && isRecord(given.fields) && given.fields.time) {
    refuse('is also set under fields', 'Remove one of the two.', ['time']);
  }
}

export const sourceKeys = {
  site,
  profile: oneOf(Object.keys(PROFILES)).optional(),
  fields: fields.optional(),
  time: time.optional(),
  dateOrder: oneOf(['dmy', 'mdy', 'ymd']).optional(),
  decimal: decimal.optional(),
  timezone: timezone.optional(),
  lateness: duration().prefault('5s'),
  maxAhead: duration().prefault('10m'),
  idleTimeout: duration().prefault('30s'),
  dedupe: list(field).optional(),
  dedupeFor: duration().prefault('2m'),
};

export const PAYLOAD_FORMATS = ['json', 'msgpack', 'text'] as const;

/** For a source that is given whole messages. */
export const payloadKeys = {
  format: oneOf([...PAYLOAD_FORMATS, 'protobuf']).optional(),
  proto: text('the path of a .proto file').optional(),
  message: text('the name of a message in the .proto file').optional(),
  protoDefaults: flag.optional(),
};

/** The rules between `sourceKeys` and `payloadKeys`. */
export function messageSourceRules(given: Record<string, unknown>, refuse: Refuse): void {
  sourceRules(given, refuse);
  const format = String(given.format ?? (given.proto ? 'protobuf' : '')).toLowerCase();
  if (format === 'protobuf' && !given.proto && profileFacts(given.profile)?.format !== 'protobuf') {
    refuse('is missing', 'The protobuf format needs the path of a .proto file.', ['proto']);
  }
  for (const key of ['proto', 'message', 'protoDefaults']) {
    if (given[key] && format !== 'protobuf') refuse('applies only to protobuf', 'Set format: protobuf.', [key]);
  }
}

/** Fills in the format that the other settings imply. */
export function withFormat<Source extends Partial<Pick<SourceSpec, 'format' | 'profile' | 'proto'>>>(
  source: Source,
): Source & { format: FileFormat } {
  const { format, proto, profile } = source;
  return { ...source, format: format ?? (proto ? 'protobuf' : (profileFacts(profile)?.format ?? 'json')) };
}

export const payloadFormat = oneOf(PAYLOAD_FORMATS).default('json');

export function sinkKeys(type: string): { type: Schema<string>; from: typeof edges; site: typeof site } {
  return { type: oneOf([type]), from: edges, site };
}

/** `every` is the type's own default. */
export function tableKeys(
  type: string,
  every: string,
): { type: Schema<string>; site: typeof site; key: typeof rowKey; every: Schema<number> } {
  return { type: oneOf([type]), site, key: rowKey, every: positiveDuration(every, '7d').prefault(every) };
}

// A user's own connector checks its further keys itself.
const ownSource = mapping({ type: text(), ...payloadKeys, ...sourceKeys }, messageSourceRules, z.unknown());
const ownTable = mapping({ ...tableKeys('', '30s'), type: text() }, undefined, z.unknown());
const ownSink = mapping({ type: text(), from: edges, site }, undefined, z.unknown());

export function sourceSchema({ sources }: Registry): Schema<SourceSpec> {
  return connectorSchema<SourceSpec>(sources, ownSource.transform(withFormat)).transform((spec) =>
    isAssembled(spec?.profile) ? { ...spec, assemble: true } : spec,
  );
}

export function tableSchema({ tables }: Registry): Schema<TableSpec> {
  return connectorSchema<TableSpec>(tables, ownTable);
}

export function sinkSchema({ sinks }: Registry): Schema<SinkSpec> {
  return connectorSchema<SinkSpec>(sinks, ownSink);
}

function connectorSchema<Spec>(builtIn: Record<string, BuiltInConnector>, own: Schema<Spec>): Schema<Spec> {
  const schemas = Object.entries(builtIn).map(([type, { settings }]) => [type, settings as Schema<Spec>]);
  return byType<Spec>(Object.fromEntries(schemas), { pattern: OWN_TYPE, schema: own });
}
