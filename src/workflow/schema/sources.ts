import { isRecord } from '../field-reader.js';
import { isAssembled, PROFILES, profileFacts } from '../profiles.js';
import type { HttpSourceSpec, SourceSpec } from '../spec.js';
import { sharedOverlapProblem, topicPatternProblem } from '../topics.js';
import { fields, profileRules, time, vehicleRule } from './fields.js';
import { FILE_FORMATS, fileRules, impliedByFormat } from './file-formats.js';
import { brokers, settings, topicName } from './kafka.js';
import { mqttConnection, mqttConnectionRules, PAYLOAD_FORMATS } from './mqtt.js';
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
const topics = list(text('a topic filter such as "fleet/{vehicle}/telemetry"', topicPatternProblem));

const MARKS = new Map(
  Object.entries({ comma: ',', semicolon: ';', tab: '\t', '\\t': '\t', pipe: '|', space: ' ', point: '.', dot: '.' }),
);
const markOf = (written: string): string => MARKS.get(written.toLowerCase()) ?? written;

const delimiter = scalar('one character in quotes, such as ";", or the word tab', (written) =>
  /^[\t !#-~]$/.test(markOf(written)) ? markOf(written) : undefined,
);
const decimal = scalar('"." or ","', (written) => (['.', ','] as const).find((mark) => mark === markOf(written)));

function commonRules(given: Record<string, unknown>, refuse: Refuse): void {
  if (given.profile) profileRules(given, refuse);
  if (String(given.type).toLowerCase() !== 'file') vehicleRule(given, refuse);
  if (given.time && isRecord(given.fields) && given.fields.time) {
    refuse('is also set under fields', 'Remove one of the two.', ['time']);
  }
}

const common = {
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

const payload = {
  format: oneOf([...PAYLOAD_FORMATS, 'protobuf']).optional(),
  proto: text('the path of a .proto file').optional(),
  message: text('the name of a message in the .proto file').optional(),
  protoDefaults: flag.optional(),
};

function payloadRules(given: Record<string, unknown>, refuse: Refuse): void {
  const format = String(given.format ?? (given.proto ? 'protobuf' : '')).toLowerCase();
  if (format === 'protobuf' && !given.proto && profileFacts(given.profile)?.format !== 'protobuf') {
    refuse('is missing', 'The protobuf format needs the path of a .proto file.', ['proto']);
  }
  for (const key of ['proto', 'message', 'protoDefaults']) {
    if (given[key] && format !== 'protobuf') refuse('applies only to protobuf', 'Set format: protobuf.', [key]);
  }
}

type Implying = Partial<Pick<HttpSourceSpec, 'format' | 'profile' | 'proto'>>;

function formatOfMessages({ format, proto, profile }: Implying): HttpSourceSpec['format'] {
  return format ?? (proto ? 'protobuf' : (profileFacts(profile)?.format ?? 'json'));
}

const mqtt = mapping(
  {
    type: oneOf(['mqtt']),
    topic: topics.optional(),
    ...payload,
    ...mqttConnection,
    sessionExpiry: duration('49710d').prefault('7d'),
    ...common,
  },
  (given, refuse) => {
    commonRules(given, refuse);
    payloadRules(given, refuse);
    mqttConnectionRules(given, refuse);
    const overlap = sharedOverlapProblem(topics.safeParse(given.topic).data ?? []);
    if (overlap) refuse(overlap, 'Give both the same $share/GROUP/, or neither.', ['topic']);
    if (given.topic !== undefined || given.profile !== undefined) return;
    const hint = 'Give it a filter such as fleet/{vehicle}/telemetry. A lone "#" needs quotes, or it is a comment.';
    refuse('is missing', hint, ['topic']);
  },
).transform((source) => ({
  ...source,
  format: formatOfMessages(source),
  topic: [...(source.topic ?? profileFacts(source.profile)?.topic ?? [])],
}));

const http = mapping({ type: oneOf(['http']), ...payload, ...common }, (given, refuse) => {
  commonRules(given, refuse);
  payloadRules(given, refuse);
  if (profileFacts(given.profile)?.inParts)
    refuse('needs topics', 'Use it on an MQTT source or a capture.', ['profile']);
}).transform((source) => ({ ...source, format: formatOfMessages(source) }));

const kafka = mapping(
  {
    type: oneOf(['kafka']),
    topic: list(topicName),
    start: oneOf(['earliest', 'latest']).default('earliest'),
    key: field.optional(),
    brokers: brokers.optional(),
    settings: settings.optional(),
    ...payload,
    ...common,
  },
  (given, refuse) => {
    commonRules(given, refuse);
    payloadRules(given, refuse);
  },
).transform((source) => ({ ...source, format: formatOfMessages(source), topic: [...new Set(source.topic)] }));

const file = mapping(
  {
    type: oneOf(['file']),
    path: text('the path of a file, or a glob such as logs/*.csv'),
    format: oneOf(FILE_FORMATS).optional(),
    topic: topics.optional(),
    header: flag.optional(),
    delimiter: delimiter.optional(),
    ...common,
    lateness: duration().optional(),
  },
  (given, refuse) => {
    commonRules(given, refuse);
    fileRules(given, refuse);
  },
).transform((source) => ({ ...source, ...impliedByFormat(source) }));

export const source: Schema<SourceSpec> = byType<SourceSpec>({ mqtt, http, file, kafka }).transform((spec) =>
  isAssembled(spec?.profile) ? { ...spec, assemble: true } : spec,
);
