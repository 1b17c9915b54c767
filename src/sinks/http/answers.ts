/** What a server's answer means, in words that hold no secret. */
import { type IncomingHttpHeaders, STATUS_CODES } from 'node:http';
import { unescape as percentDecode } from 'node:querystring';
import { backoffDelay } from '../../base/backoff.js';
import { hider, redact } from '../../base/redaction.js';
import type { HttpSinkSpec } from './settings.js';

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  /** The start of the body. */
  text: string;
}

const EXCERPT_LENGTH = 300;

const HINTS: Record<number, string> = {
  401: 'check the credentials in "headers" or "url"',
  403: 'check the credentials in "headers" or "url"',
  404: 'check "url"',
  405: 'check "method"',
  407: 'check the credentials in HTTP_PROXY or HTTPS_PROXY',
  415: 'check "body"',
};

/** Whether the answer faults what was sent, rather than the server or the sink's settings. */
export function faultsContent({ status, headers }: Answer): boolean {
  // With this header the server says that the condition will pass.
  if (status === 409 || status === 413) return headers['retry-after'] === undefined;
  // The records' ids make the headers long.
  return status === 400 || status === 422 || status === 431;
}

export function describeStatus(server: string, status: number): string {
  const hint = status >= 300 && status < 400 ? 'redirects are not followed, so check "url"' : HINTS[status];
  return `${server} answered ${status} ${STATUS_CODES[status] ?? ''}`.trim() + (hint ? `; ${hint}` : '');
}

/** The start of an answer's body. Servers often quote the request, so its address and headers are hidden. */
export function excerpt(text: string, spec: HttpSinkSpec): string {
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

/** The wait after this many failures in a row. Jitter keeps sinks that failed together from returning together. */
export function retryDelay(failures: number, headers: IncomingHttpHeaders = {}, random = Math.random()): number {
  const backoff = backoffDelay(RETRY, failures);
  const jitter = (backoff / 2) * random;
  return Math.max(backoff / 2, Math.min(MAX_RETRY_AFTER_MS, retryAfter(headers))) + jitter;
}

function retryAfter({ 'retry-after': value = '', date = '' }: IncomingHttpHeaders): number {
  if (/^\d+(\.\d+)?$/.test(value)) return Number(value) * 1000;
  // By the server's own clock, which may differ from ours.
  return httpDate(value) - (httpDate(date) || Date.now()) || 0;
}

/** One of HTTP's three date forms names no zone. */
function httpDate(text: string): number {
  return /\d:\d\d/.test(text) ? Date.parse(text.endsWith('GMT') ? text : `${text} GMT`) : Number.NaN;
}
