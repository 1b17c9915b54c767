/** The keys that all sources or all sinks have, from which each connector builds its schema. */
import * as z from 'zod';
import type { FileFormat } from '../connector-spec.js';
import { type BuiltInConnector, isFiniteSource, OWN_TYPE, type Registry } from '../connectors.js';
import { isRecord } from '../field-reader.js';
import { isAssembled, PROFILES, profileFacts } from '../profiles.js';
import type { SinkSpec, SourceSpec } from '../spec.js';
import { topicPatternProblem } from '../topics.js';
import { fields, profileRules, time, vehicleRule } from './fields.js';
import { edges } from './services.js';
import {
  byType,
  duration,
  flag,
  list,
  mapping,
  oneOf,
  type Refuse,
  type Schema,
  scalar,
  site,
  text,
} from './values.js';

const timezone = scalar('a time zone such as Europe/Helsinki or UTC', (timeZone) => {
  try {
    new Intl.DateTimeFormat('en', { timeZone });
    return timeZone;
  } catch {
    return undefined;
  }
});

const field = text('the name of a field');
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

// A user's own connector checks its further keys itself.
const ownSource = mapping({ type: text(), ...payloadKeys, ...sourceKeys }, messageSourceRules, z.unknown());
const ownSink = mapping({ type: text(), from: edges, site }, undefined, z.unknown());

export function sourceSchema({ sources }: Registry): Schema<SourceSpec> {
  return connectorSchema<SourceSpec>(sources, ownSource.transform(withFormat)).transform((spec) =>
    isAssembled(spec?.profile) ? { ...spec, assemble: true } : spec,
  );
}

export function sinkSchema({ sinks }: Registry): Schema<SinkSpec> {
  return connectorSchema<SinkSpec>(sinks, ownSink);
}

function connectorSchema<Spec>(builtIn: Record<string, BuiltInConnector>, own: Schema<Spec>): Schema<Spec> {
  const schemas = Object.entries(builtIn).map(([type, { settings }]) => [type, settings as Schema<Spec>]);
  return byType<Spec>(Object.fromEntries(schemas), { pattern: OWN_TYPE, schema: own });
}
