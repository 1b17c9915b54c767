/** A file source's settings, and its format: which its extension stands for, what it implies, and what cannot go with it. */

import { mapsByIndex, vehicleRule } from '../../workflow/schema/fields.js';
import { PAYLOAD_FORMATS, punctuationOf, sourceKeys, sourceRules, topicFilters } from '../../workflow/schema/nodes.js';
import {
  duration,
  flag,
  mapping,
  oneOf,
  type Refuse,
  type Schema,
  scalar,
  text,
} from '../../workflow/schema/values.js';
import type { FieldMap, FileFormat, FileSourceSpec } from '../../workflow/spec.js';

const FILE_FORMATS = [...PAYLOAD_FORMATS, 'ndjson', 'csv', 'capture', 'gpx', 'nmea', 'protobuf'] as const;

export const delimiter = scalar('one character in quotes, such as ";", or the word tab', (written) =>
  /^[\t !#-~]$/.test(punctuationOf(written)) ? punctuationOf(written) : undefined,
);

export const fileSourceSettings: Schema<FileSourceSpec> = mapping(
  {
    type: oneOf(['file']),
    path: text('the path of a file, or a glob such as logs/*.csv'),
    format: oneOf(FILE_FORMATS).optional(),
    topic: topicFilters.optional(),
    header: flag.optional(),
    delimiter: delimiter.optional(),
    ...sourceKeys,
    lateness: duration().optional(),
  },
  (given, refuse) => {
    sourceRules(given, refuse);
    fileRules(given, refuse);
  },
).transform((source) => ({ ...source, ...impliedByFormat(source) }));

const EXTENSIONS: [RegExp, FileFormat][] = [
  [/\.(ndjson|jsonl)$/, 'ndjson'],
  [/\.(csv|tsv)$/, 'csv'],
  [/\.capture$/, 'capture'],
  [/\.(msgpack|mpk)$/, 'msgpack'],
  [/\.(txt|log)$/, 'text'],
  [/\.gpx$/, 'gpx'],
  [/\.(nmea|nma)$/, 'nmea'],
  [/\.pb$/, 'protobuf'],
  [/\.json$/, 'json'],
];

/** The framers of GPX and NMEA give every record these names, if only with null. */
const TRACK_FIELDS = {
  time: { from: 'time' },
  lat: { from: 'lat' },
  lon: { from: 'lon' },
  speed: { from: 'speed' },
  heading: { from: 'course' },
} satisfies FieldMap;

const isTrack = (format: string | undefined): boolean => format === 'gpx' || format === 'nmea';

/** Undefined for a glob that leaves it open, as `logs/*` and `*.{gpx,nmea}` do. */
function formatOfPath(path: string): FileFormat | undefined {
  const [, stem = path, choices = ''] = /^(.*)\{([^{}/]*)\}(?:\.gz|\*)?$/i.exec(path) ?? [];
  const formats = choices.split(',').map((choice) => {
    const name = (stem + choice).toLowerCase().replace(/\.gz$|\*$/, '');
    const known = EXTENSIONS.find(([extension]) => extension.test(name))?.[1];
    return known ?? ((stem + choice).endsWith('*') ? undefined : 'json');
  });
  return new Set(formats).size === 1 ? formats[0] : undefined;
}

function fileRules(given: Record<string, unknown>, refuse: Refuse): void {
  const format = given.format === undefined ? formatOfPath(String(given.path)) : String(given.format).toLowerCase();
  if (format === undefined) {
    refuse('is missing', 'The glob does not end in one extension, and a source reads one format.', ['format']);
    return;
  }
  for (const key of ['header', 'delimiter']) {
    if (given[key] && format !== 'csv') refuse('applies only to CSV', 'Remove it, or set format: csv.', [key]);
  }
  // A capture's topics are its own, so the file's name cannot stand for the vehicle.
  if (format === 'capture') vehicleRule(given, refuse);
  else if (given.topic) refuse('applies only to a capture', 'Remove it, or set format: capture.', ['topic']);
  if (isTrack(format) && given.profile) {
    refuse(`cannot go with ${format.toUpperCase()}`, 'Remove it: the file gives fixes as it is.', ['profile']);
  }
  if (format !== 'protobuf') return;
  const hint = 'Remove it: a protobuf file is read as GTFS Realtime.';
  if (given.fields) refuse('cannot go with protobuf', hint, ['fields']);
  if (given.profile && String(given.profile).toLowerCase() !== 'gtfs-rt')
    refuse('cannot go with protobuf', hint, ['profile']);
}

type Stated = Pick<FileSourceSpec, 'path' | 'fields' | 'time' | 'header'> & { format?: FileFormat };

function impliedByFormat(source: Stated): Pick<FileSourceSpec, 'format' | 'fields' | 'profile' | 'header'> {
  const format = source.format ?? formatOfPath(source.path) ?? 'json';
  if (format === 'protobuf') return { format, profile: 'gtfs-rt' };
  if (format === 'csv' && mapsByIndex(source.fields)) return { format, header: source.header ?? false };
  if (!isTrack(format)) return { format };
  const { time, ...untimed } = TRACK_FIELDS;
  return { format, fields: { ...(source.time === undefined && { time }), ...untimed, ...source.fields } };
}
