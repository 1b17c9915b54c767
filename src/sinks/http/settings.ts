/** The HTTP sink's settings. No message here quotes the address or a header's value, since either may hold a secret. */
import * as z from 'zod';
import type { CommonSinkSpec } from '../../workflow/connector-spec.js';
import { isRecord } from '../../workflow/field-reader.js';
import { sinkKeys } from '../../workflow/schema/connectors.js';
import {
  choose,
  flag,
  integer,
  mapping,
  named,
  oneOf,
  positiveDuration,
  type Schema,
  scalar,
} from '../../workflow/schema/values.js';

export interface HttpSinkSpec extends CommonSinkSpec {
  url: string;
  method: 'POST' | 'PUT' | 'PATCH';
  headers: Record<string, string>;
  /** `record` sends one record a request. */
  body: 'array' | 'ndjson' | 'record';
  /** The most records in one request. */
  batchSize: number;
  /** Sends each record as `{ id, record }`, in place of listing the ids in a header. */
  envelope: boolean;
  timeout: number;
}

const URL_FORM = 'an address such as https://host/path';
const HEADERS_FORM = 'a map such as { Authorization: Bearer TOKEN }';
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const OWN_HEADERS = ['content-length', 'transfer-encoding', 'contraflow-ids'];

const url = scalar(URL_FORM, (value, refuse) => {
  const parsed = URL.canParse(value) ? new URL(value) : undefined;
  if (!parsed || !/^https?:$/.test(parsed.protocol)) return refuse('is not an HTTP address', `It takes ${URL_FORM}.`);
  try {
    decodeURIComponent(`${parsed.username}:${parsed.password}`);
  } catch {
    return refuse('has a stray "%" in its user name or password', 'Write it as %25.');
  }
  return value.trim();
});

// A token read from a file often ends with a line feed.
const headerValue = scalar('text', (value, refuse) =>
  /^[\t -~]*$/.test(value.trim()) ? value.trim() : refuse('holds a line break or a character outside ASCII'),
);

const headerMap = named(headerValue, HEADERS_FORM);
const headers = choose([headerMap], (input, refuse): Schema<Record<string, string>> => {
  if (!isRecord(input)) {
    refuse('is not a map', `It takes ${HEADERS_FORM}.`);
    return z.any();
  }
  const names = Object.keys(input);
  if (!names.every((name) => HEADER_NAME.test(name))) {
    refuse('holds a name that no header can have', `It takes ${HEADERS_FORM}, with a space after each colon.`);
    return z.any();
  }
  for (const name of names.filter((given) => OWN_HEADERS.includes(given.toLowerCase()))) {
    refuse('is set by the sink', 'Remove it.', [name]);
  }
  return headerMap;
});

const timeout = positiveDuration('30s', '1h');

export const httpSinkSettings: Schema<HttpSinkSpec> = mapping(
  {
    ...sinkKeys('http'),
    url,
    method: oneOf(['post', 'put', 'patch'])
      .transform((method) => method.toUpperCase() as HttpSinkSpec['method'])
      .prefault('post'),
    headers: headers.prefault({}),
    body: oneOf(['array', 'ndjson', 'record']).default('array'),
    batchSize: integer(1, 10_000).prefault('100'),
    envelope: flag.default(false),
    timeout: timeout.prefault('30s'),
  },
  (given, refuse) => {
    if (String(given.body).toLowerCase() === 'record' && Number(given.batchSize) > 1) {
      refuse('has no effect with "body: record"', 'Remove it, or set body to array or ndjson.', ['batchSize']);
    }
  },
);
