import type { FileFormat, SourceSpec } from '../spec.js';
import { topicPatternProblem } from '../topic-pattern.js';
import { mqttConnection, mqttConnectionRules, PAYLOAD_FORMATS, payloadFormat } from './mqtt.js';
import { needsTopic, PROFILES } from './profiles.js';
import { byType, duration, list, mapping, oneOf, type Schema, scalar, text } from './values.js';

const EXTENSIONS: [RegExp, FileFormat][] = [
  [/\.(ndjson|jsonl)$/, 'ndjson'],
  [/\.(csv|tsv)$/, 'csv'],
  [/\.capture$/, 'capture'],
  [/\.(msgpack|mpk)$/, 'msgpack'],
  [/\.(txt|log)$/, 'text'],
];

function formatOfFile(path: string): FileFormat {
  const name = path.toLowerCase().replace(/\.gz$/, '');
  return EXTENSIONS.find(([extension]) => extension.test(name))?.[1] ?? 'json';
}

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

const common = {
  profile: oneOf(Object.keys(PROFILES)).optional(),
  time: field.optional(),
  timezone: timezone.optional(),
  lateness: duration().prefault('5s'),
  maxAhead: duration().prefault('10m'),
  idleTimeout: duration().prefault('30s'),
  dedupe: list(field).optional(),
  dedupeFor: duration().prefault('2m'),
};

const mqtt = mapping(
  {
    type: oneOf(['mqtt']),
    topic: topics.optional(),
    format: payloadFormat,
    ...mqttConnection,
    sessionExpiry: duration('49710d').prefault('7d'),
    ...common,
  },
  (given, refuse) => {
    mqttConnectionRules(given, refuse);
    if (given.topic !== undefined || !needsTopic(given.profile)) return;
    const hint = 'Give it a filter such as fleet/{vehicle}/telemetry. A lone "#" needs quotes, or it is a comment.';
    refuse('is missing', hint, ['topic']);
  },
).transform((source) => ({ ...source, topic: [...(source.topic ?? PROFILES[source.profile ?? '']?.topic ?? [])] }));

const http = mapping({ type: oneOf(['http']), format: payloadFormat, ...common });

const file = mapping(
  {
    type: oneOf(['file']),
    path: text('the path of a file'),
    format: oneOf([...PAYLOAD_FORMATS, 'ndjson', 'csv', 'capture']).optional(),
    topic: topics.optional(),
    ...common,
  },
  (given, refuse) => {
    const format = String(given.format ?? formatOfFile(String(given.path))).toLowerCase();
    if (given.topic && format !== 'capture') {
      refuse('applies only to a capture', 'Remove it, or set format: capture.', ['topic']);
    }
  },
).transform((source) => ({ ...source, format: source.format ?? formatOfFile(source.path) }));

export const source: Schema<SourceSpec> = byType<SourceSpec>({ mqtt, http, file });
