/** Requests to a runtime, with every failure turned into a ContraflowError. */
import type { IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import type { ErrorBody } from '../api/error-reply.js';
import { ContraflowError, messageOf } from '../base/errors.js';
import { type Trust, tlsOptions } from './trust.js';

// Where no time limit applies, it is TCP that notices a machine that has gone.
const KEEP_ALIVE_MS = 15_000;

export interface Request {
  url: URL;
  token: string;
  trust?: Trust;
  /** Makes it a POST. */
  body?: unknown;
  signal?: AbortSignal;
}

export async function call<T>(request: Request): Promise<T> {
  return answerOf(request, await send(request)) as Promise<T>;
}

export async function stream<T>(request: Request): Promise<AsyncIterable<T>> {
  const response = await send(request);
  if (response.headers['content-type'] === 'application/x-ndjson') return linesOf<T>(request, response);
  await answerOf(request, response);
  throw notARuntime(request, response);
}

export async function download(request: Request): Promise<AsyncIterable<Buffer>> {
  const response = await send(request);
  if (response.headers['content-type'] === 'application/octet-stream') return bytesOf(request, response);
  await answerOf(request, response);
  throw notARuntime(request, response);
}

async function* bytesOf({ url }: Request, response: IncomingMessage): AsyncIterable<Buffer> {
  try {
    yield* response;
  } catch {
    throw new ContraflowError('UNREACHABLE', `The answer from ${url.origin} broke off; see the runtime's log`);
  }
}

// Not fetch: it is slower to load, gives up after five minutes, and refuses some ports that a runtime may be given.
async function send(request: Request): Promise<IncomingMessage> {
  const { url, token, body, signal } = request;
  const http = url.protocol === 'https:' ? await import('node:https') : await import('node:http');
  const tls = await tlsOptions(request.trust ?? {});
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
  return new Promise((resolve, reject) => {
    http
      .request(url, { method: body === undefined ? 'GET' : 'POST', headers, signal, ...tls }, resolve)
      .on('socket', (socket) => socket.setKeepAlive(true, KEEP_ALIVE_MS))
      .on('error', (error) => reject(unreachable(request, error)))
      .end(JSON.stringify(body));
  });
}

async function answerOf(request: Request, response: IncomingMessage): Promise<unknown> {
  const body = await text(response).catch((error: unknown) => Promise.reject(unreachable(request, error)));
  const status = response.statusCode ?? 0;
  let value: Partial<ErrorBody> | undefined;
  try {
    value = JSON.parse(body);
  } catch {
    // Reported below, with every other answer that is not a runtime's.
  }
  if (value && status >= 200 && status < 300) return value;
  if (!Array.isArray(value?.error?.problems)) throw notARuntime(request, response);
  const { code, message, problems } = value.error;
  throw new ContraflowError(code, code === 'INTERNAL' ? `The runtime failed; see its log: ${message}` : problems);
}

async function* linesOf<T>(request: Request, response: IncomingMessage): AsyncIterable<T> {
  let rest = '';
  try {
    for await (const chunk of response.setEncoding('utf8')) {
      const lines = (rest + chunk).split('\n');
      rest = lines.pop() ?? '';
      for (const line of lines) yield JSON.parse(line);
    }
  } catch (error) {
    throw unreachable(request, error);
  }
}

function unreachable({ url, body, signal }: Request, error: unknown): ContraflowError {
  const { code = '' } = error as NodeJS.ErrnoException;
  const known: Record<string, string> = { ECONNREFUSED: 'connection refused', ECONNRESET: 'the connection was cut' };
  if (/CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(code)) {
    return new ContraflowError('UNREACHABLE', {
      message: `The certificate of ${url.origin} is not trusted: ${messageOf(error)}`,
      hint: 'Give its authority with --ca or CONTRAFLOW_CA, and use an address that the certificate names.',
    });
  }
  if (code === 'EPROTO') return new ContraflowError('UNREACHABLE', `${url.origin} does not speak TLS; try http://`);
  const schemeHint = code === 'ECONNRESET' && url.protocol === 'http:' ? 'If it has TLS, use https://.' : undefined;
  const mayBeMade = body !== undefined && code !== 'ECONNREFUSED' && !/\/(backup|shadow)$/.test(url.pathname);
  return new ContraflowError('UNREACHABLE', {
    message: `No runtime answers at ${url.origin}: ${signal?.aborted ? 'timed out' : (known[code] ?? messageOf(error))}`,
    hint: mayBeMade ? 'The change may have been made; `contraflow history` tells.' : schemeHint,
  });
}

function notARuntime({ url }: Request, { statusCode }: IncomingMessage): ContraflowError {
  return new ContraflowError('UNREACHABLE', `What answers at ${url.origin} is not a runtime (HTTP ${statusCode})`);
}
