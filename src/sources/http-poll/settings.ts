/** The settings of an `http-poll` source. */

import { type ReadSpec, readKeys, readRules } from '../../http/settings.js';
import { payloadKeys, sourceKeys, withFormat } from '../../workflow/schema/nodes.js';
import { duration, mapping, oneOf, positiveDuration, type Schema, text } from '../../workflow/schema/values.js';
import type { CommonSourceSpec } from '../../workflow/spec.js';
import { topiclessRules } from '../http.js';

export interface HttpPollSpec extends CommonSourceSpec, ReadSpec {
  every: number;
  /** The path of the list of records in a JSON answer, or `.` for the answer itself. Left out: it is looked for. */
  records?: string;
}

/** GTFS Realtime's best practices let a position be this old when it is published. */
const PUBLISHING_MS = 90_000;

export const httpPollSettings: Schema<HttpPollSpec> = mapping(
  {
    type: oneOf(['http-poll']),
    ...readKeys,
    every: positiveDuration('30s', '24h').prefault('30s'),
    records: text('the path of a list, such as data.vehicles').optional(),
    ...payloadKeys,
    ...sourceKeys,
    // A record that one answer lacks can be older than that answer's newest by the delay in publishing, at any interval.
    lateness: duration().prefault('2m'),
    idleTimeout: duration().optional(),
    dedupeFor: duration().optional(),
  },
  (given, refuse) => {
    topiclessRules(given, refuse);
    readRules(given, refuse);
    const isJson = String(given.format ?? (given.proto ? 'protobuf' : 'json')).toLowerCase() === 'json';
    if (given.records && (!isJson || String(given.profile).toLowerCase() === 'gtfs-rt')) {
      refuse('applies only to JSON that is not GTFS Realtime', 'Remove it.', ['records']);
    }
  },
).transform((source) => ({
  ...withFormat(source),
  // The pause between two polls is not silence, but a long pause that comes twice is.
  idleTimeout: source.idleTimeout ?? source.every + PUBLISHING_MS,
  dedupeFor: source.dedupeFor ?? 2 * source.every + PUBLISHING_MS,
}));
