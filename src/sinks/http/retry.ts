import type { IncomingHttpHeaders } from 'node:http';

const FIRST_BACKOFF_MS = 200;
const MAX_BACKOFF_MS = 30_000;
const MAX_RETRY_AFTER_MS = 3_600_000;

/** The wait after this many failures in a row. Jitter keeps sinks that failed together from returning together. */
export function retryDelay(failures: number, headers: IncomingHttpHeaders = {}, random = Math.random()): number {
  const backoff = Math.min(MAX_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** (failures - 1));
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
