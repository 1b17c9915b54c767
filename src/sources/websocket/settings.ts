/** The settings of a `websocket` source. */

import * as z from 'zod';
import { type ReadSpec, readKeys, readRules, requestHeaders, webSocketUrl } from '../../http/settings.js';
import { isRecord } from '../../workflow/field-reader.js';
import { payloadKeys, sourceKeys, withFormat } from '../../workflow/schema/nodes.js';
import {
  choose,
  list,
  mapping,
  named,
  oneOf,
  positiveDuration,
  type Schema,
  text,
} from '../../workflow/schema/values.js';
import type { CommonSourceSpec } from '../../workflow/spec.js';
import { topiclessRules } from '../http.js';

export interface WebSocketSpec extends CommonSourceSpec, ReadSpec {
  /** Sent in this order on each connection. A map is sent as JSON. */
  subscribe?: (string | Record<string, unknown>)[];
  /** The subprotocol. */
  protocol?: string;
  /** How long a ping may go unanswered. */
  keepalive: number;
}

const asText = text('text, or a map that is sent as JSON');
const asMap = named(z.unknown(), 'a map');
const message = choose<string | Record<string, unknown>>([asText, asMap], (input) => {
  if (typeof input === 'number' || typeof input === 'boolean') return z.transform(String);
  return isRecord(input) ? asMap : asText;
});

const protocol = text('the name of a subprotocol', (name) =>
  /^[\w!#$%&'*+.^`|~-]+$/.test(name) ? undefined : 'it must be one word',
);

const HANDSHAKE_HEADERS = [
  'connection',
  'upgrade',
  'sec-websocket-key',
  'sec-websocket-version',
  'sec-websocket-protocol',
];

export const webSocketSettings: Schema<WebSocketSpec> = mapping(
  {
    type: oneOf(['websocket']),
    ...readKeys,
    url: webSocketUrl,
    headers: requestHeaders('source', HANDSHAKE_HEADERS).prefault({}),
    subscribe: list(message).optional(),
    protocol: protocol.optional(),
    keepalive: positiveDuration('30s', '1h').prefault('30s'),
    ...payloadKeys,
    ...sourceKeys,
  },
  (given, refuse) => {
    topiclessRules(given, refuse);
    readRules(given, refuse);
  },
).transform(withFormat);
