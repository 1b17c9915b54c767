/** What a server's answer means: how it is put to the user, and how long to wait after it. */
import { type IncomingHttpHeaders, STATUS_CODES } from 'node:http';
import { unescape as percentDecode } from 'node:querystring';
import { backoffDelay } from '../base/backoff.js';
import { messageOf } from '../base/errors.js';
import { hider, redact } from '../base/redaction.js';
import type { HttpAddress } from './settings.js';

const EXCERPT_LENGTH = 300;

const HINTS: Record<number, string> = {
  401: 'check the credentials in "headers" or "url"',
  403: 'check the credentials in "headers" or "url"',
  404: 'check "url"',
  405: 'check "method"',
  407: 'check the credentials in HTTP_PROXY or HTTPS_PROXY',
  415: 'check "body"',
};

/** `hints` replace the usual ones, which name the settings of a sink. */
export function describeStatus(server: string, status: number, hints = HINTS): string {
  const hint = status >= 300 && status < 400 ? 'redirects are not followed, so check "url"' : hints[status];
  return `${server} answered ${status} ${STATUS_CODES[status] ?? ''}`.trim() + (hint ? `; ${hint}` : '');
}

/** For a request that only reads, and so has no method or body to blame. */
export function describeRefusal(server: string, status: number, said: string): string {
  const described = describeStatus(server, status, { ...HINTS, 405: HINTS[404], 415: HINTS[404] });
  // A server's own error page only repeats the status.
  return said === '' || said.startsWith('<') ? described : `${described}; it said: ${said}`;
}

/** A host with several addresses fails with one error for each, and no message of its own. */
export function describeFailure(error: unknown): string {
  return messageOf(error instanceof AggregateError ? error.errors[0] : error).trim();
}

/** The start of an answer's body. Servers often quote the request, so its address and headers are hidden. */
export function excerpt(text: string, spec: HttpAddress): string {
  const { username, password, pathname, search } = new URL(spec.url);
  const written = [username, password, ...pathname.split('/'), ...search.split(/[?&=]/)];
  const basic = Buffer.from(percentDecode(`${username}:${password}`)).toString('base64');
  const ofHeaders = Object.values(spec.headers).flatMap((value) => value.split(/[\s;,=]+/));
  const hidden = hider([...written, ...written.map((part) => percentDecode(part)), basic, ...ofHeaders])(text);
  // Before the cut, which could leave the start of a secret.
  return redact(hidden).slice(0, EXCERPT_LENGTH).replace(/\s+/g, ' ').trim();
}

const RETRY = { firstMs: 200, longestMs: 30_000 };
const MAX_RETRY_AFTER_MS = 3_600_000;

/** The wait after this many failures in a row. Jitter keeps clients that failed together from returning together. */
export function retryDelay(failures: number, headers: IncomingHttpHeaders = {}, random = Math.random()): number {
  const backoff = backoffDelay(RETRY, failures);
  const jitter = (backoff / 2) * random;
  return Math.max(backoff / 2, retryAfter(headers)) + jitter;
}

/** The milliseconds that the server asks for, up to an hour. 0 if it asks for none. */
export function retryAfter({ 'retry-after': value = '', date = '' }: IncomingHttpHeaders): number {
  // A date counts by the server's own clock, which may differ from ours.
  const asked = /^\d+(\.\d+)?$/.test(value) ? Number(value) * 1000 : httpDate(value) - (httpDate(date) || Date.now());
  return asked > 0 ? Math.min(MAX_RETRY_AFTER_MS, asked) : 0;
}

/** One of HTTP's three date forms names no zone. */
export function httpDate(text: string): number {
  return /\d:\d\d/.test(text) ? Date.parse(text.endsWith('GMT') ? text : `${text} GMT`) : Number.NaN;
}
