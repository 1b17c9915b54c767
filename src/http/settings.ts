/** The settings that all clients of HTTP share. No message quotes an address or a header's value, which may be secret. */
import * as z from 'zod';
import { isRecord } from '../workflow/field-reader.js';
import { choose, named, positiveDuration, type Refuse, type Schema, scalar } from '../workflow/schema/values.js';
import { type TlsSpec, tlsSettings } from './tls.js';

export interface HttpAddress {
  url: string;
  headers: Record<string, string>;
}

/** Of a client that reads from a server. */
export interface ReadSpec extends HttpAddress {
  tls?: TlsSpec;
  timeout: number;
}

function address(scheme: 'http' | 'ws', kind: string): Schema<string> {
  const form = `an address such as ${scheme}s://host/path`;
  return scalar(form, (value, refuse) => {
    const parsed = URL.canParse(value) ? new URL(value) : undefined;
    if (!parsed || ![`${scheme}:`, `${scheme}s:`].includes(parsed.protocol)) {
      return refuse(`is not ${kind} address`, `It takes ${form}.`);
    }
    try {
      decodeURIComponent(`${parsed.username}:${parsed.password}`);
    } catch {
      return refuse('has a stray "%" in its user name or password', 'Write it as %25.');
    }
    return value.trim();
  });
}

export const httpUrl = address('http', 'an HTTP');
export const webSocketUrl = address('ws', 'a WebSocket');

const HEADERS_FORM = 'a map such as { Authorization: Bearer TOKEN }';
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

// A token read from a file often ends with a line feed.
export const headerValue = scalar('text', (value, refuse) =>
  /^[\t -~]*$/.test(value.trim()) ? value.trim() : refuse('holds a line break or a character outside ASCII'),
);

/** `own` are the names, in lower case, that the `owner` sets itself. */
export function requestHeaders(owner: string, own: string[]): Schema<Record<string, string>> {
  const headerMap = named(headerValue, HEADERS_FORM);
  return choose([headerMap], (input, refuse): Schema<Record<string, string>> => {
    if (!isRecord(input)) {
      refuse('is not a map', `It takes ${HEADERS_FORM}.`);
      return z.any();
    }
    const names = Object.keys(input);
    if (!names.every((name) => HEADER_NAME.test(name))) {
      refuse('holds a name that no header can have', `It takes ${HEADERS_FORM}, with a space after each colon.`);
      return z.any();
    }
    for (const name of names.filter((given) => own.includes(given.toLowerCase()))) {
      refuse(`is set by the ${owner}`, 'Remove it.', [name]);
    }
    return headerMap;
  });
}

export const requestTimeout = positiveDuration('30s', '1h').prefault('30s');

/** The keys of a `ReadSpec`. Check them with `readRules`, and declare `TLS_PATHS`. */
export const readKeys = {
  url: httpUrl,
  headers: requestHeaders('client', [
    'content-length',
    'transfer-encoding',
    'if-none-match',
    'if-modified-since',
  ]).prefault({}),
  tls: tlsSettings.optional(),
  timeout: requestTimeout,
};

export function readRules({ url, tls }: Record<string, unknown>, refuse: Refuse): void {
  const [, scheme] = /^\s*(http|ws):/i.exec(String(url)) ?? [];
  if (tls && scheme) {
    refuse('is set, but the connection is not encrypted', `Give a url that starts with ${scheme}s://.`, ['tls']);
  }
}

export const READ_DOCS = {
  headers: 'Sent with each request, such as a key.',
  timeout: 'How long a request may take.',
  'tls.ca': 'The authority to trust.',
  'tls.servername': "The name that the server's certificate must have.",
  'tls.rejectUnauthorized': "False accepts any server's certificate.",
};
